"""The optimisers of torch/optim, with their formulas, option names and calling convention.

Each but `lbfgs` takes one step: `x, [loss] = optim.sgd(feval, x, config, state)`. `feval(x)` gives
the loss and its gradient, `x` changes in place, and `state` (by default `config`) carries over.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from t7.errors import T7Error

__all__ = ["adadelta", "adagrad", "adam", "lbfgs", "rmsprop", "sgd"]

Array = np.ndarray
Table = dict[str, Any]
Evaluate = Callable[[Array], tuple[Any, Array]]
PointAndLosses = tuple[Array, list[Any]]

_CHUNK = 1 << 15  # elements: a few such arrays stay in the second-level cache
_LEAST_CURVATURE = 1e-10


class _Step:
    """What all rules share: the options, the state, one evaluation, and weight decay."""

    def __init__(self, feval: Evaluate, x: Array, config: Table | None, state: Table | None):
        self.config = {} if config is None else config
        self.state = self.config if state is None else state
        if not isinstance(x, np.ndarray) or x.dtype.kind != "f" or not x.flags.c_contiguous:
            raise T7Error("x must be a contiguous floating array, such as getParameters() gives")
        loss, self.gradient = feval(x)
        self.x, self.result = x, (x, [loss])

    def option(self, name: str, default: Any) -> Any:
        value = self.config.get(name)
        return default if value is None else value

    def count(self, name: str) -> int:
        """How many steps came before this one."""
        taken = self.state.get(name, 0)
        self.state[name] = taken + 1
        return taken

    def decayed_rate(self, steps: int) -> float:
        return self.option("learningRate", 1e-3) / (1 + steps * self.option("learningRateDecay", 0))

    def memory(self, name: str, start: float = 0) -> Array:
        if self.state.get(name) is None:
            self.state[name] = np.full_like(self.x, start)
        self.state[name] = np.ascontiguousarray(self.state[name])
        return self.state[name]

    def chunks(self, *others: Array | None) -> Iterator[list[Any]]:
        """Matching pieces of x, of the gradient with weight decay, and of other arrays."""
        arrays = [
            None if array is None else np.ravel(array) for array in (self.x, self.gradient, *others)
        ]
        for size in {array.size for array in arrays if array is not None} - {self.x.size}:
            raise T7Error(f"x has {self.x.size} elements, but its gradient or state has {size}")
        decay = self.option("weightDecay", 0)
        for start in range(0, self.x.size, _CHUNK):
            x, gradient, *rest = (a if a is None else a[start : start + _CHUNK] for a in arrays)
            yield [x, gradient + decay * x if decay else gradient, *rest]


def _blend(average: Array, keep: float, new: Array) -> None:
    average *= keep
    average += (1 - keep) * new


def sgd(
    feval: Evaluate, x: Array, config: Table | None = None, state: Table | None = None
) -> PointAndLosses:
    """Gradient descent. As in Torch7, `dampening` defaults to `momentum`."""
    step = _Step(feval, x, config, state)
    momentum, nesterov = step.option("momentum", 0), step.option("nesterov", False)
    dampening = step.option("dampening", momentum)
    if nesterov and (momentum <= 0 or dampening != 0):
        raise T7Error("nesterov needs a momentum, and dampening set to 0")
    if step.state.get("dfdx") is None:
        dampening = 0  # the velocity starts as the whole first gradient
    velocities = step.memory("dfdx") if momentum else None
    all_decays = None if step.option("weightDecay", 0) else step.option("weightDecays", None)
    rate, all_rates = (
        step.decayed_rate(step.count("evalCounter")),
        step.option("learningRates", None),
    )
    for part, gradient, velocity, decays, rates in step.chunks(velocities, all_decays, all_rates):
        if decays is not None:
            gradient = gradient + decays * part
        if momentum:
            velocity *= momentum
            velocity += (1 - dampening) * gradient if dampening else gradient
            gradient = gradient + momentum * velocity if nesterov else velocity
        part -= rate * (gradient if rates is None else rates * gradient)
    return step.result


def adam(
    feval: Evaluate, x: Array, config: Table | None = None, state: Table | None = None
) -> PointAndLosses:
    """Adam. As in Torch7, `epsilon` is added before the bias correction."""
    step = _Step(feval, x, config, state)
    beta1, beta2 = step.option("beta1", 0.9), step.option("beta2", 0.999)
    epsilon, taken = step.option("epsilon", 1e-8), step.count("t")
    correction = math.sqrt(1 - beta2 ** (taken + 1)) / (1 - beta1 ** (taken + 1))
    rate = step.decayed_rate(taken) * correction
    for part, gradient, mean, square in step.chunks(step.memory("m"), step.memory("v")):
        _blend(mean, beta1, gradient)
        _blend(square, beta2, gradient * gradient)
        part -= rate * mean / (np.sqrt(square) + epsilon)
    return step.result


def adagrad(
    feval: Evaluate, x: Array, config: Table | None = None, state: Table | None = None
) -> PointAndLosses:
    """Divides each step by the root of the sum of all squared gradients."""
    step = _Step(feval, x, config, state)
    rate = step.decayed_rate(step.count("evalCounter"))
    for part, gradient, square in step.chunks(step.memory("paramVariance")):
        square += gradient * gradient
        part -= rate * gradient / (np.sqrt(square) + 1e-10)
    return step.result


def rmsprop(
    feval: Evaluate, x: Array, config: Table | None = None, state: Table | None = None
) -> PointAndLosses:
    """Divides each step by the root of a running mean of squared gradients."""
    step = _Step(feval, x, config, state)
    rate, alpha = step.option("learningRate", 1e-2), step.option("alpha", 0.99)
    epsilon = step.option("epsilon", 1e-8)
    for part, gradient, square in step.chunks(step.memory("m", step.option("initialMean", 0))):
        _blend(square, alpha, gradient * gradient)
        part -= rate * gradient / (np.sqrt(square) + epsilon)
    return step.result


def adadelta(
    feval: Evaluate, x: Array, config: Table | None = None, state: Table | None = None
) -> PointAndLosses:
    """Scales each step by the size of recent steps, so it has no learning rate."""
    step = _Step(feval, x, config, state)
    rho, eps = step.option("rho", 0.9), step.option("eps", 1e-6)
    step.count("evalCounter")
    memories = step.memory("paramVariance"), step.memory("accDelta")
    for part, gradient, square, moved in step.chunks(*memories):
        _blend(square, rho, gradient * gradient)
        delta = np.sqrt((moved + eps) / (square + eps)) * gradient
        part -= delta
        _blend(moved, rho, delta * delta)
    return step.result


def lbfgs(
    feval: Evaluate, x: Array, config: Table | None = None, state: Table | None = None
) -> PointAndLosses:
    """Limited-memory BFGS. It takes up to `maxIter` steps, and gives every loss that it met.

    As in Torch7, the point that the last step reaches is not evaluated without a `lineSearch`.
    """
    start = _Step(feval, x, config, state)
    option, state, losses = start.option, start.state, start.result[1]
    most_steps = option("maxIter", 20)
    budget = state.get("funcEval", 0) + option("maxEval", 1.25 * most_steps)
    flat_enough, least_change = option("tolFun", 1e-5), option("tolX", 1e-9)
    start.count("funcEval")
    gradient = start.gradient
    if np.size(gradient) != x.size:
        raise T7Error(f"x has {x.size} elements, but its gradient has {np.size(gradient)}")

    for left in reversed(range(int(most_steps))):
        if _total(gradient) <= flat_enough:
            break
        is_first = not start.count("nIter")
        direction = _descent(state, np.array(gradient, x.dtype).ravel(), option("nCorrection", 100))
        slope = float(np.vdot(gradient, direction))
        if slope > -least_change:
            break
        before, direction = losses[-1], direction.reshape(x.shape)
        length = option("learningRate", 1) / (max(_total(gradient), 1) if is_first else 1)
        if search := option("lineSearch", None):
            at = x, length, direction, before, gradient, slope
            loss, gradient, x[...], length, used = search(
                feval, *at, option("lineSearchOptions", {})
            )
        else:
            x += length * direction
            loss, gradient, used = (*feval(x), 1) if left else (before, gradient, 0)
        losses += [loss] if search or left else []
        state["funcEval"] += used
        state["move"] = (length * direction).ravel()
        has_stalled = _total(state["move"]) <= least_change or abs(loss - before) < least_change
        if has_stalled or state["funcEval"] >= budget:
            break
    return x, losses


def _descent(state: Table, gradient: Array, memory: int) -> Array:
    """Minus the gradient, times the inverse Hessian that the latest moves suggest.

    `state["corrections"]` has each move, how the gradient changed over it, and their product.
    """
    corrections = state["corrections"] = list(state.get("corrections", ()))
    if (move := state.pop("move", None)) is not None:
        change = gradient - state["gradient"]
        if (curvature := float(change @ move)) > _LEAST_CURVATURE:
            corrections.append([move, change, curvature])
            del corrections[:-memory]
    state["gradient"], direction, shares = gradient, -gradient, []
    for move, change, curvature in reversed(corrections):
        shares.append(float(move @ direction) / curvature)
        direction -= shares[-1] * change
    for _, change, curvature in corrections[-1:]:
        direction *= curvature / float(change @ change)
    for move, change, curvature in corrections:
        direction += (shares.pop() - float(change @ direction) / curvature) * move
    return direction


def _total(values: Array) -> float:
    return float(np.abs(values).sum())


def __dir__() -> list[str]:
    return __all__
