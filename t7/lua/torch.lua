-- The package torch, with its classes, and the other packages that layers require.
local inside, python = ...
local raw = {type = type, pairs = pairs, rawget = rawget, rawset = rawset, pcall = pcall}
local index, assign = python.index, python.assign
local own = {}

local function is_object(x) return raw.type(x) == 'userdata' end

-- What LuaJIT has beyond Lua 5.1

table.unpack = unpack
function table.pack(...) return {n = select('#', ...), ...} end
local log = math.log
function math.log(x, base) return base and log(x) / log(base) or log(x) end
math.random, math.randomseed, print = python.random, function() end, function() end
bit = python.bits
function bit.lshift(x, count) return x * 2 ^ count % 2 ^ 32 end
function bit.rshift(x, count) return math.floor(x % 2 ^ 32 / 2 ^ count) end

-- Tensors and modules are Python's objects, which pass here for what they are in Torch7.

local builtin_classes = {}

local function class_of(x)
   if not is_object(x) then return inside.getmetatable(x) end
   return builtin_classes[python.typename(x) or ''] or python.class_of(x)
end

local objects = inside.objects
for name, operator in pairs(python.operators) do objects[name] = operator end

function objects.__index(x, key)
   local found = index(x, key)
   if found ~= nil or raw.type(key) ~= 'string' then return found end
   return (class_of(x) or {})[key]
end

function objects.__newindex(x, key, value) assign(x, key, value) end

function objects.__tostring(x)
   local own_way = python.kind(x) == 'table' and (x.__tostring__ or x.__tostring)
   return own_way and own_way(x) or python.described(x)
end

function objects.__concat(a, b) return tostring(a) .. tostring(b) end

function inside.call_module(x, ...)
   local node = python.node(x, (...))
   if node then return node end
   return (x.__call__ or x.__call)(x, ...)
end

-- nngraph writes `-module` for an input, and `node - module` for what follows a node.
local negate, subtract = objects.__unm, objects.__sub
function objects.__unm(x) return type(x) == 'table' and x() or negate(x, x) end
function objects.__sub(a, b) return type(b) == 'table' and b(a) or subtract(a, b) end

function type(x) return is_object(x) and python.kind(x) or raw.type(x) end
getmetatable = class_of

function pairs(x)
   if not is_object(x) then return raw.pairs(x) end
   local names, position = python.field_names(x), 0
   return function()
      position = position + 1
      if names[position] ~= nil then return names[position], x[names[position]] end
   end
end

function rawget(x, key)
   if is_object(x) then return index(x, key) end
   return raw.rawget(x, key)
end

function rawset(x, key, value)
   (is_object(x) and assign or raw.rawset)(x, key, value)
   return x
end

-- Packages. One that t7 lacks may be required, and fails only when it is used.

-- These are called as a file loads, mostly to make constructors, which loading never runs.
local HELPERS = {argcheck = true, dok = true, fb = true, paths = true, pl = true, xlua = true}

local function lacking(name)
   return setmetatable({}, {
      __index = function(_, key) return lacking(name .. '.' .. tostring(key)) end,
      __call = function()
         if python.is_loading() and HELPERS[name:match('^[^.]*')] then return lacking(name) end
         error(('it calls %s, from a package that is missing or rests on C or CUDA code, %s')
            :format(name, python.needs_c), 2)
      end,
   })
end

local packages = {}
local function package_named(name, is_complete)
   packages[name] = packages[name] or setmetatable({}, {
      __index = function(_, key)
         local full = name .. '.' .. tostring(key)
         return python.class_named(full) or python.has_package(full) and package_named(full, true)
            or not is_complete and lacking(full) or nil
      end,
      __call = inside.getmetatable(lacking(name)).__call,
   })
   return packages[name]
end

setmetatable(_G, {__index = function(_, name)
   if raw.type(name) ~= 'string' then return nil end
   return python.class_named(name) or python.has_package(name) and package_named(name, true) or nil
end})

torch, nn, cudnn = python.functions, package_named('nn', true), package_named('cudnn', true)
for name in ('cutorch nngraph paths sys xlua'):gmatch('%S+') do _G[name] = package_named(name) end
local provided = '_G string table math bit torch nn cudnn cutorch nngraph paths sys xlua'
for name in provided:gmatch('%S+') do
   package.loaded[name] = _G[name]
end
for name in ('cunn dpnn nnx rnn graph inn stn'):gmatch('%S+') do
   package.loaded[name] = package_named(name)
end

local function nothing() end
local function one() return 1 end
cutorch.synchronize, cutorch.setDevice, cutorch.manualSeed = nothing, nothing, nothing
cutorch.getDevice, cutorch.getDeviceCount, nngraph.setDebug = one, one, nothing
nngraph.annotateNodes, cudnn.convert = nothing, function(model) return model end
function cutorch.withDevice(_, f) return f() end
function paths.concat(...) return table.concat({...}, '/') end

local forbidden = {io = true, os = true, debug = true, python = true, jit = true}

local function found(name)
   if name == 'ffi' then error('it calls C or CUDA code (through ffi), ' .. python.needs_c, 3) end
   if forbidden[name] then error(('Lua runs in a sandbox, which has no %s'):format(name), 3) end
   local result = package.loaded[name] or python.run_sibling(name)
   return result == true and package.loaded[name] or result
end

function require(name)
   local result = found(name)
   if result then return result end
   if _G[name] == nil and name:match('^[%a_][%w_]*$') then _G[name] = package_named(name) end
   return package_named(name)
end

function dofile(name)
   return python.run_sibling(name) or error(name .. ' is not among the named files', 2)
end
include, paths.dofile = dofile, dofile
function torch.include(_, name) return (dofile(name)) end

local function strictly(name) return found(name) or error(('module %s not found'):format(name)) end
function pcall(f, ...) return raw.pcall(f == require and strictly or f, ...) end

-- Classes

function own.make_class(name, parent, class)
   class.__typename, class.__index = name, class
   local function new(...)
      local native = raw.rawget(class, '__construct')
      if native then return (native(...)) end
      return (python.construct(class, ...))
   end
   class.new = class.new or new
   return setmetatable(class, {__index = parent, __call = function(_, ...) return new(...) end})
end

local function parent_of(class) return (inside.getmetatable(class) or {}).__index end

-- The names of the methods that a class has from the user's files.
function own.written_in_lua(class)
   local names, ancestor = {}, class
   while raw.type(ancestor) == 'table' do
      for name in raw.pairs(ancestor) do names[name] = inside.origin(class[name]) end
      ancestor = parent_of(ancestor)
   end
   return names
end

function torch.class(name, parent_name, home)
   local parent = parent_name and python.class_named(parent_name)
   if parent_name and not parent then
      error(('the class %s is unknown: name the file or folder that has it'):format(parent_name), 2)
   end
   local class = own.make_class(name, parent, {})
   python.define(name, class, parent_name)
   local prefix, last = name:match('^(.*)%.([^.]*)$')
   home = home or prefix and raw.rawget(_G, prefix)
   if raw.type(home) == 'table' and not inside.getmetatable(home) then
      home[last or name] = class
   end
   return class, parent
end

function torch.getmetatable(name) return builtin_classes[name] or python.class_named(name) end
torch.getconstructortable = torch.getmetatable

function torch.typename(x)
   if is_object(x) then return python.typename(x) end
   return raw.type(x) == 'table' and inside.getmetatable(x) and raw.rawget(x, '__typename') or nil
end

function torch.type(x) return torch.typename(x) or type(x) end
function torch.isTensor(x) return type(x) == 'userdata' and torch.type(x):sub(-6) == 'Tensor' end
function torch.isStorage(x) return type(x) == 'userdata' and torch.type(x):sub(-7) == 'Storage' end

function torch.isTypeOf(x, wanted)
   local pattern = raw.type(wanted) == 'string' and wanted or wanted.__typename
   local class = is_object(x) and class_of(x)
   while class do
      local name = class.__typename
      if name and name:match(pattern) == name then return true end
      class = parent_of(class)
   end
   return false
end

function torch.pointer(x) return is_object(x) and python.pointer(x) or inside.address(x) end
function torch.isequal(a, b) return a == b end

-- Tensors

local Tensor = python.methods
Tensor.torch = torch

local function each(x, f, ...)
   local function flat(t) return t:contiguous():view(-1):totable() end
   if x:dim() == 0 then return x end
   local y, z = ...
   local values, seconds, thirds = flat(x), y and flat(y) or {}, z and flat(z) or {}
   assert((not y or #seconds == #values) and (not z or #thirds == #values), 'sizes differ')
   for i = 1, #values do values[i] = f(values[i], seconds[i], thirds[i]) or values[i] end
   return x:copy(torch.DoubleTensor(values))
end

function Tensor.apply(x, f) return (each(x, f)) end
function Tensor.map(x, y, f) return (each(x, f, y)) end
function Tensor.map2(x, y, z, f) return (each(x, f, y, z)) end

local function builtin_class(name, parent, new)
   builtin_classes['torch.' .. name] = own.make_class('torch.' .. name, parent, {__construct = new})
   torch[name] = builtin_classes['torch.' .. name]
end

builtin_class('Tensor', Tensor, python.tensor_of(''))
builtin_class('Storage', nil, python.storage_of(''))
for kind in ('Byte Char Short Int Long Half Float Double'):gmatch('%S+') do
   for _, name in ipairs{kind, 'Cuda' .. (kind == 'Float' and '' or kind)} do
      builtin_class(name .. 'Tensor', torch.Tensor, python.tensor_of(name))
      builtin_class(name .. 'Storage', torch.Storage, python.storage_of(name))
   end
end

-- The default type is the model's, and random numbers are t7's.
function torch.getdefaulttensortype() return python.real_type('') end
torch.setdefaulttensortype, torch.manualSeed, torch.setnumthreads = nothing, nothing, nothing
torch.getnumthreads, torch.seed, torch.initialSeed = one, one, one
function torch.factory(name) return builtin_classes[name] end

local function zero() return 0 end
local function itself(timer) return timer end
local Timer = {reset = itself, stop = itself, resume = itself}
function Timer.time() return {real = 0, user = 0, sys = 0} end
builtin_class('Timer', Timer, python.timer)
torch.tic, torch.toc, sys.tic, sys.toc, sys.clock = zero, zero, zero, zero, zero

for name in ('load save DiskFile MemoryFile'):gmatch('%S+') do
   torch[name] = function() error('Lua runs in a sandbox, which has no torch.' .. name, 2) end
end

return own
