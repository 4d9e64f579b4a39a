require 'nn'
local maths = require 'util.maths'

-- Scales each plane by a learnt share. Its gradient is named otherwise than t7 would name it.
local Gate, parent = torch.class('nn.Gate', 'nn.Module')

function Gate:__init(planes)
   parent.__init(self)
   self.gain = torch.Tensor(planes):uniform(-1, 1)
   self.grad_gain = torch.zeros(planes)
end

function Gate:parameters()
   return {self.gain}, {self.grad_gain}
end

function Gate:updateOutput(input)
   self.share = torch.sigmoid(self.gain)
   return self.output:cmul(input, maths.per_plane(self.share, input))
end

function Gate:updateGradInput(input, gradOutput)
   return self.gradInput:cmul(gradOutput, maths.per_plane(self.share, input))
end

function Gate:accGradParameters(input, gradOutput, scale)
   local slope = torch.cmul(self.share, 1 - self.share)
   self.grad_gain:addcmul(scale or 1, maths.plane_sums(torch.cmul(input, gradOutput)), slope)
end
