"""Turning fused chains and single nodes into steps."""

import dataclasses
from typing import Any

import numpy as np

from t7.backends.cpu.executor.jobs import Job
from t7.backends.cpu.executor.placeholders import Placeholder, channels_last, placeholder
from t7.backends.cpu.jit.target import LANES
from t7.backends.cpu.kernels import pointwise, statistics
from t7.backends.cpu.kernels import pooling as pools
from t7.backends.cpu.kernels.convolution import Convolver, Operands, filters_for
from t7.backends.cpu.kernels.images import Lookup, as_images, lookup_for
from t7.backends.cpu.plan.fusion import FILTERS, Fused, suits_kernels
from t7.backends.cpu.plan.steps import KernelStep, NumpyStep
from t7.backends.cpu.plan.tracing import RunEagerly
from t7.backends.cpu.plan.values import Values, parts_of
from t7.runtime.graph import Graph, Node
from t7.runtime.ops import convolution, layout, normalization, pooling, reductions
from t7.runtime.ops.resampling import Resize
from t7.runtime.recording import FLOAT32, Value
from t7.runtime.storage import identity
from t7.runtime.window import Window

Array = np.ndarray
_VIEWS = layout.Reshape | layout.Transpose | layout.Slice | layout.Flip


class Lowering:
    def __init__(self, graph: Graph, convolver: Convolver) -> None:
        self.constants, self.convolver = graph.constants, convolver
        self.values = Values(graph)

    def add(self, step: Fused | Node) -> None:
        if isinstance(step, Fused):
            algorithm, jobs = self._chain(step)
            self.values.steps.append(KernelStep(step.nodes, algorithm, jobs))
        elif not (self._view(step) or (suits_kernels(step.result) and self._single(step))):
            self._evaluate(step)

    # Chains

    def _chain(self, chain: Fused) -> tuple[str, list[Job]]:
        op = chain.head and chain.head.op
        if op is None or isinstance(op, FILTERS):
            x, lookup = self.values.source(chain.source)
        else:
            x = self.values.images(chain.source)
            lookup = lookup_for(x)
        residual = self.values.images(chain.residual) if chain.residual else None
        operands = Operands(x, lookup, self.values.written(chain.result), chain.epilogue, residual)
        _offer_memory(operands, reads_in_place=chain.is_pointwise and lookup.is_plain)
        if chain.head is None:
            return "pointwise", [_mapping_job(operands, chain.function)]
        if isinstance(op, FILTERS):
            jobs = self._filtering_jobs(
                op, operands, self.constants[chain.head.inputs[1]], chain.is_pooled
            )
            return self.convolver.algorithm, jobs
        if isinstance(op, normalization.Normalize):
            samples = chain.head.inputs[1].shape[1]
            return "normalise", _standardizing_jobs(operands, int(samples), op.eps, chain.function)
        return "pool", [_pooling_job(op, operands, chain.source.shape)]

    def _filtering_jobs(
        self, op: Any, operands: Operands, weight: Array, is_pooled: bool
    ) -> list[Job]:
        if isinstance(op, reductions.Linear):
            return [self.convolver.linear(operands, weight)]
        geometry = filters_for(weight, op.groups), op.window.planar
        if is_pooled:
            return self.convolver.convolve_pooled(operands, *geometry)
        if isinstance(op, convolution.Convolution):
            return [self.convolver.convolve(operands, *geometry)]
        return self.convolver.convolve_transposed(operands, *geometry)

    # Single nodes

    def _view(self, node: Node) -> bool:
        if not isinstance(node.op, _VIEWS) or not all(node.result.shape):
            return False
        (x,) = node.inputs
        place = self.values.place(x)
        if not isinstance(place, Placeholder):
            return False
        if not isinstance(node.op, layout.Reshape):
            self.values.places[node.result] = node.op.evaluate(place)
            return True
        try:
            self.values.places[node.result] = np.reshape(place, node.op.sizes, copy=False)
        except ValueError:
            ordered = placeholder(place.shape)
            self.values.move(x, ordered)
            self.values.places[node.result] = node.op.evaluate(ordered)
        return True

    def _single(self, node: Node) -> bool:
        """Lower a node that is no part of a chain, if a kernel serves it."""
        op, values, inputs = node.op, self.values, node.inputs
        if isinstance(op, layout.Pad) or (isinstance(op, Resize) and op.mode == "nearest"):
            return self._defer(op, inputs[0], node.result)
        if isinstance(op, layout.Concatenate):
            self._concatenate(node, op.axis)
            return True
        if isinstance(op, reductions.Softmax) and op.axis == 1:
            job = pointwise.softmax_job(values.images(*inputs), values.written(node.result), op.log)
        elif isinstance(op, normalization.LocalResponse):
            arrays = values.images(*inputs), values.written(node.result)
            job = pointwise.response_job(*arrays, *op.reach, op.alpha / op.size, op.beta, op.k)
        elif isinstance(op, pooling.MaxUnpool) and not op.window.overlaps:
            given, pooled = map(values.images, inputs)
            # The kernel clears whole rows, so it cannot write inside a concatenation.
            target = values.places[node.result] = channels_last(node.result.shape)
            job = pools.unpooling_job(pooled, given, op.window.planar, as_images(target))
        else:
            return False
        values.steps.append(KernelStep([node], type(op).__name__.lower(), [job]))
        return True

    def _defer(self, op: layout.Pad | Resize, x: Value, result: Value) -> bool:
        """Leave padding and enlarging to whatever reads the result."""
        if len(x.shape) != 4 or x.shape[:2] != result.shape[:2] or vars(op).get("value"):
            return False
        if vars(op).get("mode") == "wrap":  # its jumps, mirrored, could pass for a straight run
            return False
        origin, lookup = self.values.deferred.get(x, (x, Lookup(tuple(map(int, x.shape[2:])))))
        if isinstance(op, layout.Pad):
            lookup = lookup.padded(op.widths[2:], op.mode, 0.0)
        else:
            lookup = lookup.repeated(op.factors(tuple(map(int, x.shape))))
        self.values.deferred[result] = origin, lookup
        return True

    def _concatenate(self, node: Node, axis: int) -> None:
        whole = self.values.target(node.result)
        for part, index in parts_of(node, axis):
            self.values.move(part, whole[index])
        self.values.written(node.result)

    def _evaluate(self, node: Node) -> None:
        inputs = list(map(self.values.place, node.inputs))
        algorithm = "eager" if isinstance(node.op, RunEagerly) else "numpy"
        self.values.steps.append(NumpyStep([node], inputs, node.result, algorithm))
        self.values.places[node.result] = node.result


def _offer_memory(operands: Operands, reads_in_place: bool) -> None:
    """A result may overwrite an input that the step reads only where it is about to write."""
    x, _, target, _, residual = list[Any](operands)
    old, other = (x, residual) if reads_in_place else (residual, x)
    if not isinstance(old, Placeholder) or getattr(other, "buffer", None) is old.buffer:
        return
    if identity(old) == identity(target) and target.nbytes == target.buffer.size:
        target.buffer.may_replace = old.buffer


def _with_long_pixels(operands: Operands) -> Operands:
    """Where a few channels are all treated alike, a whole row becomes one pixel and fills lanes."""
    x, lookup, target, epilogue, residual = operands
    is_uniform = not any(map(np.ndim, (epilogue.scale, epilogue.bias, epilogue.slopes)))
    arrays = [x, target] if residual is None else [x, target, residual]
    is_dense = lookup.is_plain and all(images.flags.c_contiguous for images in arrays)
    if not (is_uniform and is_dense and x.shape[3] < LANES):
        return operands
    x, target, *added = (images.reshape(*images.shape[:2], 1, -1) for images in arrays)
    return Operands(x, lookup_for(x), target, epilogue, *added)


def _mapping_job(operands: Operands, function: str) -> Job:
    """Computes (x - centre) * scale + rest, so that a large mean costs no digits."""
    x, lookup, target, epilogue, residual = _with_long_pixels(operands)
    with np.errstate(all="ignore"):
        centre = np.asarray(0.0 - np.divide(epilogue.bias, epilogue.scale), FLOAT32)
    centre = np.where(abs(centre) < 1e30, centre, 0)  # a scale of 0 has no centre
    rest = dataclasses.replace(epilogue, bias=epilogue.bias + centre * np.float64(epilogue.scale))
    table = pointwise.statistics_table(2, 1, target.shape[3])
    table[0], table[1] = centre, epilogue.scale
    finish = rest.finish(target, residual)
    return pointwise.mapping_job(lookup.source(x), target, finish, pointwise.Norm(*table), function)


def _standardizing_jobs(operands: Operands, samples: int, eps: float, function: str) -> list[Job]:
    x, lookup, target, epilogue, residual = operands
    size = 3 * samples * x.shape[3]
    table = placeholder([size + LANES])[:size].reshape(3, samples, -1)
    measuring = statistics.moments_jobs(x, table, epilogue.scale, eps)
    finish, norm = epilogue.finish(target, residual), pointwise.Norm(table[0], table[2])
    return [*measuring, pointwise.mapping_job(lookup.source(x), target, finish, norm, function)]


def _pooling_job(op: Any, operands: Operands, shape: Any) -> Job:
    x, lookup, target, epilogue, residual = operands
    shares: list[Array] | None
    if isinstance(op, reductions.Sum):
        window = Window.of(shape[2:])
        shares = [np.full(1, 1 / size if op.average else 1, FLOAT32) for size in shape[2:]]
    else:
        window = op.window.planar
        shares = op.shares(shape, FLOAT32) if isinstance(op, pooling.AveragePool) else None
    return pools.pooling_job(x, lookup, window, target, epilogue.finish(target, residual), shares)
