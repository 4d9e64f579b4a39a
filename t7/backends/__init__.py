"""What computes a model's ops: the CPU's own kernels, or PyTorch on one of its devices."""

from t7.backends.engine import Engine, Precision
from t7.errors import T7Error
from t7.extras import require_extra
from t7.runtime.module import Module


def prepare(
    model: Module,
    device: str | None = None,
    *,
    tf32: bool = False,
    compiled: bool | None = None,
    precision: Precision = "float32",
) -> Engine:
    """An engine on t7's own kernels or, given cpu, cuda, cuda:N or mps, on that device of PyTorch.

    `tf32` trades digits for speed on CUDA. By default the kernels' engine compiles the model for
    inference once that pays. A `compiled` one always does, and has no gradients. So does one of
    another `precision`.
    """
    check_device(device, tf32)
    if device is not None and precision != "float32":
        raise T7Error(f"--precision {precision} is for t7's own kernels, not for --device")
    if device is not None:
        from t7.backends.torch.engine import TorchEngine, find_device

        return TorchEngine(model, find_device(device), tf32)
    if compiled or precision != "float32":
        from t7.backends.cpu.plan.compiled import compile

        return compile(model, precision=precision)
    from t7.backends.cpu.engine import CpuEngine

    return CpuEngine(model, may_compile=compiled is None)


def check_device(device: str | None, tf32: bool) -> None:
    """Refuse what this machine cannot do, before any long work."""
    if tf32 and not (device or "").startswith("cuda"):
        raise T7Error("--tf32 applies only to --device cuda")
    if device is not None:
        require_extra("torch", f"--device {device}")
        from t7.backends.torch.engine import find_device

        find_device(device)
