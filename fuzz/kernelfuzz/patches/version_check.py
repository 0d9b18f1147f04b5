"""Checks at start-up that Triton, torch and Hypothesis still have the internals that we use.

A renamed internal need not raise where it is used: it can switch a check off, and the run would then look clean.
Whoever uses another internal lists it here.
"""

import contextlib
import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from kernelfuzz.model.errors import CannotCheck, describe
from kernelfuzz.model.versions import HYPOTHESIS, TORCH, TRITON, Library


@dataclass(frozen=True)
class _Internals:
    #: What we wrap, override or call, each with the parameters that it must begin with.
    signatures: Mapping[str, str]
    #: What only has to exist.
    names: tuple[str, ...] = ()
    #: Source files, each with words that must be in it. For what we recognise in a stack by its file or its name, and
    #: for modules that would take seconds to import.
    sources: Mapping[str, str] = field(default_factory=dict)


_INTERNALS = {
    TRITON: _Internals(
        signatures={
            "triton.runtime.jit:JITFunction.run": "self args grid warmup",
            "triton.runtime.jit:JITFunction._do_compile": "self key signature device constexprs options",
            "triton.runtime.jit:JITFunction.parse": "self",
            "triton.runtime.jit:JITCallable.get_capture_scope": "self",
            "triton.runtime.autotuner:Autotuner.run": "self args",
            "triton.runtime.autotuner:Autotuner.prune_configs": "self kwargs",
            "triton.runtime.autotuner:Autotuner._bench": "self args config",
            "triton.runtime.autotuner:Config.all_kwargs": "self",
            "triton.compiler:compile": "src target options",
            "triton.compiler:ASTSource": "fn signature constexprs",
            "triton.compiler:ASTSource.make_ir": "self target options codegen_fns module_map context",
            "triton.compiler.code_generator:CodeGenerator.visit_compound_statement": "self stmts",
            "triton.compiler.code_generator:CodeGenerator.visit_then_else_blocks": "self node",
            "triton.compiler:CompiledKernel.__getitem__": "self grid",
            "triton.compiler:CompiledKernel.launch_metadata": "self grid stream",
            "triton.compiler:CompiledKernel._init_handles": "self",
            "triton.backends.nvidia.compiler:CUDABackend.make_ttir": "mod metadata opt capability",
            "triton.backends.nvidia.compiler:CUDABackend.make_cubin": "self src metadata opt capability",
            "triton.backends.nvidia.driver:CudaLauncher.__call__": "self gridX gridY gridZ stream function",
            "triton.backends.nvidia.compiler:CUDABackend.add_stages": "self stages options language",
        },
        sources={
            "runtime/autotuner.py": "self.do_bench( self.cache[ reset_only",
            "runtime/jit.py": "dynamic_func launch_metadata",
            "runtime/build.py": "",
            "testing.py": "do_bench",
        },
    ),
    TORCH: _Internals(
        signatures={
            "torch.amp.autocast_mode:_cast": "value device_type dtype",
            "torch.jit._builtins:_register_builtin": "fn op",
            "torch.library:get_kernel": "op dispatch_key",
            "torch.utils._pytree:tree_leaves": "tree",
            "torch.utils._pytree:tree_map": "func tree",
            "torch.utils._pytree:tree_map_only": "",
            "torch.utils._python_dispatch:TorchDispatchMode.__torch_dispatch__": "self func types args kwargs",
        },
        names=(
            "torch:Tensor._version",
            "torch:_is_functional_tensor",
            "torch:_C._dispatch_has_kernel_for_dispatch_key",
            "torch:_C._dispatch_get_registrations_for_dispatch_key",
            "torch:_C._functorch.is_functorch_wrapped_tensor",
            "torch:_C.DisableTorchFunctionSubclass",
            "torch:_C._EnableTorchFunction",
            "torch:_C._get_schema",
            "torch:_C._is_torch_function_enabled",
            "torch:_C._len_torch_function_stack",
            "torch._decomp:decomposition_table",
            "torch._subclasses.fake_tensor:FakeTensorMode",
            "torch.cuda:_exchange_device",
            "torch.cuda:_initialized",
            "torch.cuda:_maybe_exchange_device",
            "torch.jit._builtins:_get_builtin_table",
            "torch.overrides:_get_current_function_mode_stack",
            "torch.utils._device:DeviceContext",
            "torch.utils._device:_device_constructors",
            "torch.utils._python_dispatch:TorchDispatchMode._should_skip_dynamo",
            "torch.utils._triton:has_triton",
        ),
        sources={
            "_dynamo/config.py": "recompile_limit accumulated_recompile_limit",
            "_dynamo/convert_frame.py": "",
            "_dynamo/eval_frame.py": "compile_wrapper",
            "_inductor/async_compile.py": "",
            "_inductor/codecache.py": "",
            "_inductor/compile_fx.py": "",
            "_inductor/runtime/triton_heuristics.py": "CachingAutotuner",
            "_library/custom_ops.py": "_init_fn",
            "utils/cpp_extension.py": "",
        },
    ),
    # The attributes of its strategies and the keys of its constraints show only in a draw: see `check_drawing`.
    HYPOTHESIS: _Internals(
        signatures={
            "hypothesis.control:BuildContext": "data",
            "hypothesis.internal.conjecture.choice:choice_from_index": "index choice_type constraints",
            "hypothesis.internal.conjecture.choice:choice_permitted": "choice constraints",
            "hypothesis.internal.conjecture.data:ConjectureData.draw": "self strategy",
            "hypothesis.internal.conjecture.data:ConjectureData.draw_integer": "self min_value max_value",
            "hypothesis.internal.conjecture.data:ConjectureData.mark_invalid": "self",
            "hypothesis.internal.conjecture.providers:is_local_module_file": "path",
        }
    ),
}


def check_libraries() -> tuple[str, ...]:
    """Raises CannotCheck for one that is missing or does not fit. Returns a warning for each that is untested."""
    for library, internals in _INTERNALS.items():
        if find_spec(library.module) is None:
            raise CannotCheck(f"{library.name} is not installed. {library.advice}")
        _check_internals(library, internals)
    with using("drawing a case", HYPOTHESIS):
        from kernelfuzz.strategies.hypothesis.provider import check_drawing

        check_drawing()
    return tuple(
        f"{library.installed} is untested, so trust it only as far as `fuzz doctor` passes. {library.advice}"
        for library in _INTERNALS
        if not library.is_tested
    )


def _check_internals(library: Library, internals: _Internals) -> None:
    folder = Path(inspect.getfile(import_module(library.module))).parent
    for name, expected in internals.signatures.items():
        with using(name.replace(":", "."), library):
            found = list(inspect.signature(pkgutil.resolve_name(name)).parameters)
            if found[: len(expected.split())] != expected.split():
                raise TypeError(f"it takes ({', '.join(found)})")
    for name in internals.names:
        with using(name.replace(":", "."), library):
            pkgutil.resolve_name(name)
    for file, words in internals.sources.items():
        with using(f"{library.module}/{file}", library):
            source = (folder / file).read_text(encoding="utf-8")
            if missing := [word for word in words.split() if word not in source]:
                raise LookupError(f"it has no {missing[0]}")


@contextlib.contextmanager
def using(what: str, *libraries: Library) -> Iterator[None]:
    """For code that runs nothing of the user's, where an error means that one of the libraries has changed."""
    try:
        yield
    except Exception as error:
        installed = " and ".join(library.installed for library in libraries)
        advice = "\n".join(library.advice for library in libraries)
        raise CannotCheck(f"kernelfuzz does not work with {installed}: {what}: {describe(error)}\n{advice}") from None
