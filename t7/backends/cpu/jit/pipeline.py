"""numba's compiler, cut down to what kernels need: it stops at LLVM code that is not optimised.

By itself it would optimise each helper and make machine code of it, and again within each caller.
"""

from typing import Any

from llvmlite import binding
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class Library(JITCodeLibrary):
    """One function's code, which numba never loads."""

    @property
    def codegen(self) -> Any:
        return self  # numba asks it only to `set_env`

    def set_env(self, name: str, environment: Any) -> None:
        pass

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def linked(self) -> binding.ModuleRef:
        """With all that it calls."""
        module, libraries = self._final_module.clone(), [self]
        for library in libraries:
            if isinstance(library, Library):  # numba's own are linked already
                callees = dict.fromkeys(library._linking_libraries)
                libraries += [callee for callee in callees if callee not in libraries]
        for library in libraries[1:]:
            module.link_in(library._get_module_for_linking(), preserve=True)
        return module


class Pipeline(CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        self.state.library = Library(self.state.targetctx.codegen(), self.state.func_id.func_name)
        manager = PassManager("t7")
        for step in _PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]
