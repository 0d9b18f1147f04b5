"""Runs Triton's real front end on a kernel, which needs no GPU and takes some 20 ms."""

import hashlib
import pathlib
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars, ir
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import make_backend

from kernelfuzz.backends.cpu import statement_coverage
from kernelfuzz.backends.cpu.interpreter.program import Program
from kernelfuzz.backends.cpu.statement_coverage import StatementMap, recording_statements
from kernelfuzz.model.errors import Unmodelled, describe
from kernelfuzz.model.result.build import Build
from kernelfuzz.model.result.coverage import Coverage, CoveragePoint, PointKind
from kernelfuzz.model.target import Target
from kernelfuzz.patches.triton.cache_keys import text_of
from kernelfuzz.sanitizer.allowed_memory import Path, parameters
from kernelfuzz.util.disk_cache import DiskCache
from kernelfuzz.util.stack_frames import access_at, shown

#: With this capability the IR keeps its tensor descriptors, and so its parameters, whatever the target.
_KEEPS_DESCRIPTORS = 90
#: No front end reads these, so a kernel is lowered once for all their values.
_BACK_END_OPTIONS = ("num_stages", "maxnreg")


def triton_target(target: Target) -> Any:
    if target.is_nvidia:
        return GPUTarget("cuda", int(target.name[3:]), target.warp_size)
    return GPUTarget("hip", target.name, target.warp_size)


@cache
def backend_and_context(target: Target) -> tuple[Any, Any]:
    backend, context = make_backend(triton_target(target)), ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    return backend, context


@dataclass(frozen=True)
class _FrontEndOutput:
    name: str
    #: The IR as Triton prints it, and in MLIR's generic form.
    text: str
    generic_text: str
    statement_map: StatementMap


#: This many take about a gigabyte.
FRONT_END_OUTPUTS = DiskCache("front-end", _FrontEndOutput, 20_000)


@cache
def _toolchain() -> str:
    """What the front end's output depends on beside the kernel, our own code included."""
    ours = b"".join(pathlib.Path(file).read_bytes() for file in (__file__, statement_coverage.__file__))
    return f"{triton.__version__} {triton.__file__} {hashlib.sha256(ours).hexdigest()}"


@dataclass(frozen=True)
class Lowered:
    """The front end's output for a kernel: its IR as text and as a runnable program, and its statements."""

    text: str
    name: str
    program: Program
    statement_map: StatementMap
    _coverage_by_hits: dict[object, Coverage] = field(default_factory=dict)

    def covered(self) -> Coverage:
        """The coverage of the latest launch."""
        program, hits = self.program, frozenset(self.program.launch.hits)
        if hits not in self._coverage_by_hits:
            seen = {entry for entry in hits if isinstance(entry, CoveragePoint)}
            seen |= {
                CoveragePoint(*place, PointKind.RUNS)
                for entry in hits
                if isinstance(entry, frozenset)
                for place in entry
            }
            hit = self.statement_map.hit(program.lines, seen) | (seen & program.points)
            points = self.statement_map.points | program.points
            self._coverage_by_hits[hits] = Coverage(frozenset(map(_as_shown, points)), frozenset(map(_as_shown, hit)))
        return self._coverage_by_hits[hits]


@cache
def _as_shown(point: CoveragePoint) -> CoveragePoint:
    """Moves a point to the line where its statement begins, since Triton may name any line of a load."""
    site = access_at(point[:2])[0] if point.kind is PointKind.MASKS else shown(point[:2])
    file, _, line = site.rpartition(":")
    return CoveragePoint(file, int(line), point.kind)


def positions(signature: dict[str, Any]) -> dict[Path, int]:
    """Where each argument stands among the IR's parameters."""
    numbers, number = {}, 0
    for path, kind in parameters(signature.values()):
        numbers[path] = number
        # A descriptor is followed by its shape and its strides.
        number += 1 + 2 * (kind.count(",") + 1) if kind.startswith("tensordesc") else 1
    return numbers


class FrontEnd:
    """Lowers kernels to IR for one target. Variants, processes and runs share the result."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._lowered: dict[str, Lowered] = {}

    def lower(self, source: Any, options: dict[str, Any]) -> tuple[Lowered, Build]:
        """Raises what `triton.compile` would for this stage."""
        if source.ext != "ttir":
            raise Unmodelled("the CPU does not model Gluon kernels")
        if "sanitize_overflow" not in options:  # A JITFunction passes all options, and other callers a few.
            options = vars(backend_and_context(self._target)[0].parse_options(options))
        # These checks are dead code without `debug`, and a third of the work.
        options = options | {"sanitize_overflow": options["sanitize_overflow"] and bool(options["debug"])}
        # Alignment changes the binary but not the IR, so it is left for the back end to put in.
        bare = type(source)(source.fn, source.signature, source.constants)
        read = {name: value for name, value in options.items() if name not in _BACK_END_OPTIONS}
        key = f"{bare.hash()} {source.signature} {sorted(source.constants)} {read}"
        if key not in self._lowered:
            whole = f"{_toolchain()} {self._target.name} {get_cache_invalidating_env_vars()} {key}"
            whole += text_of([value for value in source.constants.values() if not hasattr(value, "cache_key")])
            name = hashlib.sha256(whole.encode(errors="surrogateescape")).hexdigest()[:32]
            if (output := FRONT_END_OUTPUTS.get(name)) is None:
                FRONT_END_OUTPUTS.put(name, output := self._run(bare, options))
            self._lowered[key] = self._read(output, fuses=options["enable_fp_fusion"])
        return self._lowered[key], self._build(self._lowered[key], source, options)

    def _run(self, source: Any, options: dict[str, Any]) -> _FrontEndOutput:
        backend, context = backend_and_context(self._target)
        parsed = backend.parse_options(options)
        helpers = backend.get_codegen_implementation(parsed), backend.get_module_map()
        with recording_statements() as statement_map:
            module = source.make_ir(backend.target, parsed, *helpers, context)
        CUDABackend.make_ttir(module, {}, parsed, _KEEPS_DESCRIPTORS)
        text, name = module.str(), module.get_entry_func_name()
        # The parser reads MLIR's generic form. MLIR prints that for a module that does not verify, and an attribute
        # without a dialect makes it so.
        module.set_attr("generic", ir.builder(context).get_unit_attr())
        return _FrontEndOutput(name, text, module.str(), statement_map)

    def _read(self, output: _FrontEndOutput, *, fuses: bool) -> Lowered:
        try:
            program = Program(output.generic_text, fuses=fuses, has_tma=self._target.has_tma)
        except Exception as error:
            cause = f"kernelfuzz cannot read the IR of {output.name} ({describe(error)})"
            raise Unmodelled(f"{cause}; please report it") from None
        return Lowered(output.text, output.name, program, output.statement_map)

    def _build(self, lowered: Lowered, source: Any, options: dict[str, Any]) -> Build:
        numbers = positions(source.signature)
        promises = [(numbers[path], name, value) for path in numbers for name, value in source.attrs.get(path, ())]
        environment = triton.__version__, triton.__file__, self._target.name, get_cache_invalidating_env_vars()
        key = hashlib.sha256(repr((environment, lowered.text, promises, options)).encode()).hexdigest()[:32]
        pointers = [kind for _, kind in parameters(source.signature.values()) if kind.startswith("*")]
        classes = (*source.signature.items(), *source.constants.items(), *source.attrs.items(), *options.items())
        # Shared memory depends on all of these at once, and on neither alignment nor a size of 1.
        family = [source.constants.get((p.num,)) for p in source.fn.params if p.is_constexpr], options, pointers
        traits = tuple(f"{lowered.name} {trait}" for trait in (*classes, family))
        has_hints = lowered.program.has_hints
        return Build(key, self._target.name, lowered.text, lowered.name, tuple(promises), options, traits, has_hints)
