-- Records what Torch7 makes of the classes and snippets here. In this folder: th record.lua
require 'nngraph'
lab, test = {}, {}
package.path = 'repository/?.lua;' .. package.path
for _, name in ipairs{'Gate', 'Signed', 'blocks', 'others'} do require('layers.' .. name) end
dofile('Snippet.lua')
torch.manualSeed(1)

local function copy(x) return (nn.utils.recursiveCopy(torch.isTensor(x) and x.new() or {}, x)) end
local randn, cases = torch.randn, {}

local function record(name, model, input)
   local case, x = {name = name, model = model:clone(), input = input}, copy(input)
   case.output = copy(model:forward(x))
   case.gradOutput = copy(case.output)
   for _, y in ipairs(torch.isTensor(case.output) and {case.gradOutput} or case.gradOutput) do
      y:normal()
   end
   model:zeroGradParameters()
   case.gradInput = copy(model:backward(x, copy(case.gradOutput)))
   local _, gradients = model:parameters()
   case.gradParameters = gradients and #gradients > 0 and copy(gradients) or nil
   table.insert(cases, case)
end

record('gate', nn.Gate(3), randn(2, 3, 2, 2))
record('signed', lab.Signed(2, 2, 3), randn(1, 2, 3, 3))
record('twice', nn.Sequential():add(Twice(3)):add(nn.Tanh()), randn(2, 3))
record('swap', nn.Swap(), {randn(2), randn(1, 3)})
record('peak', nn.Sequential():add(nn.Linear(3, 2)):add(nn.Peak()):add(nn.Tanh()), randn(2, 3))
record('in place', nn.Sequential():add(nn.Tanh()):add(nn.Mul()):add(nn.Guided()), randn(2, 3))
record('network', nn.Sequential():add(lab.Signed(3, 2, 3)):add(nn.Guided()):add(nn.Skip(2))
   :add(nn.SpatialAdaptiveAveragePooling(1, 1)):add(nn.View(2):setNumInputDims(3)):add(Twice(2))
   :add(nn.Linear(2, 2)), randn(2, 3, 4, 4))

local loss, x, target = nn.QuarticCriterion(), randn(2, 3), randn(2, 3)
table.insert(cases, {name = 'criterion', criterion = loss:clone(), input = x, target = target,
                     output = loss:forward(x, target), gradInput = loss:backward(x, target)})
torch.save('classes.t7', cases)

-- Each snippet's results are kept as their shapes and one tensor of all their numbers.
local input = {randn(3, 4), randn(3, 4), randn(2, 3, 4), randn(4), randn(3), randn(3, 3)}
local snippets = {}
for line in io.lines('snippets.txt') do
   local shapes, numbers = {}, {}
   for i, result in ipairs(test.Snippet(line):forward(input)) do
      shapes[i], numbers[i] = table.concat(result:size():totable(), 'x'), result:view(-1)
   end
   table.insert(snippets, {line = line, shapes = table.concat(shapes, ' '), numbers = torch.cat(numbers, 1)})
end
torch.save('snippets.t7', {input = input, snippets = snippets})
