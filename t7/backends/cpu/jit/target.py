"""The CPU that the kernels are compiled for, and the form that they take on it.

T7_KERNELS names another form, which any CPU can run. numba's settings for the CPU apply too.
"""

import os
import platform
from typing import NamedTuple

from llvmlite import binding

from t7.errors import T7Error


class Form(NamedTuple):
    lanes: int  # floats in a register
    vectors: int  # registers across the microkernel's tile
    without: str = ""  # the features that an x86 CPU with this form lacks


# Six rows of accumulators, the weights and one input must fit the registers: one more costs 38%.
FORMS = {
    "avx512": Form(16, 4),
    "avx2": Form(8, 2, ",-avx512f"),
    "neon": Form(4, 4),
    "sse": Form(4, 2, ",-avx"),
}
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
CPU = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
_FEATURES = os.environ.get("NUMBA_CPU_FEATURES", binding.get_host_cpu_features().flatten())


def _native_form() -> str:
    enabled = set(_FEATURES.split(","))
    if not IS_X86:
        return "neon"
    if "+avx512f" in enabled:
        return "avx512"
    return "avx2" if enabled & {"+avx", "+avx2"} else "sse"


FORM = os.environ.get("T7_KERNELS") or _native_form()
if FORM not in FORMS:
    raise T7Error(f"T7_KERNELS must be one of {', '.join(FORMS)}, not {FORM!r}")
FEATURES = (_FEATURES + FORMS[FORM].without * IS_X86).strip(",")
# The instruction, vdpbf16ps, is known to double the rate of products only on AMD's cores.
MULTIPLIES_BFLOAT16 = FORM == "avx512" and "+avx512bf16" in FEATURES and CPU.startswith("znver")

FLOAT = 4  # bytes
CACHE_LINE = 64
LANES = FORMS[FORM].lanes
SQUARE = min(LANES, 8)  # the side of the blocks that are transposed in registers
WIDE = LANES * FORMS[FORM].vectors  # output channels in a full panel of weights
