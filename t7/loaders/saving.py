"""Saving values and networks with all that Torch7 needs to run them and to go on training."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from t7.errors import MALFORMED, FormatError
from t7.files import PathOrFile, naming
from t7.layers.nngraph import gModule
from t7.layers.recurrent.cudnn import CudnnRNN
from t7.layers.unknown import UnknownModule
from t7.loaders.checkpoints import find_network
from t7.loaders.format import reader, writer
from t7.loaders.modules import graphs, scratch
from t7.loaders.modules.building import Skipped, to_modules
from t7.loaders.modules.checks import check_nesting, declared_kinds
from t7.loaders.modules.cudnn_substitutes import stock_equivalent
from t7.loaders.modules.rnn_substitutes import for_the_cpu
from t7.loaders.values import Storage, TorchObject, walk
from t7.runtime import storage
from t7.runtime.module import Module
from t7.runtime.protocol import annotations_of
from t7.runtime.recording import FLOAT32, FLOAT64

_OUR_OWN_FIELDS = ("groups", "keep_last_window", "steps", "track_running_stats")
_GPU_PACKAGES = ("cudnn.", "ccn2.", "inn.", "cunn.", "cutorch.", "fbcunn.")
_GPU_CLASSES = ("nn.DataParallel", "nn.Normalize2", "nn.StereoJoin", "nn.StereoJoin1")


class Needs(NamedTuple):
    """The classes for whose sake Torch7 needs something more to run a file."""

    gpu: list[str]
    rnn_package: list[str]


def save(path: PathOrFile, obj: Any, ascii: bool = False) -> None:
    """Write a file that Torch7 reads. A file that was there is replaced only by a complete one."""
    writer.write(path, obj, ascii=ascii, convert=_Storer())


def resave(
    source: PathOrFile,
    target: PathOrFile,
    key: str | None = None,
    *,
    ascii: bool = False,
    gradients: bool = True,
    skipped: Skipped | None = None,
) -> Needs:
    """Write a file again, or with `key` one network of it, in today's layout and for the CPU."""
    objects = reader.read_every_sound(source).values
    with naming(source):
        objects = to_modules(objects, gradients=False, skipped=skipped)
        if key:
            objects = [find_network(objects if len(objects) > 1 else objects[0], key)[1]]
    storer = _Storer(gradients, for_cpu=True)
    writer.write(target, *objects, ascii=ascii, convert=storer)
    plain = {holder.typename for holder in walk(objects) if isinstance(holder, TorchObject)}
    names = storer.typenames | plain
    on_gpu = [name for name in names if name.startswith(_GPU_PACKAGES) or name in _GPU_CLASSES]
    return Needs(sorted(on_gpu), sorted(storer.recurrent))


class _Storer:
    """Gives the stored form of each module that the writer meets, leaving the module as it is."""

    def __init__(self, gradients: bool = True, for_cpu: bool = False) -> None:
        """Only `for_cpu` may it change which parameters a network has."""
        self._gradients, self._for_cpu = gradients, for_cpu
        self.recurrent: set[str] = set()
        self._types: dict[Module, np.dtype] = {}
        self._casts = {dtype: storage.Converter(dtype) for dtype in (FLOAT32, FLOAT64)}
        self._zeros = storage.Zeros()
        self.typenames: set[str] = set()

    def __call__(self, module: Any) -> Any:
        if not isinstance(module, Module):
            return module
        if module not in self._types:
            check_nesting([module])
            named = filter(None, map(_named_type, module.listModules()))
            self._settle_types(module, module._floating_type() or next(named, FLOAT32))
        try:
            return self._stored(module, self._types[module])
        except MALFORMED as error:
            raise FormatError(f"{module._heading()} has damaged fields: {error}") from error

    def _settle_types(self, network: Module, dtype: np.dtype) -> None:
        """Torch7 cannot run a network of mixed types, unless some of its layers cast."""
        modules = network.listModules()
        weights = {vars(module)[name].dtype for module, name in network._parameter_slots()}
        casts = {"nn.Copy", "nn.Convert"} & {module.typename for module in modules}
        mixed = (casts and len(weights) > 1) or network.findModules("nn.DontCast")
        for module in modules:
            dtype = (mixed and _own_type(module)) or dtype
            self._types.setdefault(module, dtype)

    def _stored(self, module: Any, dtype: np.dtype) -> TorchObject:
        if self._for_cpu and isinstance(module, CudnnRNN) and (layers := for_the_cpu(module)):
            self.recurrent.add(module.typename)
            module = layers
        module = stock_equivalent(module, self._gradient) or module
        fields = _defaults(module.__class__) | _mode(module) | module._fields()
        if fields.get("track_running_stats") is False:
            fields["train"] = True  # the only way that Torch7 uses the batch's statistics
        self._add_gradients(module, fields, dtype)
        for name in declared_kinds(module.__class__):
            if type(fields.get(name)) is np.ndarray:
                fields[name] = self._casts[dtype](fields[name])
        _add_scratch(module, fields, dtype)
        if hasattr(module, "write_state"):  # the reverse of `rescue_state`
            module.write_state(fields, dtype)
        if isinstance(module, gModule):
            fields |= graphs.linked(module)
            del fields["steps"]
        for field in fields.values():
            for part in field if isinstance(field, list) else [field]:
                if isinstance(part, Module) and part not in self._types:
                    self._settle_types(part, dtype)
        self.typenames.add(module.typename)
        return _instance(module, fields)

    def _add_gradients(self, module: Module, fields: dict[Any, Any], dtype: np.dtype) -> None:
        kept = self._gradients or module.typename == "nn.WeightNorm"  # its reader works in gradV
        for name in module.parameter_names:
            if isinstance(fields.get(name), np.ndarray):
                gradient = self._gradient(fields, name) if kept else np.empty(0, dtype)
                fields[storage.gradient_name(name)] = self._casts[dtype](gradient)
                fields[name] = self._casts[dtype](fields[name])

    def _gradient(self, fields: Mapping[Any, Any], name: str) -> np.ndarray:
        held: Any = fields.get(storage.gradient_name(name))
        fits = isinstance(held, np.ndarray) and held.shape == fields[name].shape
        return held if fits else self._zeros(fields[name])


def _add_scratch(module: Any, fields: dict[Any, Any], dtype: np.dtype) -> None:
    fields["_type"] = "torch.DoubleTensor" if dtype == FLOAT64 else "torch.FloatTensor"
    for name in {"output", "gradInput"} & fields.keys():
        fields[name] = scratch.emptied(fields[name], dtype)
    for name, make in scratch.scratch_of(module.__class__).items():
        if make and name not in fields:
            fields[name] = make(module, dtype)


def _named_type(module: Module) -> np.dtype | None:
    name = vars(module).get("_type")
    return (FLOAT64 if "Double" in name else FLOAT32) if isinstance(name, str) else None


def _own_type(module: Module) -> np.dtype | None:
    return _named_type(module) if module._children() else module._floating_type()


@functools.cache
def _defaults(cls: type) -> dict[str, Any]:
    """The last Torch7 has no value of its own for most fields that old files lack."""
    bases = [base for base in cls.__mro__[::-1] if base not in Module.__mro__]
    hints = annotations_of(cls).items()
    ours = {*_OUR_OWN_FIELDS, *dir(Module), *(n for n, hint in hints if "ClassVar" in str(hint))}
    defaults = {name: value for base in bases for name, value in vars(base).items()}
    fields = {
        n: v for n, v in defaults.items() if n not in ours and isinstance(v, int | float | str)
    }
    return {name: value for name, value in fields.items() if not name.startswith("__")}


def _mode(module: Module) -> dict[str, bool]:
    """Batch normalisation hands `train` to C, which does not take nil for false."""
    return {"train": False} if "running_var" in vars(module) else {}


def _instance(module: Module, fields: dict[Any, Any]) -> TorchObject:
    if isinstance(module, UnknownModule):
        return TorchObject(module.typename, fields, module.origin.version)
    for name, dtype in scratch.STORAGES.get(module.typename, {}).items():
        if name in fields:
            fields[name] = Storage(fields[name] if len(fields[name]) else [], dtype)
    header = [fields["_type"], module.device] if module.typename == "nn.GPU" else None
    version = getattr(type(module), "_version", scratch.VERSIONS.get(module.typename, 1))
    return TorchObject(module.typename, fields, version, header)
