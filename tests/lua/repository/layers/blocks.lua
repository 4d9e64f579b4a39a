local Skip, Container = torch.class('nn.Skip', 'nn.Container')

function Skip:__init(planes)
   Container.__init(self)
   self:add(nn.Sequential():add(nn.SpatialConvolution(planes, planes, 1, 1)):add(nn.Gate(planes)))
end

function Skip:updateOutput(input)
   return self.output:add(input, self.modules[1]:forward(input))
end

function Skip:updateGradInput(input, gradOutput)
   return self.gradInput:add(gradOutput, self.modules[1]:updateGradInput(input, gradOutput))
end

function Skip:accGradParameters(input, gradOutput, scale)
   self.modules[1]:accGradParameters(input, gradOutput, scale)
end

-- Runs one layer twice, through a clone that shares its weights.
local Twice, Module = torch.class('Twice', 'nn.Module')

function Twice:__init(size)
   Module.__init(self)
   self.first = nn.Linear(size, size)
   self.second = self.first:clone('weight', 'bias', 'gradWeight', 'gradBias')
end

function Twice:parameters() return self.first:parameters() end

function Twice:updateOutput(input)
   self.output = self.second:forward(self.first:forward(input))
   return self.output
end

function Twice:backward(input, gradOutput, scale)
   local between = self.second:backward(self.first.output, gradOutput, scale)
   self.gradInput = self.first:backward(input, between, scale)
   return self.gradInput
end
