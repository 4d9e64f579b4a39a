"""Finding the network in whatever a file holds."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.layers.criteria.base import Criterion
from t7.layers.unknown import UnknownModule, require_known, unknown_classes
from t7.loaders import values
from t7.loaders.values import TorchObject
from t7.runtime.module import Module
from t7.text import printable

_KEYS_SHOWN = 30
_LONGEST_KEY = 500  # characters; spelling out every longer one could take quadratic time


def entries(value: Any) -> list[tuple[str, Any]]:
    """What a table or an object holds, by key. Positions count from 1, as they are stored."""
    table = value.fields if isinstance(value, TorchObject) else value
    if isinstance(table, list):
        return [(str(position), item) for position, item in enumerate(table, 1)]
    if isinstance(table, Module):
        table = table._fields()
    pairs = table.items() if isinstance(table, dict) else ()
    return [(str(key), item) for key, item in pairs if isinstance(key, str | int | float)]


def networks_in(checkpoint: Any) -> dict[str, Module]:
    """Each network under its shortest key, such as "protos.rnn". A bare network has the key ""."""
    found = {key: value for key, value in keyed(checkpoint) if isinstance(value, Module)}
    parts = {id(part) for network in found.values() for part in _parts(network)}
    return {key: network for key, network in found.items() if id(network) not in parts} or found


def keyed(root: Any, key: str = "", into_modules: bool = False) -> Iterator[tuple[str, Any]]:
    """The tensors and the modules under a value, each holder once and by its shortest key."""
    seen = {id(root)}
    queue = [(key, root)]
    for key, value in queue:
        if isinstance(value, Criterion) or len(key) > _LONGEST_KEY:
            continue
        if isinstance(value, Module | np.ndarray):
            yield key, value
            if not into_modules:
                continue
        for name, item in entries(value):
            is_holder = isinstance(item, list | dict | TorchObject | Module)
            if isinstance(item, np.ndarray) or (is_holder and id(item) not in seen):
                seen.add(id(item))
                queue.append((f"{key}.{name}" if key else name, item))


def wrapped_networks(network: Module, key: str = "") -> dict[str, Module]:
    """The networks that unknown classes hold in fields of their own, where t7 sees no children."""
    own = {id(network), *map(id, _parts(network))}
    found: dict[str, Module] = {}
    for outer, wrapper in _unknown_modules(network, key):
        for inner, held in keyed(wrapper._fields(), outer):
            is_listed = inner.removeprefix(outer).lstrip(".").startswith("modules.")
            if isinstance(held, Module) and id(held) not in own and not is_listed:
                own.add(id(held))
                found[inner] = held
    parts = {id(part) for held in found.values() for part in _parts(held)}
    return {key: held for key, held in found.items() if held._children() or id(held) not in parts}


def require_runnable(network: Module, key: str) -> None:
    """Refuse a network with unknown classes, and tell which of its parts run without them."""
    try:
        require_known(network)
    except T7Error as error:
        parts = wrapped_networks(network, key)
        for at, wrapper in _unknown_modules(network, key):
            listed = keyed(vars(wrapper).get("modules"), f"{at}.modules".lstrip("."))
            parts |= {name: part for name, part in listed if isinstance(part, Module)}
        first = [child for _, child in network._children()[:1]]
        if first and not isinstance(network, UnknownModule) and not _has_unknown(first[0]):
            error.args += ("The layers before the first of these run: t7 run --layer WHICH",)
        if runnable := [name for name, part in parts.items() if not _has_unknown(part)]:
            error.args += (
                f"These networks inside it run on their own (--key): {_listed(runnable)}",
            )
        raise


def _unknown_modules(network: Module, key: str) -> list[tuple[str, Module]]:
    found = keyed(network, key, into_modules=True) if _has_unknown(network) else ()
    return [(at, module) for at, module in found if isinstance(module, UnknownModule)]


def _has_unknown(network: Module) -> bool:
    return bool(unknown_classes(network))


def _parts(network: Module) -> Iterable[Module]:
    parts: dict[int, Module] = {}
    pending = [network]
    while pending:
        new = [child for _, child in pending.pop()._children() if id(child) not in parts]
        parts.update((id(child), child) for child in new)
        pending += new
    return parts.values()


def find_network(checkpoint: Any, key: str | int | None = None) -> tuple[str, Module]:
    """The network under `key`, or else the only one, with its whole key."""
    start = look_up(checkpoint, key)
    prefix = [] if start is checkpoint else [str(key)]
    networks = {
        ".".join(filter(None, [*prefix, inner])): network
        for inner, network in networks_in(start).items()
    }
    if isinstance(start, dict) and "output" in start:  # a case also has the model after its pass
        networks = {k: v for k, v in networks.items() if v is not start.get("modelAfter")}
    elif isinstance(start, list) and len(start) == 1 and len(networks) > 1:
        return find_network(checkpoint, ".".join([*prefix, "1"]))
    if len(networks) == 1:
        return networks.popitem()
    match start:
        case {"recipe": {"key": str(tuned)}} if not prefix and tuned in networks:
            return tuned, networks[tuned]  # the one that `t7 finetune` trained
    if networks:
        raise T7Error(f"it holds {len(networks)} networks; choose one by key: {_listed(networks)}")
    raise T7Error(_why_no_network(start, f"the key {key!r}" if prefix else "it"))


def look_up(checkpoint: Any, key: str | int | None) -> Any:
    """The value under a key such as "protos.rnn", or without a key the checkpoint itself."""
    value, rest = checkpoint, "" if key is None else str(key)
    while rest:
        held = dict(entries(value))
        fitting = [name for name in held if name and f"{rest}.".startswith(f"{name}.")]
        if not fitting:
            networks = networks_in(checkpoint)
            if "" in networks:
                advice = "it is a bare network, which needs no key"
            elif networks:
                advice = f"it has networks under: {_listed(networks)}"
            else:
                advice = f"its keys are: {_listed(held) or 'none'}"
            raise T7Error(f"it has no key {str(key)!r}; {advice}")
        name = max(fitting, key=len)  # a key may have a dot in it
        value, rest = held[name], rest[len(name) + 1 :]
    return value


def _why_no_network(value: Any, subject: str) -> str:
    if isinstance(value, np.ndarray):
        return (
            f"{subject} holds a tensor of shape {value.shape} and no network; read it with t7.load"
        )
    tables = [holder for holder in values.walk(value) if isinstance(holder, list)]
    lists = [table for table in tables if all(isinstance(item, np.ndarray) for item in table)]
    if any(len(table) > 1 for table in lists):
        return (
            f"{subject} holds weights but no network; build the network with t7.nn, "
            "and fill it with t7.load_weights"
        )
    if keys := isinstance(value, dict | TorchObject) and _listed(dict(entries(value))):
        return f"{subject} holds no network; its keys are: {keys}"
    return f"{subject} holds no network"


def _listed(keys: Iterable[str]) -> str:
    names = sorted(keys, key=lambda key: (len(key), key) if key[:1].isdigit() else (999, key))
    more = f" and {len(names) - _KEYS_SHOWN} more" if len(names) > _KEYS_SHOWN else ""
    return printable(", ".join(names[:_KEYS_SHOWN])) + more
