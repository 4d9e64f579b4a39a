"""bfloat16 against float64 on the same rounded numbers. A CPU without it emulates its products."""

import pickle
import re

import numpy as np
import pytest

import t7
from t7 import nn
from t7.backends.cpu.jit import target
from t7.backends.cpu.kernels import bfloat16
from t7.backends.cpu.kernels.bfloat16 import rounded
from t7.runtime.passes import infer
from tests.runtime.test_compiling import ASSEMBLY, python


@pytest.fixture
def everywhere(monkeypatch):
    from t7.backends.cpu.jit import emitters  # noqa: F401  (it must see this CPU as it is)

    monkeypatch.setattr(target, "MULTIPLIES_BFLOAT16", True)
    for name in ("_FEWEST_INPUTS", "_FEWEST_OUTPUTS", "_FEWEST_USES", "_MOST_CACHED"):
        monkeypatch.setattr(bfloat16, name, 0)


def assert_exact_on_rounded_numbers(layer, x, seen):
    """`seen` is the input as the kernel multiplies it."""
    compiled = t7.compile(layer, winograd=False, precision="bfloat16")
    assert "bfloat16" in str(compiled.plan(x))
    twin = layer.clone()
    twin.weight[...] = rounded(twin.weight)
    expected = infer(twin.double(), seen)
    largest = abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(compiled(x), expected, rtol=0, atol=1e-5 * largest)


@pytest.mark.parametrize("seed", range(40))
def test_convolution(seed, everywhere, guarded):
    rng = np.random.default_rng(seed)
    inputs, outputs, batch = (int(rng.choice([1, 2, rng.integers(1, n)])) for n in (70, 70, 4))
    window = [int(n) for n in (*rng.integers(1, 5, 2), *rng.integers(1, 3, 2))]
    kind = nn.SpatialConvolution if seed % 4 else nn.SpatialFullConvolution
    padding = [size // 2 if seed % 4 else 0 for size in window[:2]]
    x = rng.standard_normal((batch, inputs, *rng.integers(1, 12, 2)), np.float32)
    x.flat[0] = (1, np.nan, np.inf)[seed % 3]
    t7.manual_seed(seed)
    assert_exact_on_rounded_numbers(kind(inputs, outputs, *window, *padding), x, rounded(x))


@pytest.mark.parametrize("seed", range(20))
def test_linear(seed, everywhere, guarded):
    rng = np.random.default_rng(seed)
    inputs, outputs, batch = (int(rng.choice([1, rng.integers(1, n)])) for n in (200, 70, 5))
    x = rng.standard_normal((batch, inputs), np.float32)
    assert_exact_on_rounded_numbers(nn.Linear(inputs, outputs), x, x)


@pytest.mark.parametrize("seed", range(10))
def test_volumes_and_batches(seed, everywhere, guarded):
    rng = np.random.default_rng(seed)
    inputs, outputs, *sizes = (int(rng.choice([1, rng.integers(2, n)])) for n in (40, 70, 6, 6, 6))
    x = rng.standard_normal((2, inputs, *sizes), np.float32)
    layer = nn.VolumetricConvolution(inputs, outputs, 3, 2, 3, 2, 1, 1, 1, 1, 1)
    assert_exact_on_rounded_numbers(layer, x, rounded(x))
    x = rng.standard_normal((5 + seed, inputs), np.float32)
    assert_exact_on_rounded_numbers(nn.Linear(inputs, outputs), x, rounded(x))


def test_rounding_takes_the_nearest_and_then_the_even():
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -np.inf, np.nan])
    np.testing.assert_array_equal(rounded(x), [1, 1 + 2**-6, 1 + 2**-7, -np.inf, np.nan])


def test_it_is_only_used_when_asked_for_and_survives_pickling():
    layer, x = nn.Linear(1000, 300), np.ones((1, 1000), np.float32)
    assert "bfloat16" not in str(t7.compile(layer).plan(x))
    narrow = pickle.loads(pickle.dumps(t7.compile(layer, precision="bfloat16")))
    assert "bfloat16" in str(narrow.plan(x))
    with pytest.raises(t7.T7Error, match="float32 or bfloat16"):
        t7.compile(layer, precision="float16")


@pytest.mark.skipif(not target.IS_X86, reason="numba compiles only for this architecture")
def test_the_inner_loop_is_the_cpus_own_instruction_and_stays_in_registers():
    """Read off the assembly, since few machines that run the tests have it."""
    code = ASSEMBLY.replace("import microkernel", "import bfloat16_microkernel as microkernel")
    cpu = {"NUMBA_CPU_NAME": "znver4", "NUMBA_CPU_FEATURES": "+avx512f,+avx512bf16"}
    assembly = python(code, "x86_64-linux-gnu", "znver4", T7_KERNELS="avx512", **cpu).stdout
    blocks = re.split(r"^\.LBB\w+:", assembly, flags=re.M)
    loops = [block for block in blocks if block.count("vdpbf16ps") >= 24]
    assert loops and not re.search(r"zmm.*\(%rsp|\(%rsp.*zmm", "".join(loops))
