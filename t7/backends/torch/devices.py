"""Running a t7 model on one of PyTorch's devices, with numpy arrays in and out.

    runner = devices.on_device(model, "cuda")
    runner(x)                        # inference, like t7.compile(model)(x)
    runner.forward(x)                # updates the model's running statistics
    runner.backward(x, gradOutput)   # adds to the model's gradients

The model stays the one home of its weights and modes. t7.cli.device has the commands' options.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from t7.extras import require_extra
from t7.runtime.module import Module

if TYPE_CHECKING:
    from t7.backends.torch.runner import Runner


def check_device(device: str) -> None:
    """Refuse a device that this machine lacks, before any long work."""
    require_extra("torch", f"--device {device}")
    from t7.backends.torch.runner import find_device

    find_device(device)


def on_device(model: Module, device: str, *, tf32: bool = False) -> Runner:
    """`device` is cpu, cuda, cuda:N or mps. `tf32` trades digits for speed on CUDA."""
    check_device(device)
    from t7.backends.torch.runner import Runner, find_device

    return Runner(model, find_device(device), tf32)
