"""`t7 warm`."""

from t7.text import printable


def warm() -> None:
    """Compile every kernel for this CPU now, so that no later run waits."""
    from t7.backends.cpu.warming import compile_all

    print(f"the kernels are ready in {printable(str(compile_all()))}")
