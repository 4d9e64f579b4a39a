"""Damaging a case file, and doing to it all that a user might. Only T7Error may come of that."""

import contextlib
import io
import json
import warnings

import numpy as np

import t7
from t7.inspection.contents import inspect_file
from t7.loaders import values
from t7.loaders.format import reader
from t7.loaders.modules.checks import declared_kinds
from t7.loaders.values import LuaFunction, Storage, TorchObject
from t7.runtime.graph import Input, trace
from t7.runtime.nested import map_nested
from tests.layers.recorded import CASES
from tests.loaders.raw import dumps

NUMBERS = [0, 1, -1, 2, 3, -3, 7, 64, 0.5, -0.0, 1000, 10**5, 2**31, -(2**31), 2**40, 2**53]
NUMBERS += [1e300, float("inf"), float("nan")]
LARGEST_SEED = 40_000


def seeds(step=1):
    """Two small files for each recorded case: as it is, and in single precision."""
    kept = ("model", "criterion", "input", "target", "gradOutput")
    paths = sorted(CASES.glob("*/*.t7"))[::step]
    cases = [case for path in paths for case in reader.read(path)]
    cases = [{name: case.get(name) for name in kept} for case in cases]
    files = [dumps(case) for case in cases] + [dumps(_in_single_precision(c)) for c in cases]
    return [data for data in files if len(data) <= LARGEST_SEED]


def damaged(data, random):
    """The file with a field or two changed. Changed bytes seldom get past the reader."""
    root = reader.read(io.BytesIO(data))
    holders = list(values.walk(root))
    tables = [h for h in holders if isinstance(h, list | dict) and h]
    objects = [h for h in holders if isinstance(h, TorchObject)]
    for _ in range(random.choice([1, 1, 2, 3]) if tables else 0):
        table = random.choice(tables)
        key = random.choice(list(table) if isinstance(table, dict) else range(len(table)))
        table[key] = _replacement(table[key], holders, random)
    if objects and random.random() < 0.2:
        _add_field(random.choice(objects), holders, random)
    if objects and random.random() < 0.1:
        random.choice(objects).typename = random.choice(sorted(t7.layers.registry.CLASSES))
    return dumps(root, ascii=random.random() < 0.02)


def _add_field(stored, holders, random):
    cls = t7.layers.registry.find_class(stored.typename, stored.fields)
    if absent := sorted(set(declared_kinds(cls) if cls else ()) - set(stored.fields)):
        stored[random.choice(absent)] = _replacement(1, holders, random)


def _in_single_precision(case):
    """The tuned kernels take only float32."""
    for holder in values.walk(case):
        for key, item in holder.items() if isinstance(holder, dict) else ():
            if type(item) is np.ndarray and item.dtype == np.float64 and all(item.strides):
                holder[key] = item.astype(np.float32)
            elif key == "_type":
                holder[key] = "torch.FloatTensor"
    return case


def _replacement(old, holders, random):
    if random.random() < 0.75:
        if isinstance(old, bool):
            return not old
        if isinstance(old, int | float):
            return random.choice([*NUMBERS, old + 1.0, old - 1.0, old * 2.0])
        if isinstance(old, np.ndarray) and old.size:
            return _changed_array(old, random)
    odd = [None, True, False, "text", {}, [1, 2], [old, old], np.ones(3), LuaFunction(b"\x1bLJ")]
    return random.choice([*odd, random.choice(NUMBERS), random.choice(holders)])


def _changed_array(array, random):
    shape = list(array.shape)
    shape[random.randrange(len(shape))] = random.choice([1, 2, 3, 5, 17, 1000, 10**6])
    changed = array.copy() if array.size < 10**4 else array.flat[:4]
    with np.errstate(all="ignore"):
        changed.flat[random.randrange(changed.size)] = np.float64(random.choice(NUMBERS)).astype(
            array.dtype
        )
        recast = changed.astype(random.choice(["u1", "i8", "f2", "f4", "f8"]))
    expanded = np.broadcast_to(array.flat[0], shape if np.prod(shape, dtype=float) < 1e9 else 2)
    views = [array[None], array[:0], array[1:], array.T, array[..., ::2]]
    flat = [changed.reshape(-1), Storage(changed.reshape(-1))]
    return random.choice([changed, changed, recast, expanded, *views, *flat])


def exercise(data):
    """Whether a forward pass gave a result. Any error but T7Error is a fault."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        with contextlib.suppress(t7.T7Error):
            repr(t7.load_model(io.BytesIO(data)))
        try:
            case = t7.load(io.BytesIO(data))
        except t7.T7Error:
            return False
        with contextlib.suppress(t7.T7Error):
            json.dumps(inspect_file(io.BytesIO(data), shapes=_input_shapes(case)))
    with contextlib.suppress(t7.T7Error):
        t7.save(io.BytesIO(), case)
    return isinstance(case, dict) and _run(case)


def _input_shapes(case):
    input = case.get("input") if isinstance(case, dict) else None
    return [input.shape] if isinstance(input, np.ndarray) and input.size else []


def _run(case):
    model, input = case.get("model", case.get("criterion")), case.get("input")
    if not isinstance(model, t7.nn.Module):
        return False
    is_loss, ran = isinstance(model, t7.nn.Criterion), False
    with contextlib.suppress(t7.T7Error):
        repr(model), model.parameters(), model.clone()
        model.forward(input, case.get("target")) if is_loss else model.forward(input)
        ran = True
        model.backward(input, case.get("target" if is_loss else "gradOutput"))
        model.updateParameters(0.1)
        trace(model, map_nested(lambda array: Input(np.shape(array)), input))
    if not is_loss:
        with contextlib.suppress(t7.T7Error):
            t7.compile(model.evaluate())(input)
    return ran
