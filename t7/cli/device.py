"""The options of the commands that choose what computes."""

from typing import Annotated

import typer

from t7.backends import check_device as check_device
from t7.backends import engine

Device = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="cpu|cuda|mps",
        help="Compute through PyTorch on this device, in place of t7's own kernels.",
    ),
]
Precision = Annotated[
    engine.Precision,
    typer.Option(help="bfloat16 is faster on some CPUs and layers, and right to about 1e-2."),
]
Tf32 = Annotated[
    bool, typer.Option("--tf32", help="With --device cuda: faster, and right to about 1e-3.")
]
