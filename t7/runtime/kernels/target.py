"""The form that the kernels take on this CPU. T7_KERNELS names another, which any CPU can run."""

import os
import platform
from typing import NamedTuple

from llvmlite import binding
from numba import config

from t7.errors import T7Error


class Form(NamedTuple):
    lanes: int  # floats in a register
    vectors: int  # registers across the microkernel's tile


# Six rows of accumulators, the weights and one input must fit the registers: one more costs 38%.
FORMS = {"avx512": Form(16, 4), "avx2": Form(8, 2), "neon": Form(4, 4), "sse": Form(4, 2)}
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def _native_form() -> str:
    if not IS_X86:
        return "neon"
    features = config.CPU_FEATURES  # set when numba is told to target another CPU
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    return (
        "avx512" if "+avx512f" in enabled else "avx2" if {"+avx", "+avx2"} & {*enabled} else "sse"
    )


FORM = os.environ.get("T7_KERNELS") or _native_form()
if FORM not in FORMS:
    raise T7Error(f"T7_KERNELS must be one of {', '.join(FORMS)}, not {FORM!r}")

FLOAT = 4  # bytes
CACHE_LINE = 64
LANES = FORMS[FORM].lanes
WIDE = LANES * FORMS[FORM].vectors  # output channels in a full panel of weights
