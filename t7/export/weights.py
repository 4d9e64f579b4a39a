"""Files of a model's weights and statistics, or of any other tensors, by name."""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.extras import require_extra
from t7.files import replacing
from t7.layers.unknown import UnknownModule
from t7.limits import require_memory
from t7.loaders.checkpoints import find_network, keyed, look_up, networks_in
from t7.runtime.locations import walk
from t7.runtime.module import Module
from t7.runtime.ops.base import Array
from t7.runtime.weight_names import child_name, own_arrays

_RESERVED = "__metadata__"  # by safetensors


def named_tensors(checkpoint: Any, key: str | None = None) -> dict[str, Array]:
    """The weights of the one network that is meant; failing that, every tensor under its key."""
    root = look_up(checkpoint, key)
    try:
        found = list(_weights(find_network(checkpoint, key)[1]))
    except T7Error:
        networks = networks_in(root).items()
        found = [(name, held) for name, held in keyed(root) if isinstance(held, np.ndarray)]
        found += [pair for name, network in networks for pair in _weights(network, f"{name}.")]
        if not found:
            raise T7Error("it holds no tensors") from None
    require_memory(sum(array.nbytes for _, array in found), "writing the tensors")
    named: dict[str, Array] = {}
    for stored, array in found:
        name = re.sub(r"[^\w.-]", "_", stored) or "tensor"  # in a .npz, it names a file
        while name in named or name == _RESERVED:
            name += "_"
        named[name] = np.ascontiguousarray(array)
    return named


def _weights(
    network: Module, prefix: str = "", above: tuple[Module, ...] = ()
) -> Iterator[tuple[str, Array]]:
    """Under the names of a state_dict. An unknown class gives whatever its fields hold."""
    modules = [module for _, module in walk(network.float())]
    seen = {*above, *modules}
    pending = [(prefix, network)]
    while pending:
        prefix, module = pending.pop()
        arrays = own_arrays(module)
        yield from ((prefix + name, array) for name, array in arrays.items())
        fields = module._fields() if isinstance(module, UnknownModule) else {}
        for name, held in keyed({k: v for k, v in fields.items() if k not in arrays}):
            if isinstance(held, Module) and held not in seen:
                yield from _weights(held, f"{prefix}{name}.", tuple(seen))
                seen.update(held.listModules())
            elif isinstance(held, np.ndarray) and held.size:
                yield prefix + name, held
        children = module._children()[::-1]
        pending += [(f"{prefix}{child_name(step)}.", child) for step, child in children]


def write_npz(arrays: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    """Not with `np.savez`, which takes some names for its own arguments."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def write_safetensors(
    arrays: Mapping[str, Array], path: str | os.PathLike[str], metadata: Mapping[str, str]
) -> None:
    require_extra("safetensors", "writing .safetensors")
    import safetensors.numpy

    with replacing(path) as file:
        file.write(safetensors.numpy.save(dict(arrays), dict(metadata) or None))
