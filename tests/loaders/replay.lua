-- th replay.lua CASES.t7 binary|ascii
-- Replays a case file in real Torch7: forward, backward, an update, and forward again.
-- Prints a line for each case. T7_TH_PRELUDE may name a Lua file that defines further classes.
require 'nn'
require 'nngraph'
if os.getenv('T7_TH_PRELUDE') then dofile(os.getenv('T7_TH_PRELUDE')) end

local function flat(value, into)
   into = into or {}
   if type(value) == 'number' then
      table.insert(into, torch.DoubleTensor{value})
   elseif torch.isTensor(value) then
      table.insert(into, value)
   else
      for _, item in ipairs(value) do flat(item, into) end
   end
   return into
end

local function compare(name, got, expected, tolerance)
   got, expected = flat(got), flat(expected)
   assert(#got == #expected, name .. ' has another number of tensors')
   local distance, scale = 0, 1e-3
   for i, tensor in ipairs(expected) do
      if tensor:nElement() > 0 then
         assert(got[i]:isSameSizeAs(tensor:typeAs(got[i])), name .. ' has another shape')
         local gaps = (got[i]:double() - tensor:double()):abs()
         assert(gaps:eq(gaps):all(), name .. ' has NaN')
         distance = math.max(distance, gaps:max())
         scale = math.max(scale, torch.abs(tensor:double()):max())
      end
   end
   assert(distance / scale <= tolerance, name .. ' differs by ' .. distance / scale)
end

local function copied(value)
   if torch.isTensor(value) then return value:clone() end
   if type(value) ~= 'table' then return value end
   local copy = {}
   for key, item in pairs(value) do copy[key] = copied(item) end
   return copy
end

local function replay(case)
   local double = torch.type(flat(case.output)[1]) == 'torch.DoubleTensor'
   local tolerance = double and 1e-6 or 1e-4
   if case.criterion then
      compare('loss', case.criterion:forward(case.input, case.target), case.output, tolerance)
      if case.gradInput then
         local gradient = case.criterion:backward(case.input, case.target)
         compare('gradInput', gradient, case.gradInput, tolerance)
      end
      return 'loss'
   end
   local model, input = case.model, copied(case.input)
   compare('output', model:forward(input), case.output, tolerance)
   if not case.gradOutput then return 'forward' end
   tolerance = double and 1e-6 or 1e-3
   model:zeroGradParameters()
   local gradient = model:backward(input, case.gradOutput)
   if case.gradInput then compare('gradInput', gradient, case.gradInput, tolerance) end
   local weights, gradients = model:parameters()
   if case.gradParameters then
      compare('gradParameters', gradients or {}, case.gradParameters, tolerance)
   end
   model:updateParameters(0.01)
   if weights and #weights > 0 then model:getParameters() end
   model:forward(copied(case.input))
   return 'trained'
end

for number, case in ipairs(torch.load(arg[1], arg[2])) do
   local passed, result = pcall(replay, case)
   print(passed and 'passed' or 'FAILED', number, (tostring(result):gsub('\n', ' ')))
end
