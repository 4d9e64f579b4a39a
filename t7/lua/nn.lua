-- What nn's base classes give every layer, and nn.utils. Python supplies t7's own layers.
local python = ...
local Module, Container, Criterion = nn.Module, nn.Container, nn.Criterion

local function children(module) return ipairs(module.modules or {}) end

-- Passes

function Module:__init()
   self.output, self.gradInput = torch.Tensor(), torch.Tensor()
   self._type = self.output:type()
end

function Criterion:__init() self.output, self.gradInput = 0, torch.Tensor() end

for _, class in ipairs{Module, Criterion} do
   function class:updateOutput() return self.output end
   function class:updateGradInput() return self.gradInput end
   function class:forward(input, target) return (self:updateOutput(input, target)) end
   function class:clearState() return nn.utils.clear(self, 'output', 'gradInput') end
end

function Criterion:backward(input, target) return (self:updateGradInput(input, target)) end

-- In one call, since the second half sees what the first did to its arguments.
function Module:_both_halves(input, gradOutput, scale)
   local returned = self:updateGradInput(input, gradOutput)
   if scale then self:accGradParameters(input, gradOutput, scale) end
   return returned
end

function Module:backward(input, gradOutput, scale)
   local returned = self:_both_halves(input, gradOutput, scale or 1)
   local kept = self.gradInput
   local is_unset = not kept or (torch.isTensor(kept) and kept:dim() or #kept) == 0
   return is_unset and returned or kept
end

function Module:__call__(input, gradOutput)
   local output = self:forward(input)
   if not gradOutput then return output end
   return output, self:backward(input, gradOutput)
end

function Criterion:__call__(input, target)
   return self:forward(input, target), self:backward(input, target)
end

for name in ('accGradParameters reset forget remember'):gmatch('%S+') do
   Module[name] = function() end
end

-- Parameters

function Module:parameters()
   local weights, gradients = {}, {}
   for _, names in ipairs{{'weight', 'gradWeight'}, {'bias', 'gradBias'}} do
      if self[names[1]] then
         weights[#weights + 1], gradients[#weights + 1] = self[names[1]], self[names[2]]
      end
   end
   if #weights > 0 then return weights, gradients end
end

function Module:zeroGradParameters()
   local _, gradients = self:parameters()
   for _, gradient in ipairs(gradients or {}) do gradient:zero() end
end

function Module:updateParameters(rate)
   local weights, gradients = self:parameters()
   for i, weight in ipairs(weights or {}) do weight:add(-rate, gradients[i]) end
end

function Module:accUpdateGradParameters(input, gradOutput, rate)
   self:zeroGradParameters()
   self:accGradParameters(input, gradOutput, 1)
   self:updateParameters(rate)
end
Module.sharedAccUpdateGradParameters = Module.accUpdateGradParameters
Module.defaultAccUpdateGradParameters = Module.accUpdateGradParameters

function Module:getParameters()
   local flats = {}
   for which, tensors in ipairs{self:parameters()} do
      local starts, total = {}, 0
      local function place(x) return torch.pointer(x:storage()) .. ' ' .. x:storageOffset() end
      for _, x in ipairs(tensors) do
         if not starts[place(x)] then starts[place(x)], total = total + 1, total + x:numel() end
      end
      flats[which] = (tensors[1] or torch.Tensor()).new(total)
      local parts = {}
      for i, x in ipairs(tensors) do
         parts[i] = flats[which]:narrow(1, starts[place(x)], x:numel()):viewAs(x):copy(x)
      end
      for i, x in ipairs(tensors) do x:set(parts[i]) end
   end
   return flats[1] or torch.Tensor(), flats[2] or torch.Tensor()
end

function Module:share(other, ...)
   for _, name in ipairs{...} do
      if self[name] then self[name]:set(other[name]) end
   end
   return self
end

function Module:clone(...)
   local twin = python.cloned(self)
   if ... then twin:share(self, ...) end
   return twin
end
Criterion.clone = Module.clone

-- A class's own `read` finds its fields loaded already.
function Module:read(file) file:readObject() end
Criterion.read = Module.read

function Module:_read_again(version)
   local stored = {}
   for name, field in pairs(self) do stored[name] = field end
   self:read({readObject = function() return stored end}, version)
end
Criterion._read_again = Module._read_again

-- Modes and types

function Module:training() self.train = true end
function Module:evaluate() self.train = false end

for _, class in ipairs{Module, Criterion} do
   function class:type(name, done)
      if not name then return self._type or torch.getdefaulttensortype() end
      done = done or {}
      if not done[self] then
         done[self] = self
         for key, field in pairs(self) do self[key] = nn.utils.recursiveType(field, name, done) end
         self._type = python.real_type(name)
      end
      return self
   end
   for method, kind in pairs{float = 'Float', double = 'Double', cuda = 'Cuda', cl = 'Cl'} do
      class[method] = function(self, done) return self:type('torch.' .. kind .. 'Tensor', done) end
   end
   function class:__tostring__() return torch.type(self) end
end

-- The tree

function Module:apply(visit)
   visit(self)
   for _, child in children(self) do Module.apply(child, visit) end
end

function Module:listModules()
   local all = {}
   self:apply(function(module) all[#all + 1] = module end)
   return all
end

function Module:findModules(name, container)
   local found, containers = {}, {}
   local function search(module, holder)
      if torch.type(module) == name then
         found[#found + 1], containers[#found + 1] = module, holder
      end
      for _, child in children(module) do search(child, module) end
   end
   search(self, container or self)
   return found, containers
end

function Module:replace(change)
   local changed = change(self)
   for i, child in children(self) do self.modules[i] = child:replace(change) end
   return changed
end

function Container:__init()
   Module.__init(self)
   self.modules = {}
end

function Container:add(module)
   table.insert(self.modules, module)
   return self
end

function Container:get(position) return self.modules[position] end
function Container:size() return #self.modules end
function Container:rethrowErrors(module, _, name, ...) return (module[name](module, ...)) end

function Container:applyToModules(visit)
   for _, child in children(self) do visit(child) end
end

for name in ('training evaluate reset forget remember clearState'):gmatch('%S+') do
   Container[name] = function(self, option)
      self:applyToModules(function(child) (child[name] or type)(child, option) end)
      Module[name](self)
      return self
   end
end

for name in ('zeroGradParameters updateParameters'):gmatch('%S+') do
   Container[name] = function(self, rate)
      self:applyToModules(function(child) child[name](child, rate) end)
   end
end

function Container:parameters()
   local weights, gradients = {}, {}
   for _, child in children(self) do
      local more, theirs = child:parameters()
      for i, weight in ipairs(more or {}) do
         weights[#weights + 1], gradients[#weights + 1] = weight, theirs[i]
      end
   end
   return weights, gradients
end

function Container:share(other, ...)
   for i, child in children(self) do child:share(other.modules[i], ...) end
   return self
end

-- Helpers of nn's and dpnn's that subclasses call

function Module:sharedClone() return self:clone('weight', 'bias', 'gradWeight', 'gradBias') end
function Module:contiguousInput(input) return input:contiguous() end

function Module:toBatch(x, sample_rank)
   self.dpnn_online = x:dim() == sample_rank
   return self.dpnn_online and nn.utils.addSingletonDimension(x, 1) or x
end

function Module:fromBatch(x) return self.dpnn_online and x:dim() > 1 and x[1] or x end

function nn.Linear:updateAddBuffer(input)
   self.addBuffer = input.new(input:size(1)):fill(1)
end

-- nn.utils

nn.utils = {}

function nn.utils.recursiveType(value, name, done)
   done = done or {}
   if torch.isTensor(value) then
      done[value] = done[value] or value:type(name)
      return done[value]
   elseif torch.type(value) == 'table' and not done[value] then
      done[value] = value
      for key, item in pairs(value) do value[key] = nn.utils.recursiveType(item, name, done) end
   elseif torch.isTypeOf(value, 'nn.Module') or torch.isTypeOf(value, 'nn.Criterion') then
      value:type(name, done)
   end
   return value
end

-- Gives `target` the nesting of `source`, and has `change` work on each pair of tensors.
local function in_step(change, target, source)
   if torch.isTensor(source) then
      return change(torch.isTensor(target) and target or source.new(), source), source
   end
   target = torch.type(target) == 'table' and target or {target}
   for key, item in pairs(source) do target[key] = in_step(change, target[key], item) end
   return target, source
end

local function resized(target, source)
   if torch.isTensor(source) then return target end
   for key, item in pairs(target) do target[key] = source[key] and resized(item, source[key]) end
   return target
end

function nn.utils.recursiveResizeAs(target, source)
   return resized(in_step(torch.resizeAs, target, source)), source
end

function nn.utils.recursiveCopy(target, source)
   return in_step(function(x, y) return x:resizeAs(y):copy(y) end, target, source)
end

function nn.utils.recursiveAdd(target, factor, source)
   if not source then factor, source = 1, factor end
   return in_step(function(x, y) return x:add(factor or 1, y) end, target, source)
end

function nn.utils.recursiveFill(target, value)
   return (in_step(function(x) return x:fill(value) end, target, target))
end

function nn.utils.addSingletonDimension(...)
   local view, x, dimension = ...
   if not torch.isTensor(x) then view, x, dimension = view.new(), view, x end
   local sizes, strides = x:size():totable(), x:stride():totable()
   table.insert(sizes, dimension or 1, 1)
   table.insert(strides, dimension or 1, 1)
   sizes, strides = torch.LongStorage(sizes), torch.LongStorage(strides)
   return view:set(x:storage(), x:storageOffset(), sizes, strides)
end

function nn.utils.contiguousView(view, x, ...)
   return (view or x.new()):view(x:contiguous(), ...)
end

function nn.utils.clear(module, ...)
   for _, name in ipairs(type((...)) == 'table' and ... or {...}) do
      local field = module[name]
      local empty = torch.isTensor(field) and field.new() or torch.type(field) == 'table' and {}
      module[name] = empty or nil
   end
   return module
end

nn.rnn = package.loaded.rnn
for name in ('ResizeAs Copy Add Fill'):gmatch('%S+') do
   nn.rnn['recursive' .. name] = nn.utils['recursive' .. name]
end
