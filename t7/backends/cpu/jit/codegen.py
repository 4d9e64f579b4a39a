"""From a kernel's Python to machine code. Only a first run imports this, and with it numba."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
from llvmlite import binding
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from t7.backends.cpu.jit import emitters  # noqa: F401  (it defines the intrinsics)
from t7.backends.cpu.jit.pipeline import Pipeline

_OPTIONS = {"error_model": "numpy", "_nrt": False, "pipeline_class": Pipeline}
_register = cache(register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS))


@contextmanager
def _default_settings() -> Iterator[None]:
    """The user's settings are for their own functions. Ours are cached, and so outlive them."""
    with global_compiler_lock:
        config.reload_config()  # now, or the compiler would do it inside
        users = {name: value for name, value in vars(config).items() if name.isupper()}
        kept = "CPU_NAME", "CPU_FEATURES"
        environment = {f"NUMBA_{name}": users[name] for name in kept}
        environment["NUMBA_NUM_THREADS"] = users["NUMBA_NUM_THREADS"]  # it refuses a change
        try:
            config._env_reloader.process_environ(environment)
            yield
        finally:
            vars(config).update(users)


@_default_settings()
def translate(
    function: Callable[..., None], arity: int, name: str, helpers: Iterable[Any]
) -> binding.ModuleRef:
    """An LLVM module that exports only `name`, and needs neither numba nor Python to run."""
    for helper in helpers:
        _register(helper)
    compiled = numba.cfunc(numba.void(*[numba.int64] * arity), **_OPTIONS)(function)
    # numba keeps its wrapper apart, whose copying of many arguments would stall each call.
    text = str(compiled._library.linked()).replace(" noinline", " alwaysinline")
    module = binding.parse_assembly(text)
    module.get_function(compiled.native_name).name = name
    # numba's wrapper would report an exception through its own library, but kernels raise none.
    needed = [f.name for f in module.functions if f.is_declaration and f.name.startswith("numba")]
    stubs = "".join(f"define void @{symbol}() noreturn {{ unreachable }}\n" for symbol in needed)
    module.link_in(binding.parse_assembly(stubs))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != name:
            symbol.linkage = "internal"
    return module


def optimised(module: binding.ModuleRef, machine: binding.TargetMachine) -> binding.ModuleRef:
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    builder = binding.create_pass_builder(machine, binding.PipelineTuningOptions(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return module


def object_code(module: binding.ModuleRef, machine: binding.TargetMachine) -> bytes:
    return machine.emit_object(optimised(module, machine))
