-- Records torch/optim's L-BFGS for test_optim.py:  th tests/record_lbfgs.lua tests/lbfgs.t7
require 'optim'

local function valley(x) -- Rosenbrock's, with gentler walls; feval reuses its gradient's memory
   local gradient = x.new(x:size())
   return function(x)
      local loss = 0
      gradient:zero()
      for i = 1, x:size(1) - 1 do
         local wall, floor = x[i + 1] - x[i] ^ 2, 1 - x[i]
         loss = loss + 5 * wall ^ 2 + floor ^ 2
         gradient[i] = gradient[i] - 20 * wall * x[i] - 2 * floor
         gradient[i + 1] = gradient[i + 1] + 10 * wall
      end
      return loss, gradient
   end
end

local function halving(feval, x, t, d, f, g, slope, options)
   local start, used = x:clone(), 0
   while true do
      local loss, gradient = feval(x:add(start, t, d))
      used = used + 1
      if loss <= f + options.c1 * t * slope then return loss, gradient, x, t, used end
      t = t / 2
   end
end

local runs = {}
for _, config in ipairs {
   {},
   {maxIter = 1},
   {maxIter = 12, nCorrection = 2, learningRate = 0.5},
   {maxIter = 30, maxEval = 7},
   {maxIter = 100, tolFun = 0.01},
   {maxIter = 100, tolX = 1e-3},
   {maxIter = 25, tolX = -1, tolFun = -1, learningRate = 0.3},
   {maxIter = 10, lineSearchOptions = {c1 = 0.4}},
} do
   local x, state, calls = torch.Tensor {-1.2, 1, 0.3, -0.5, 2}, {}, {}
   config.lineSearch = config.lineSearchOptions and halving
   for call = 1, 3 do
      local _, losses = optim.lbfgs(valley(x), x, config, state)
      calls[call] = {x = x:clone(), losses = torch.Tensor(losses), funcEval = state.funcEval}
   end
   config.lineSearch = nil
   table.insert(runs, {config = config, calls = calls})
end
torch.save(arg[1], runs)
