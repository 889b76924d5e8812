"""Changes to numba's compiler that reduce compile time without changing semantics."""

import types
from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen, compiler, cpu
from numba.core.typed_passes import NativeLowering
from numba.core.typing.context import BaseContext as TypingContext

from raenv.compiler.guards import GuardedLowering

# numba's passes for closures, `with` and whole-array arithmetic, which cannot occur in a slot.
_UNUSED_PASSES = ("inline_closure_likes", "with_lifting", "nopython_rewrites")


class _Library(codegen.JITCodeLibrary):
    """The code of one of the package's functions. Its callees are linked in only once."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _collect_callees(self, visited: dict[Any, None]) -> dict[Any, None]:
        for library in self._linking_libraries:
            if library not in visited:
                visited[library] = None
                if isinstance(library, _InnerLibrary):
                    library._collect_callees(visited)
        return visited

    def _link_callees(self, module: llvm.ModuleRef) -> llvm.ModuleRef:
        for library in self._collect_callees({}):
            is_inner = isinstance(library, _InnerLibrary)
            callee_module = (
                library.get_unlinked_module() if is_inner else library._get_module_for_linking()
            )
            module.link_in(callee_module, preserve=True)
        return module


class _InnerLibrary(_Library):
    """A function that is inlined elsewhere, and optimised there.

    numba would also optimise it alone and make machine code of it, which doubles compile time.
    """

    def finalize(self) -> None:
        self._finalized = True

    def get_unlinked_module(self) -> llvm.ModuleRef:
        return super()._get_module_for_linking()

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        """Return the module with its callees, for linking into a user's function."""
        return self._link_callees(self.get_unlinked_module().clone())

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        # The caller then writes an environment pointer to the machine code, which does not exist.
        vars(self)["_codegen"] = types.SimpleNamespace(set_env=lambda *_: None)
        return 0


class _OuterLibrary(_Library):
    """A driver. It is optimised once, where numba would do so twice."""

    def finalize(self) -> None:
        self._link_callees(self._final_module)
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        # A slot's loops are short and over records, so these make it slower to run and to compile.
        tuning.loop_vectorization = tuning.slp_vectorization = False
        tuning.loop_unrolling = tuning.loop_interleaving = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)
        self._finalize_final_module()


class UserCompiler(compiler.Compiler):
    """numba's default pipeline, with errors that name their source line."""

    skipped_passes: tuple[str, ...] = ()

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (GuardedLowering if step is NativeLowering else step, description)
            for step, description in pipeline.passes
            if step.name() not in self.skipped_passes
        ]
        pipeline.finalize()
        return [pipeline]


class OuterCompiler(UserCompiler):
    """The pipeline for raenv's drivers."""

    skipped_passes = _UNUSED_PASSES
    library_class: type[_Library] = _OuterLibrary

    def __init__(
        self,
        typing: TypingContext,
        target: cpu.CPUContext,
        library: codegen.CodeLibrary | None,
        *rest: object,
    ) -> None:
        library = self.library_class(target.codegen(), "raenv")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)


class InnerCompiler(OuterCompiler):
    library_class = _InnerLibrary
