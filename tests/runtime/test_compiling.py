"""The kernels' machine code: its cache, and its form on other CPUs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import t7
from t7.backends.cpu.jit import object_cache

ROOT = Path(t7.__file__).parent.parent
# The smallest family, so that compiling it anew is quick.
MASK = """
from t7.backends.cpu.kernels import grid_sampling
assert grid_sampling._sample.address
"""
CODE = """
import hashlib
from t7.backends.cpu.jit import codegen, object_cache
from t7.backends.cpu.kernels import grid_sampling
code = codegen.object_code(grid_sampling._sample.translated(), object_cache._machine())
print(hashlib.sha256(code).hexdigest(), int(codegen.config.OPT), codegen.config.DISABLE_JIT)
"""
ASSEMBLY = """
import sys
from llvmlite import binding
from t7.backends.cpu.jit.codegen import optimised
from t7.backends.cpu.kernels.gemm.microkernel import microkernel
binding.initialize_all_targets(), binding.initialize_all_asmprinters()
module, (triple, cpu) = microkernel.translated(), sys.argv[1:]
machine = binding.Target.from_triple(triple).create_target_machine(cpu, opt=3)
print(machine.emit_assembly(optimised(module, machine)))
"""


def python(code, *arguments, **settings):
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_a_later_start_compiles_nothing_and_needs_no_numba():
    model, x = t7.load_model(ROOT / "models/digits.t7"), np.ones((8, 1, 28, 28), np.float32)
    model.backward(x, model.forward(x))
    t7.compile(model)(x)
    done = python("""
import sys, numpy, t7
model, x = t7.load_model("models/digits.t7"), numpy.ones((8, 1, 28, 28))
model.backward(x, model.forward(x))
print(t7.compile(model)(x).argmax(), "numba" in sys.modules)
""")
    assert (done.stdout, done.stderr) == (f"{model.output.argmax()} False\n", "")


def test_a_damaged_cache_is_compiled_again_with_a_notice(tmp_path):
    python(MASK)
    copied = shutil.copytree(
        object_cache.cache_folder(), tmp_path / object_cache.cache_folder().name
    )
    (copied / "grid_sampling._sample").write_bytes(
        (copied / "grid_sampling._sample").read_bytes()[:-9]
    )
    assert "compiling" in python(MASK, NUMBA_CACHE_DIR=str(tmp_path)).stderr
    assert not python(MASK, NUMBA_CACHE_DIR=str(tmp_path)).stderr


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert "NUMBA_CACHE_DIR" in python(MASK, NUMBA_CACHE_DIR=str(tmp_path / "file")).stderr


def test_the_users_numba_settings_stay_theirs_and_change_no_code():
    digest = python(CODE).stdout.split()[0]
    settings = {"OPT": "0", "DISABLE_JIT": "1", "DEBUGINFO": "1", "NUM_THREADS": "1"}
    done = python(CODE, **{f"NUMBA_{name}": value for name, value in settings.items()})
    assert done.stdout.split() == [digest, "0", "1"]


@pytest.mark.parametrize(
    ("form", "triple", "cpu", "product", "count"),
    [
        ("avx512", "x86_64-linux-gnu", "skylake-avx512", r"vfmadd\w+ps.*zmm", 24),
        ("avx2", "x86_64-linux-gnu", "haswell", r"vfmadd\w+ps.*ymm", 12),
        ("neon", "aarch64-linux-gnu", "neoverse-n1", r"fmla\s+v\d+\.4s", 24),
    ],
)
def test_the_inner_loop_stays_in_registers(form, triple, cpu, product, count):
    blocks = re.split(
        r"^\.LBB\w+:", python(ASSEMBLY, triple, cpu, T7_KERNELS=form).stdout, flags=re.M
    )
    loops = [block for block in blocks if len(re.findall(product, block)) >= count]
    assert loops and not re.search(r"[yz]mm.*\(%rsp|\(%rsp.*[yz]mm|\sq\d+.*\[sp", "".join(loops))


def test_warm_leaves_nothing_to_compile():
    done = python("from t7.cli import main; main()", "warm")
    assert str(object_cache.cache_folder()) in done.stdout
    stored = {path.name for path in object_cache.cache_folder().iterdir()}
    assert {kernel.name for family in object_cache.families.values() for kernel in family} <= stored
