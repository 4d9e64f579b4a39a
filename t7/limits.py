"""How much a file may ask for. Raise a setting to open a larger file that you trust."""

from dataclasses import dataclass

from t7.errors import LimitError


@dataclass(slots=True)
class Limits:
    """The settings behind `t7.limits`, each set well above what real models need."""

    nesting: int = 100_000
    """How deep tables and objects may nest. An nngraph takes a few levels for each node."""

    objects: int = 10_000_000
    """How many tables, objects, tensors and storages a file may hold."""

    unpacked_bytes: int = 4 * 2**30
    """How large a compressed file may be once it is unpacked."""

    packing_ratio: int = 200
    """How many times its own size a compressed file may unpack to, past its first 128 MiB."""

    tensor_bytes: int = 16 * 2**30
    """How many bytes one tensor, zero-stride view or layer result may span."""

    expanded_bytes: int = 2**30
    """How many bytes zero-stride and overlapping weights may add, in all, to those stored."""

    modules: int = 200_000
    """How many modules a file's networks may have, counting a shared one at each use."""

    module_depth: int = 100
    """How deep modules may nest, and the tables that they pass. An nngraph is one level."""

    table_entries: int = 200_000
    """How many entries a layer's input or output table may have, or shared tables may repeat."""

    def check(self, setting: str, amount: int, what: str) -> None:
        """Raise LimitError if `amount` is over the setting; `what` names the thing measured."""
        allowed = getattr(self, setting)
        if amount > allowed:
            raise LimitError(
                f"{what} is {amount:,}, over the limit of {allowed:,}; "
                f"raise t7.limits.{setting} if you trust the file"
            )


limits = Limits()
