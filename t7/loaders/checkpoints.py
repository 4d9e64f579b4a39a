"""Finding the network in whatever a file holds."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.layers.criteria.base import Criterion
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
    found: dict[str, Module] = {}
    seen = {id(checkpoint)}
    queue = [("", checkpoint)]
    for prefix, value in queue:
        if isinstance(value, Criterion) or len(prefix) > _LONGEST_KEY:
            continue
        if isinstance(value, Module):
            found[prefix.removesuffix(".")] = value
            continue
        for key, item in entries(value):
            if isinstance(item, list | dict | TorchObject | Module) and id(item) not in seen:
                seen.add(id(item))
                queue.append((f"{prefix}{key}.", item))
    parts = {id(part) for network in found.values() for part in _parts(network)}
    return {key: network for key, network in found.items() if id(network) not in parts} or found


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
    start = checkpoint if key in (None, "") else _look_up(checkpoint, str(key))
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


def _look_up(checkpoint: Any, key: str) -> Any:
    value, rest = checkpoint, key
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
            raise T7Error(f"it has no key {key!r}; {advice}")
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
