-- In place, and with a gradient that is not its derivative.
local Guided = torch.class('nn.Guided', 'nn.Module')

function Guided:updateOutput(input)
   input[input:lt(0)] = 0
   return self.output:set(input)
end

function Guided:updateGradInput(input, gradOutput)
   return self.gradInput:cmax(gradOutput, 0):cmul(input:gt(0):typeAs(input))
end

-- Reads numbers out of its input.
local Peak = torch.class('nn.Peak', 'nn.Module')

function Peak:updateOutput(input)
   self.peak = input:max()
   return self.output:div(input, self.peak)
end

function Peak:updateGradInput(input, gradOutput)
   return self.gradInput:div(gradOutput, self.peak)
end

local Swap, parent = torch.class('nn.Swap', 'nn.Module')

function Swap:__init()
   parent.__init(self)
   self.gradInput = {torch.Tensor(), torch.Tensor()}
end

function Swap:updateOutput(input)
   self.output = {input[2], input[1] * 2}
   return self.output
end

function Swap:updateGradInput(input, gradOutput)
   self.gradInput[1]:mul(gradOutput[2], 2)
   self.gradInput[2]:resizeAs(input[2]):copy(gradOutput[1])
   return self.gradInput
end

local Quartic = torch.class('nn.QuarticCriterion', 'nn.Criterion')

function Quartic:updateOutput(input, target)
   self.output = (input - target):pow(4):mean()
   return self.output
end

function Quartic:updateGradInput(input, target)
   return self.gradInput:add(input, -1, target):pow(3):mul(4 / input:nElement())
end
