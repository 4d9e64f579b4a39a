"""Saving values and networks as Torch7 needs them."""

from typing import Any

from t7.loaders import reader, writer
from t7.loaders.checkpoints import find_network
from t7.loaders.files import PathOrFile
from t7.loaders.loading import naming
from t7.loaders.modules import Skipped, to_modules
from t7.loaders.values import TorchObject


def save(path: PathOrFile, obj: Any, ascii: bool = False) -> None:
    """Write a file that Torch7 reads. A file that was there is replaced only by a complete one."""
    writer.write(path, obj, ascii=ascii, convert=_stored)


def _stored(instance: Any) -> Any:
    if not hasattr(instance, "set_fields"):
        return instance
    return TorchObject(instance.typename, instance.fields())


def resave(
    source: PathOrFile,
    target: PathOrFile,
    key: str | None = None,
    *,
    ascii: bool = False,
    skipped: Skipped | None = None,
) -> None:
    """Write all of a file again, or with `key` one network, in today's layout and for the CPU."""
    stored = reader.read_all(source)
    with naming(source):
        objects = to_modules(stored, gradients=False, skipped=skipped)
        if key:
            objects = [find_network(objects[0], key)[1]]
    save(target, objects[0], ascii)
