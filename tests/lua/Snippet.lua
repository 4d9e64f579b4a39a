-- Runs one line of snippets.txt, with the names that the lines use.
local Snippet, parent = torch.class('test.Snippet', 'nn.Module')

function Snippet:__init(line)
   parent.__init(self)
   self.line = line
end

local TYPES = {Byte = 1, Char = 2, Short = 3, Int = 4, Long = 5, Float = 6, Double = 7}

-- Each result becomes two tensors: its numbers, and a code for its type.
local function collect(results, value)
   if torch.type(value) == 'table' then
      for _, item in ipairs(value) do collect(results, item) end
      return results
   end
   local code = TYPES[torch.type(value):match('^torch.(%a+)Tensor$') or ''] or 0
   if torch.isStorage(value) then value = torch.DoubleTensor(value:totable()) end
   if type(value) == 'boolean' then value = value and 1 or 0 end
   if type(value) == 'string' then value = torch.DoubleTensor{value:byte(1, -1)} end
   if type(value) == 'number' then value = torch.DoubleTensor{value} end
   table.insert(results, value:dim() == 0 and torch.DoubleTensor{-1} or value:double():clone())
   table.insert(results, torch.DoubleTensor{code})
   return results
end

function Snippet:updateOutput(input)
   local body = self.line:find('return') and self.line or 'return ' .. self.line
   local run = assert(loadstring('local a, b, c, v, w, s, r, L = ...; ' .. body))
   local given = {}
   for i, x in ipairs(input) do given[i] = x:clone() end
   given[7], given[8] = torch.DoubleTensor(), torch.LongTensor
   self.output = collect({}, {run(unpack(given))})
   return self.output
end
