"""The options of the commands that can compute through PyTorch."""

from typing import Annotated

import typer

from t7.backends import check_device as check_device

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
