-- An edited copy of one of nn's classes calls nn's C kernels: `input.THNN.Tanh_updateOutput`.
-- Here t7's own layers stand in for the common ones. Any other is C code that t7 cannot run.
local python = ...
local Tensor, kernels = torch.Tensor, {}
local nn = setmetatable({}, {__index = function(_, name) return python.t7_class('nn.' .. name) end})

local function fill(result, value)
   if type(value) == 'number' then result[1] = value else result:resizeAs(value):copy(value) end
end

local passes = {}

function passes.updateOutput(layer, a)
   local output = layer:forward(a.inplace and a.input:clone() or a.input, a.target)
   if a.inplace then a.output:set(a.input:copy(output)) else fill(a.output, output) end
end

function passes.updateGradInput(layer, a)
   layer:forward(a.input, a.target)
   fill(a.gradInput, layer:updateGradInput(a.input, a.target or a.gradOutput))
end

function passes.accGradParameters(layer, a)
   layer:forward(a.input)
   layer:accGradParameters(a.input, a.gradOutput, a.scale)
   a.gradWeight:add(layer.gradWeight)
   if a.gradBias then a.gradBias:add(layer.gradBias) end
end

-- `make` gives the layer for a kernel's arguments, and `signatures` names those for each pass.
local function declare(name, make, signatures)
   for pass, signature in pairs(signatures) do
      kernels[name .. '_' .. pass] = function(...)
         local a, position = {}, 0
         for argument in signature:gmatch('%S+') do
            position = position + 1
            a[argument] = (select(position, ...))
         end
         passes[pass](make(a), a)
      end
   end
end

local function with_fields(layer, a, names)
   for name in names:gmatch('%S+') do layer[name] = name ~= 'inplace' and a[name] or false end
   return layer
end

for name, options in pairs{
   Abs = '', Square = '', HardTanh = 'min_val max_val inplace', LeakyReLU = 'negval inplace',
   Threshold = 'threshold val inplace', HardShrink = 'lambda', SoftShrink = 'lambda',
} do
   declare(name, function(a) return with_fields(nn[name](), a, options) end, {
      updateOutput = 'input output ' .. options,
      updateGradInput = 'input gradOutput gradInput ' .. options,
   })
end

-- These go back from their output, which is their last argument in every version.
local function along_classes(x) return x:sum(x:dim() % 2 == 0 and 2 or 1):expandAs(x) end
for name, slope in pairs{
   Tanh = function(grad, y) return torch.cmul(grad, 1 - torch.pow(y, 2)) end,
   Sigmoid = function(grad, y) return torch.cmul(grad, y):cmul(1 - y) end,
   SoftMax = function(grad, y) return (grad - along_classes(torch.cmul(grad, y))):cmul(y) end,
   LogSoftMax = function(grad, y) return grad - torch.exp(y):cmul(along_classes(grad)) end,
} do
   declare(name, function() return nn[name]() end, {updateOutput = 'input output'})
   kernels[name .. '_updateGradInput'] = function(...)
      local grad, result, y = select(-3, ...)
      fill(result, slope(grad, y))
   end
end

for name in ('AbsCriterion MSECriterion SmoothL1Criterion DistKLDivCriterion'):gmatch('%S+') do
   declare(name, function(a) return with_fields(nn[name](), a, 'sizeAverage') end, {
      updateOutput = 'input target output sizeAverage',
      updateGradInput = 'input target gradInput sizeAverage',
   })
end

local window = 'kW kH dW dH padW padH'
declare('SpatialAveragePooling', function(a)
   local layer = nn.SpatialAveragePooling(a.kW, a.kH, a.dW, a.dH, a.padW, a.padH)
   return with_fields(layer, a, 'ceil_mode count_include_pad')
end, {
   updateOutput = 'input output ' .. window .. ' ceil_mode count_include_pad',
   updateGradInput = 'input gradOutput gradInput ' .. window .. ' ceil_mode count_include_pad',
})

for name, more in pairs{
   SpatialConvolutionMM = '', SpatialDilatedConvolution = ' x y', SpatialFullConvolution = ' x y',
} do
   local is_full, buffers = name:find('Full'), more == '' and '_ _ ' or '_ '
   declare(name, function(a)
      local weight = a.weight or a.gradWeight
      local planes = {weight:size(1), weight[1]:numel() / (a.kW * a.kH)}
      local from, to = planes[is_full and 1 or 2], planes[is_full and 2 or 1]
      local layer = nn[name](from, to, a.kW, a.kH, a.dW, a.dH, a.padW, a.padH, a.x, a.y)
      layer.weight:copy(weight)
      if a.bias then layer.bias:copy(a.bias) else layer.bias:zero() end
      return layer
   end, {
      updateOutput = 'input output weight bias _ _ ' .. window .. more,
      updateGradInput = 'input gradOutput gradInput weight ' .. buffers .. window .. more,
      accGradParameters = 'input gradOutput gradWeight gradBias _ _ ' .. window .. more .. ' scale',
   })
end

local function refuse(_, name)
   error(('it calls C or CUDA code (%s), %s'):format(tostring(name), python.needs_c), 2)
end

-- Before THNN, a kernel took the module itself: `input.nn.Tanh_updateOutput(self, input)`.
local function older(_, name)
   local class, pass = tostring(name):match('^(%w+)_(%w+)$')
   local native = class and nn[class]
   return native and rawget(native, pass) or refuse(_, name)
end

Tensor.THNN = setmetatable(kernels, {__index = refuse})
Tensor.nn = setmetatable({}, {__index = older})
function Tensor:cdata() return self end
package.loaded['nn.THNN'] = {optionalTensor = function(x) return x end}
