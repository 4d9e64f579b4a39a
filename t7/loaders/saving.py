"""Saving values and networks as Torch7 needs them."""

from typing import Any

from t7.loaders import writer
from t7.loaders.files import PathOrFile
from t7.loaders.values import TorchObject


def save(path: PathOrFile, obj: Any, ascii: bool = False) -> None:
    """Write a file that Torch7 reads. A file that was there is replaced only by a complete one."""
    writer.write(path, obj, ascii=ascii, convert=_stored)


def _stored(instance: Any) -> Any:
    if not hasattr(instance, "set_fields"):
        return instance
    return TorchObject(instance.typename, instance.fields())
