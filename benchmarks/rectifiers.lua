-- A ReLU, in each of the ways that people write one.
local idioms = {}

function idioms.Cmax(self, input)
   return self.output:resizeAs(input):copy(input):cmax(0)
end

function idioms.Abs(self, input)
   return self.output:resizeAs(input):copy(input):abs():add(input):div(2)
end

function idioms.Mask(self, input)
   self.mask = input:gt(0):typeAs(input)
   return self.output:cmul(input, self.mask)
end

function idioms.Assign(self, input)
   self.output:resize(input:size()):copy(input)
   self.output[torch.le(input, 0)] = 0
   return self.output
end

function idioms.InPlace(self, input)
   return self.output:set(input:clamp(0, math.huge))
end

for name, updateOutput in pairs(idioms) do
   torch.class('relu.' .. name, 'nn.Module').updateOutput = updateOutput
end
