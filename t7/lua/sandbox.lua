-- Leaves Lua with nothing that reaches outside it, and gives Python its ways in.
local python = ...
local getinfo, sethook, raw_metatable = debug.getinfo, debug.sethook, debug.getmetatable
local error, loadstring, pcall, select, tostring, type, unpack, xpcall =
   error, loadstring, pcall, select, tostring, type, unpack, xpcall
local gsub, match, sub = string.gsub, string.match, string.sub
local collectgarbage = collectgarbage
local inside = {rawequal = rawequal}

for name in pairs(package.loaded) do package.loaded[name] = nil end
for name in string.gmatch('io os debug python coroutine newproxy loadfile dofile require', '%S+') do
   _G[name] = nil
end
package = {loaded = package.loaded, seeall = package.seeall, preload = {}, path = '', cpath = ''}
string.dump = nil

-- Python's objects share one metatable. In place of their attributes, torch.lua gives it its own.
inside.objects = raw_metatable(python.tick)
inside.objects.__index, inside.objects.__newindex = nil, nil
inside.objects.__metatable = false
inside.getmetatable = getmetatable

function inside.compile(source, name)
   if sub(source, 1, 1) == '\27' then return nil, 'bytecode is never run' end
   return loadstring((gsub(source, '^#[^\n]*', '')), name)
end
_G.loadstring = function(source) return inside.compile(source, '=string') end
_G.load = _G.loadstring
function _G.collectgarbage() return 0 end

-- Limits

-- Garbage is collected all at once, or not at all. If Python passes an object while an earlier
-- wrapper of it waits to be finalised, lupa may take it for another object, or free it.
local most_kilobytes
function inside.collect_garbage()
   collectgarbage()
   collectgarbage('stop')
   most_kilobytes = 1.5 * collectgarbage('count') + 1024
end
inside.collect_garbage()

sethook(function()
   if collectgarbage('count') > most_kilobytes then inside.collect_garbage() end
   python.tick()
end, '', 2000)

local function unless_fatal(ok, ...)
   if not ok and python.is_fatal((...)) then error((...), 0) end
   return ok, ...
end

function _G.pcall(f, ...) return unless_fatal(pcall(f, ...)) end

-- The handler runs afterwards: within the failed call, nothing could interrupt it.
local function handled(handler, ok, ...)
   if ok then return ok, ... end
   return false, handler((...))
end

function _G.xpcall(f, handler, ...) return handled(handler, unless_fatal(pcall(f, ...))) end

-- A search cannot be interrupted, so refuse one that might backtrack for minutes.
for _, name in ipairs{'find', 'match', 'gmatch', 'gfind', 'gsub'} do
   local search = string[name]
   string[name] = function(text, pattern, ...)
      local bare = gsub(gsub(tostring(pattern), '%%.', 'x'), '%b[]', 'x')
      local length, steps = #tostring(text), 2 ^ select(2, gsub(bare, '%?', ''))
      for repeats = 1, select(2, gsub(bare, '[*+-]', '')) + 1 do
         steps = steps * (length + repeats) / repeats
      end
      if steps > 1e10 or #bare > 2000 then error('this pattern might take too long to match', 2) end
      return search(text, pattern, ...)
   end
end

-- Ways in

local function is_users(info) return info ~= nil and sub(info.source, 1, 1) == '@' end

-- The innermost file of the user's that is running, and its line.
function inside.caller()
   for level = 2, 200 do
      local info = getinfo(level, 'Sl')
      if is_users(info) then return sub(info.source, 2), info.currentline end
   end
end

function inside.origin(f)
   local info = type(f) == 'function' and getinfo(f, 'S') or nil
   if is_users(info) then return sub(info.source, 2), info.linedefined end
end

local function located(failure)
   if type(failure) == 'string' then
      failure = gsub(failure, '^t7:%d+: ', '')
      if match(failure, '^[^\n]-%.lua:%d+: ') then return {failure} end
   end
   return {failure, inside.caller()}
end

-- Gives true and the results, or false and {the error, its file, its line}.
function inside.call(f, ...)
   local arguments, count = {...}, select('#', ...)
   return xpcall(function() return f(unpack(arguments, 1, count)) end, located)
end

function inside.index(object, key) return object[key] end

local addresses, count = setmetatable({}, {__mode = 'k'}), 0
function inside.address(value)
   if not addresses[value] then count = count + 1; addresses[value] = count end
   return addresses[value]
end

return inside
