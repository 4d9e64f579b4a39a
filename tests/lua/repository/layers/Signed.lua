-- A convolution by the signs of its weights, whose gradient goes straight through to them.
local Signed, parent = torch.class('lab.Signed', 'nn.SpatialConvolution')

function Signed:__init(from, to, size)
   parent.__init(self, from, to, size, size, 1, 1, (size - 1) / 2)
   self.real = self.weight:clone()
end

local function with_signs(pass)
   return function(self, ...)
      self.real:copy(self.weight)
      self.weight:sign():div(self.kW)
      local result = parent[pass](self, ...)
      self.weight:copy(self.real)
      return result
   end
end

Signed.updateOutput = with_signs('updateOutput')
Signed.updateGradInput = with_signs('updateGradInput')
