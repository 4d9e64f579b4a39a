"""What Torch7 keeps on a module besides its weights and options. Loading drops it."""

from typing import Any

_SCRATCH = frozenset(
    """output gradInput finput fgradInput indices iheight iwidth itime oheight owidth otime
    save_mean save_std addBuffer gradWeightBuf gradWeightBuf2 _input _gradOutput _output
    _gradInput buffer buffer2 centered normalized std noise""".split()  # noqa: SIM905
)


def scratch_names(cls: Any) -> frozenset[str]:
    declared = {name for base in cls.__mro__ for name in vars(base).get("__annotations__", ())}
    return _SCRATCH - declared
