"""numba's compiler, less the work that these kernels do not need, so that the first command ends sooner.

numba optimises each function three times and makes machine code of it, and then again in every kernel that calls it.
Here a kernel is optimised once, with its helpers in it. Loops are vectorised but not unrolled, as rows are short.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_WRAPPER = "_ZN7cpython"  # begins the name of the function that takes a kernel's arguments from Python


class _Library(JITCodeLibrary):
    def _pass_builder(self) -> Any:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.slp_vectorization = True, False
        options.loop_unrolling = options.loop_interleaving = False
        return llvm.create_pass_builder(self.codegen._tm, options)

    def _optimize_functions(self, module: Any) -> None:
        """Only so far that reference counts cancel, since those would keep loops from being vectorised."""
        module.data_layout = self._final_module.data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._pass_builder())


class _Kernel(_Library):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith(_WRAPPER):
                function.attributes.update(["noinline", "optnone"])
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        builder = self._pass_builder()
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _Helper(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Callers link to a copy of the module, so this one needs no machine code."""
        self._finalized = True
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class Pipeline(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        kind = _Helper if self.state.flags.no_cpython_wrapper else _Kernel
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
