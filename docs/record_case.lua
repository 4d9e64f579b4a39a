-- Records what a model computes in Torch7, layer by layer, as a case file for `t7 check`:
--   th record_case.lua -model net.t7 -input 1,3,224,224 -cases net.cases.t7
require 'nn'
pcall(require, 'nngraph') -- and whatever else defines your layers

local cmd = torch.CmdLine()
cmd:option('-model', 'model.t7', 'a network or a checkpoint')
cmd:option('-key', '', 'where the network is in a checkpoint')
cmd:option('-input', 'input.t7', 'a saved tensor or table of tensors, or a shape to fill at random')
cmd:option('-cases', 'model.cases.t7', 'the file to write')
cmd:option('-gradients', false, 'record a backward pass too')
local opt = cmd:parse(arg)
assert(not io.open(opt.cases), opt.cases .. ' exists')

local function map(f, x)
   if torch.isTensor(x) then return f(x) end
   if type(x) ~= 'table' then return x end
   local mapped = {}
   for i, item in ipairs(x) do mapped[i] = map(f, item) end
   return mapped
end

-- Torch7 reuses its buffers and in-place layers overwrite them, so whatever is kept is copied.
local function copy(x) return map(function(t) return t:clone() end, x) end

local model = torch.load(opt.model)
for key in opt.key:gmatch('[^.]+') do model = model[tonumber(key) or key] end
assert(torch.isTypeOf(model, 'nn.Module'), 'this is not a network: say where it is with -key')
model:evaluate()

torch.manualSeed(0)
local input
if opt.input:match('^[%d,]+$') then
   local shape, weights = {}, model:parameters()
   for size in opt.input:gmatch('%d+') do table.insert(shape, tonumber(size)) end
   input = torch.rand(torch.LongStorage(shape))
   if weights and weights[1] then input = input:typeAs(weights[1]) end
else
   input = torch.load(opt.input)
end
local case = {name = opt.input, model = model:clone(), input = input, layers = {}}

-- t7 names a layer by its position in each `modules` list, counted from 0.
local function pathOf(module, caller)
   if not caller then return 'model' end
   for i, child in ipairs(caller.path and caller.module.modules or {}) do
      if child == module then return ('%s[%d]'):format(caller.path, i - 1) end
   end
end

local running, watched = nil, {}
for _, module in ipairs(model:listModules()) do
   local class = getmetatable(module)
   local updateOutput = class.updateOutput
   watched[class] = watched[class] or function(self, x)
      local caller = running
      if caller and caller.module == self then return updateOutput(self, x) end -- its parent class
      running = {module = self, path = (caller or self == model) and pathOf(self, caller)}
      local y = updateOutput(self, x)
      if running.path then
         table.insert(case.layers, {path = running.path, typename = torch.type(self), output = copy(y)})
      end
      running = caller
      return y
   end
end
for class, watcher in pairs(watched) do class.updateOutput = watcher end

local x = copy(input)
case.output = copy(model:forward(x))
if opt.gradients then
   case.gradOutput = map(function(y) return y:clone():uniform(-1, 1) end, case.output)
   model:zeroGradParameters()
   case.gradInput = copy(model:backward(x, copy(case.gradOutput)))
   local _, gradients = model:parameters()
   case.gradParameters = copy(gradients)
end
torch.save(opt.cases, {case})
print(('recorded %d layers in %s'):format(#case.layers, opt.cases))
