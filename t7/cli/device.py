"""The options of the commands that can compute through PyTorch."""

from typing import Annotated

import typer

from t7.backends.torch import devices
from t7.errors import T7Error

Device = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="cpu|cuda|mps",
        help="Compute through PyTorch on this device, in place of t7's own kernels.",
    ),
]
Tf32 = Annotated[
    bool, typer.Option("--tf32", help="With --device cuda: faster, and right to about 1e-3.")
]


def check_device(device: str | None, tf32: bool) -> None:
    """Refuse what cannot be done, before any long work."""
    if tf32 and not (device or "").startswith("cuda"):
        raise T7Error("--tf32 applies only to --device cuda")
    if device is not None:
        devices.check_device(device)
