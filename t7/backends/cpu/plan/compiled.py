"""`t7.compile`: a model that keeps a plan for each shape of input."""

import os
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from t7.backends.cpu.kernels.bfloat16 import Bfloat16Convolver
from t7.backends.cpu.kernels.convolution import Convolver
from t7.backends.cpu.lowering.steps import UnplannedError
from t7.backends.cpu.plan.memory import out_of_memory
from t7.backends.cpu.plan.plan import Plan
from t7.backends.cpu.plan.states import States
from t7.backends.cpu.plan.tiling import Pieces, Shapes, Tiling
from t7.backends.cpu.plan.tracing import (
    RunEagerly,
    ShapeTrace,
    TolerantTrace,
)
from t7.backends.engine import Engine, Precision
from t7.errors import T7Error
from t7.limits import reporting_memory_errors
from t7.runtime import passes
from t7.runtime.changes import Watch
from t7.runtime.graph import Graph, Input
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested, refill
from t7.runtime.tape import as_array, working_type
from t7.thread_count import get_num_threads

_CONVOLVERS = {"float32": Convolver, "bfloat16": Bfloat16Convolver}
_MOST_PLANS = 16
# Winograd's weights are larger, and each further megabyte must save about 0.1% of a model's work.
_PRICE_OF_MEMORY = 1.6e-9  # products for each weight and each FLOP of one sample

# Planning is Python, so one lock for all models costs nothing. A fork waits for it.
_planning = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_planning.acquire,
        after_in_parent=_planning.release,
        after_in_child=_planning.release,
    )


@dataclass
class Route:
    """How inputs of one shape are served."""

    plan: Plan
    tiling: Tiling | None
    nesting: Any  # of the outputs
    states: States

    def __call__(self, input: Any) -> Any:
        input = self.states.joined(input)
        inputs = list(leaves(input)) if isinstance(input, list) else [input]
        try:
            outputs = self.tiling.run(self.plan, inputs) if self.tiling else self.plan(inputs)
        except MemoryError as error:
            raise out_of_memory(self.plan.arena_size) from error
        if not isinstance(self.nesting, list):
            return outputs[0]
        return self.states.parted(refill(self.nesting, outputs))


@dataclass
class _Snapshot:
    """All that was worked out from the model as it stood at one time."""

    watch: Watch
    dtype: np.dtype | None
    states: States
    routes: OrderedDict[Any, Route | None] = field(default_factory=OrderedDict)  # None: eagerly
    weights: WeakValueDictionary[Any, Any] = field(default_factory=WeakValueDictionary)
    eager_modules: set[Module] = field(default_factory=set)

    def key(self, arrays: Any) -> Any:
        return _signature(self.states.joined(arrays)), get_num_threads()

    def is_stale(self, model: Module) -> bool:
        if self.eager_modules and model._floating_type() != self.dtype:  # those are not watched
            return True
        return self.watch.saw_change()


def _signature(arrays: Any) -> Any:
    if isinstance(arrays, list):
        return tuple(map(_signature, arrays))
    return arrays.shape, arrays.dtype


class Compiled(Engine):
    """Call it as you would `model.forward`. It gives the same outputs, and keeps no others."""

    has_gradients = False

    def __init__(self, model: Module, winograd: bool, precision: Precision) -> None:
        self.model, self._winograd, self._precision = model, winograd, precision
        self._snapshot: _Snapshot | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.model, self._winograd, self._precision)

    def __call__(self, input: Any) -> Any:
        arrays, route = self._route(input)
        if route:
            before = [(layer, layer.state) for layer in route.states.others]
            try:
                return route(arrays)
            except UnplannedError:
                for layer, state in before:
                    layer.store(state)
        return passes.infer(self.model, arrays)

    def plan(self, input: Any) -> Plan | None:
        """The steps for such an input, or for one of its tiles. None if the model runs eagerly."""
        route = self._route(input)[1]
        return route.plan if route else None

    def pieces(self, input: np.ndarray) -> Pieces | None:
        array, route = self._route(input)
        if not route or not route.tiling or isinstance(route.nesting, list):
            return None
        return route.tiling.pieces(route.plan, [array])

    def _route(self, input: Any) -> tuple[Any, Route | None]:
        snapshot = self._snapshot
        if snapshot is None or snapshot.is_stale(self.model):
            self._snapshot = None  # the old weights go before the new ones are packed
            watch, dtype = Watch(self.model), self.model._floating_type()
            snapshot = self._snapshot = _Snapshot(watch, dtype, States(self.model))
        is_ready = type(input) is np.ndarray and input.dtype is snapshot.dtype
        arrays = input if is_ready else map_nested(lambda x: as_array(x, snapshot.dtype), input)
        key = snapshot.key(arrays)
        try:
            snapshot.routes.move_to_end(key)
            return arrays, snapshot.routes[key]
        except KeyError:
            pass
        with _planning:
            route = snapshot.routes.get(key) or self._plan(snapshot, arrays)
            snapshot.routes[snapshot.key(arrays)] = route  # planning may change what it holds
            while len(snapshot.routes) > _MOST_PLANS:
                snapshot.routes.popitem(last=False)
        return arrays, route

    @reporting_memory_errors
    def _plan(self, snapshot: _Snapshot, arrays: Any) -> Route | None:
        dtype, states = working_type(arrays, snapshot.dtype), snapshot.states
        try:
            graph = TolerantTrace(dtype).follow_arrays(states.model, states.joined(arrays))
        except T7Error:  # eager mode either manages, or says what is wrong
            return None

        def retrace(shapes: Shapes) -> Graph:
            pairs = zip(shapes, leaves(graph.inputs), strict=True)
            inputs = refill(graph.inputs, [Input(shape, value.dtype) for shape, value in pairs])
            return ShapeTrace(dtype).follow(self.model, inputs)

        eager = {node.modules[-1] for node in graph.nodes if isinstance(node.op, RunEagerly)}
        if not eager <= snapshot.eager_modules:  # what they change in themselves stales nothing
            snapshot.eager_modules |= eager
            snapshot.watch = Watch(self.model, snapshot.eager_modules)
            fewer = States(self.model, snapshot.eager_modules)
            if fewer.carried != states.carried:
                snapshot.states = fewer
                snapshot.routes.clear()
                return self._plan(snapshot, arrays)
        tiling = None if states.carried else Tiling(graph, retrace)
        planned = tiling.tile_graph() if tiling else graph
        samples = max([x.shape[0] for x in leaves(planned.inputs) if len(x.shape) == 4] + [1])
        weight_cost = sum(node.flops for node in planned.nodes) / samples * _PRICE_OF_MEMORY
        # Where the graph shows that ties matter, the plan computes as `forward` does. What an
        # eager layer does with them is unknown.
        kind = _CONVOLVERS[self._precision]
        convolver = kind(self._winograd, snapshot.weights, weight_cost, keeps_ties=bool(eager))
        plan = Plan(planned, convolver)
        return Route(plan, tiling or None, graph.outputs, states)


def compile(model: Module, *, winograd: bool = True, precision: Precision = "float32") -> Compiled:
    """A faster form of `model.forward` for inference, for inputs of any size.

    It follows the model's modes and weights as they change. `winograd=False` keeps to direct
    convolution, which is slower, but packs its weights into less memory. `precision="bfloat16"`
    rounds the factors of a layer to 8 bits wherever that is quicker; sums stay float32.
    """
    if not isinstance(model, Module):
        raise T7Error(f"t7.compile takes a module, not {type(model).__name__}")
    if precision not in _CONVOLVERS:
        raise T7Error(f"the precision must be {' or '.join(_CONVOLVERS)}, not {precision!r}")
    return Compiled(model, winograd, precision)
