"""`kf.op`: a kernel, its reference and its input strategies."""

import inspect
import math
import sys
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Never

from hypothesis import strategies as st

from kernelfuzz.checks.tolerance.precision import UNITS
from kernelfuzz.declaration.code_constants import constants_of, names_in, thresholds_of
from kernelfuzz.model.case.case import UPSTREAM, leaves
from kernelfuzz.model.case.dtypes import dtype_name
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import DeclarationError, choose_from
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.layouts import parse_layouts
from kernelfuzz.strategies.scope import kind_named
from kernelfuzz.strategies.shapes import is_shape
from kernelfuzz.strategies.sizes import DEFAULT_SIZES, Sizes
from kernelfuzz.strategies.tensors import Layouts, parse_dtypes
from kernelfuzz.strategies.upstream import upstream_layouts as usable_layouts
from kernelfuzz.strategies.values import DEFAULT_FLOAT_BOUND
from kernelfuzz.util.stack_frames import outward, place_of, user_site

Strategies = Mapping[str, Any] | st.SearchStrategy[Any]
Function = Callable[..., Any]
_STRATEGY_MAKERS = ("kernelfuzz.strategies.", "hypothesis.")
#: A larger power of two in an op's code is taken for a limit or a bit mask.
_MAX_BLOCK = 1 << 16


@dataclass(frozen=True, eq=False)
class Op:
    """What `kf.op` makes of a function. Calling it calls that function."""

    function: Function
    name: str
    inputs: Strategies
    tuning: Strategies
    reference: Function | None
    torch_reference: Function | None
    check: Function | None
    sizes: Mapping[str, Sizes]
    dtypes: tuple[str, ...]
    exact: bool
    atol: float | None
    rtol: float | None
    #: All that it may write to, and those among them whose contents mean nothing afterwards.
    mutates: frozenset[str]
    scratch: frozenset[str]
    #: By argument, the one that it is in some cases.
    may_alias: Mapping[str, str]
    cuda_graph: bool
    refuses: tuple[type[BaseException], ...]
    skip: frozenset[Kind]
    precision: str | None
    #: One for each result, or one for all. None stands for the reference's.
    result_dtypes: tuple[str | None, ...] | str | None
    upstream_layouts: tuple[str, ...]
    recorded: tuple[Mapping[str, Any], ...]
    #: The user's line that declares the op, and the name of the module that was being imported then.
    site: str | None
    module: str
    #: Whether its arguments are those of a sequence of steps, so that a case has only some of `mutates`.
    has_steps: bool = False
    #: For an op of `kf.aten_ops`: the overloads that it checks, and why the library's others have no op.
    overrides: tuple[str, ...] = ()
    unreached: Mapping[str, str] = field(default_factory=dict)

    @property
    def has_reference(self) -> bool:
        return self.reference is not None or self.torch_reference is not None

    @cached_property
    def checks_gradients(self) -> bool:
        """Whether `check` takes `upstream` and `gradients`."""
        return self.check is not None and "gradients" in inspect.signature(self.check).parameters

    @cached_property
    def may_reject(self) -> bool:
        """Whether its reference's code can say that an input is invalid or has no answer."""
        return bool({"Invalid", "Unspecified"} & names_in(self.reference or self.torch_reference))

    @property
    def where(self) -> str:
        """The declaration's site in parentheses, to append to the first clause of an error message."""
        return f" (declared at {self.site})" if self.site else ""

    @cached_property
    def constants(self) -> tuple[int, ...]:
        return constants_of(self.function)

    @cached_property
    def blocks(self) -> tuple[int, ...]:
        """The constants that may be a block's size."""
        return tuple(number for number in self.constants if number.bit_count() == 1 and number <= _MAX_BLOCK)

    def range_of(self, name: str) -> Sizes:
        """The sizes that a name, or each axis of a `*name`, may have. Without a range, past two of any block."""
        default = Sizes(DEFAULT_SIZES.low, max(DEFAULT_SIZES.high, 2 * max(self.blocks, default=0) + 1))
        return self.sizes.get(name.removeprefix("*"), default)

    @cached_property
    def thresholds(self) -> tuple[float, ...]:
        """Those that inputs are drawn beyond. Past a fill of its own, such as -1e9, the reference is no measure."""
        fills = [
            -number for number in thresholds_of(self.reference or self.torch_reference) if number < -DEFAULT_FLOAT_BOUND
        ]
        return tuple(number for number in thresholds_of(self.function) if all(2 * abs(number) < fill for fill in fills))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def op(
    *misplaced: Never,
    inputs: Strategies | None = None,
    tuning: Strategies | None = None,
    reference: Function | None = None,
    torch_reference: Function | None = None,
    check: Function | None = None,
    sizes: Mapping[str, tuple[int, int] | list[int] | int] | None = None,
    dtypes: object = ("float32",),
    exact: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    mutates: str | Iterable[str] = (),
    scratch: str | Iterable[str] = (),
    may_alias: Mapping[str, str] | None = None,
    cuda_graph: bool = False,
    refuses: type[BaseException] | tuple[type[BaseException], ...] = (),
    skip: str | Iterable[str] = (),
    precision: object = None,
    result_dtypes: object = None,
    upstream_layouts: Layouts = None,
    recorded: Iterable[Mapping[str, Any]] = (),
    name: str | None = None,
) -> Callable[[Function], Op]:
    """Declares a callable as an op. It gets torch tensors on the device, by keyword.

    Args:
        inputs: Name to a strategy or a constant; or one strategy that yields such a dict.
        tuning: Like `inputs`, but for the kernel alone: whatever must not change the result.
        reference: Takes contiguous NumPy copies, by the same keywords.
        torch_reference: Takes torch tensors instead, and gives gradients.
        check: In place of a reference, asserts what must hold. It takes the result, then the inputs by keyword, all as
            torch tensors on the host. With none of the three, the op is compared with itself on contiguous copies.
        sizes: Size name to an inclusive `(low, high)` or a list of values. The default is from 1 to 64,
            or to just past twice the largest block size in the op's code.
        dtypes: One is drawn per case, for every tensor that names none.
        exact: Results must equal the reference's, dtype included. Otherwise it gets floats as float64.
        atol: With `rtol`, replaces the allowed error.
        rtol: With `atol`, replaces the allowed error.
        mutates: Arguments that the op may write to; "upstream" stands for the upstream gradients.
        scratch: Arguments that it may overwrite with anything. Without a reference, those in `mutates` are compared.
        may_alias: Argument name to the input that it is in some cases, such as `{"out": "x"}`.
        cuda_graph: On a GPU, it is also captured in a CUDA graph, which is replayed with new values.
        refuses: Exceptions by which the op declines a valid input before any launch, or `kf.OwnAssertion`.
        skip: Kinds of finding to leave out.
        precision: A format coarser than its tensors' that the op works in by design, such as "tf32" or "bfloat16".
        result_dtypes: The results' dtype where it is not the reference's, or a list with a dtype or None for each.
        upstream_layouts: The layouts of upstream gradients. The default is all.
        recorded: Calls that are known to be valid, as `fuzz record` writes them. A finding names what differs.
        name: The default is the function's name.
    """
    if misplaced or inputs is None:
        raise DeclarationError('kf.op takes keywords, and needs inputs: @kf.op(inputs={"x": kf.tensors("N")}, ...).')
    tuning = {} if tuning is None else tuning
    check_strategies(inputs=inputs, tuning=tuning)
    _check_references(reference=reference, torch_reference=torch_reference, check=check)
    if check is not None and (exact or any(each is not None for each in (atol, rtol, precision, result_dtypes))):
        raise DeclarationError(
            "check= decides what is right, so a tolerance or a dtype beside it does nothing. Drop it."
        )
    _check_tolerances(exact, atol=atol, rtol=rtol)
    if not isinstance(sizes, Mapping | None):
        raise DeclarationError(f'sizes={sizes!r} is not a dict. Write it as {{"D": (1, 1024)}}.')
    if name is not None and not (isinstance(name, str) and name):
        raise DeclarationError(f"name={name!r} is not a name. Give a string that is not empty.")
    ranges = {key: Sizes.parse(key, given) for key, given in (sizes or {}).items()}
    names, kinds = parse_dtypes(dtypes), frozenset(map(kind_named, several("skip", skip)))
    spoilt, declined = frozenset(several("scratch", scratch)), _exception_types(refuses)
    written = spoilt.union(several("mutates", mutates))
    aliases = _aliases(may_alias)
    if isinstance(inputs, Mapping):
        check_inputs(inputs, scratch=spoilt - {UPSTREAM})
        check_inputs(inputs, mutates=written - {UPSTREAM}, may_alias=[*aliases, *aliases.values()])
        check_no_bare_shape(inputs, ranges)
    coarsest = None if precision is None else str(precision).removeprefix("torch.")
    if coarsest is not None and coarsest not in UNITS:
        raise DeclarationError(f"precision={precision!r} is not a float format. {choose_from(coarsest, UNITS)}")
    calls = tuple(recorded) if isinstance(recorded, Iterable) else (recorded,)
    if not all(isinstance(each, Mapping) for each in calls):
        raise DeclarationError('recorded= is not a list of calls. Write it as [{"x": "float32[4, 128]", "eps": 1e-6}].')
    of_results = _result_dtypes(result_dtypes)
    layouts = usable_layouts(parse_layouts(upstream_layouts), is_written=UPSTREAM in written)
    frames = list(outward(sys._getframe()))
    site = user_site(map(place_of, frames))
    module = next((frame.f_globals.get("__name__", "") for frame in frames if frame.f_code.co_name == "<module>"), "")

    def declare(function: Function) -> Op:
        if not callable(function):
            raise DeclarationError(f"kf.op was applied to {function!r}, which cannot be called.")
        return Op(
            function=function,
            name=name or getattr(function, "__name__", type(function).__name__),
            inputs=inputs,
            tuning=tuning,
            reference=reference,
            torch_reference=torch_reference,
            check=check,
            sizes=ranges,
            dtypes=names,
            exact=exact,
            atol=atol,
            rtol=rtol,
            mutates=written,
            scratch=spoilt,
            may_alias=aliases,
            cuda_graph=bool(cuda_graph),
            refuses=declined,
            skip=kinds,
            precision=coarsest,
            result_dtypes=of_results,
            upstream_layouts=layouts,
            recorded=calls,
            site=site,
            module=module,
        )

    return declare


def ops_in(value: object) -> list[Op]:
    """The ops that a name at the top of a file stands for: one, or a list such as that of `kf.aten_ops`."""
    items: Any = value if type(value) in (list, tuple) else [value]
    return [*items] if all(type(each) is Op for each in items) else []


def several(argument: str, names: object) -> list[str]:
    if not isinstance(names, Iterable):
        raise DeclarationError(f"{argument}={names!r} names nothing. Give a name, or a list of names.")
    return [names] if isinstance(names, str) else list(names)


def _result_dtypes(given: object) -> tuple[str | None, ...] | str | None:
    if isinstance(given, list | tuple):
        return tuple(None if dtype is None else dtype_name(dtype) for dtype in given)
    return None if given is None else dtype_name(given)


def check_strategies(**arguments: object) -> None:
    for name, given in arguments.items():
        if not isinstance(given, Mapping | st.SearchStrategy):
            hint = " Call it: a composite becomes a strategy only then." if callable(given) else ""
            raise DeclarationError(f"{name}={given!r} is neither a dict nor a strategy that yields one.{hint}")
        for label, leaf in leaves(dict(given)) if isinstance(given, Mapping) else ():
            if inspect.isfunction(leaf) and leaf.__module__.startswith(_STRATEGY_MAKERS):
                raise DeclarationError(f"{name}: {label} is {leaf.__name__}, which makes a strategy. Call it.")
            if inspect.ismethod(leaf) and leaf.__name__ == "pool" and leaf.__module__.startswith(_STRATEGY_MAKERS):
                raise DeclarationError(f"{name}: {label} is a cache's pool, which makes a strategy. Call it.")
            if type(leaf).__module__.startswith(_STRATEGY_MAKERS[0]) and not isinstance(leaf, Tensor):
                parts = [part for part in vars(type(leaf)) if not part.startswith("_")]
                raise DeclarationError(f"{name}: {label} describes several arguments. Pick one of {', '.join(parts)}.")


def _check_references(**references: object) -> None:
    given = {name: function for name, function in references.items() if function is not None}
    if len(given) > 1:
        raise DeclarationError(f"Both {'= and '.join([*given][:2])}= are given. Keep one.")
    for name, function in given.items():
        if not callable(function):
            raise DeclarationError(f"{name}={function!r} cannot be called. Pass the function itself.")


def _check_tolerances(exact: bool, **tolerances: object) -> None:
    for name, value in tolerances.items():
        if value is None:
            continue
        if not (isinstance(value, int | float) and math.isfinite(value) and value >= 0):
            raise DeclarationError(f"{name}={value!r} is not a tolerance. Give a number that is 0 or more.")
        if exact:
            raise DeclarationError(f"exact=True allows no error, but {name}={value!r} does. Keep one.")


def _exception_types(refuses: object) -> tuple[type[BaseException], ...]:
    types = tuple(refuses) if isinstance(refuses, tuple | list) else (refuses,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in types):
        raise DeclarationError(f"refuses={refuses!r} is not an exception type. Give a class, or a tuple of classes.")
    return types


def _aliases(given: object) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or any(not isinstance(other, str) or other in given for other in given.values()):
        raise DeclarationError(
            f'may_alias={given!r} does not say which input an argument may be. Write it as {{"out": "x"}}, '
            "with no name on both sides."
        )
    return dict(given)


def check_inputs(inputs: Iterable[str], **named: Iterable[str]) -> None:
    """Raises unless each name that an argument of `kf.op` lists is an input."""
    for argument, names in named.items():
        for name in (name for name in names if name not in inputs):
            raise DeclarationError(f"{argument}: {name!r} is not an input. {choose_from(name, inputs)}")


def check_no_bare_shape(inputs: Mapping[str, Any], sizes: Container[str]) -> None:
    """One word is mostly a mode, so it counts as a shape only if it has a range, or is all that an op could draw."""
    draws = any(isinstance(leaf, st.SearchStrategy) for _, leaf in leaves(dict(inputs)))
    for name, text in inputs.items():
        if not (isinstance(text, str) and is_shape(text)):
            continue
        if len(text.split()) > 1 or text.startswith("*") or text in sizes or (text.isupper() and not draws):
            raise DeclarationError(
                f"inputs: {name} is the string {text!r}. For a tensor of that shape write kf.tensors({text!r}), "
                f"and for the string itself st.just({text!r})."
            )
