"""Layers that are made of modules whose weights Torch7 does not count as parameters."""

from t7.runtime import storage
from t7.runtime.module import Module


class Enclosing(Module):
    """Its inner modules are no children, so training never sees them. They only change type."""

    def inner_modules(self) -> list[Module]:
        return [field for field in vars(self).values() if isinstance(field, Module)]

    def _convert_fields(self, converter: storage.Converter) -> None:
        super()._convert_fields(converter)
        for inner in self.inner_modules():
            for module in inner.listModules():
                module._convert_fields(converter)
