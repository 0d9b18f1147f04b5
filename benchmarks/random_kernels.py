"""Writes random small kernels over the operations that the CPU backend models. `agreement.py` runs them."""

import random
from dataclasses import dataclass

#: The elements of every value. Steps that need two axes see them as 16 by 16, or as 4 by 64.
ELEMENTS = 256
WIDE, HALVES = ("float32", "float64"), ("float16", "bfloat16")
FLOATS, FLOAT8 = (*WIDE, *HALVES), ("float8_e4m3fn", "float8_e5m2")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
NUMBERS = (*FLOATS, *INTEGERS)
_TRITON_NAMES = {"bool": "int1", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"}
_STEPS = 8

HEADER = """
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def spread(value):
    return (tl.zeros([16, 16], value.dtype) + value).reshape(256)

@triton.jit
def small(value):  # Whole numbers from -3 to 3, whose sums are exact in any order.
    return tl.where(value > 0, tl.where(value > 2, 3, 1), tl.where(value < -2, -2, 0)).to(value.dtype)

@triton.jit
def inside(value, limit):
    return tl.where(tl.abs(value) < limit, value, 1.0).to(value.dtype)

@triton.jit
def number(value):
    return tl.where(value == value, value, 0).to(value.dtype)

@triton.jit
def divisor(value):
    return tl.where((value == 0) | (~value == 0), 5, value).to(value.dtype)

@triton.jit
def looped(a, b, turns):
    for turn in range(turns):
        if turn % 2 == 0:
            a = (a + b).to(b.dtype)
        else:
            a = tl.where(a > b, b, a)
    return a

@triton.jit
def parked(pointer, value):
    cells = pointer.to(tl.pointer_type(value.dtype)) + tl.arange(0, 256)
    tl.store(cells, value)
    tl.debug_barrier()
    return cells

@triton.jit
def after(cells, ignored):
    tl.debug_barrier()
    return tl.load(cells, volatile=True)
"""


@dataclass(frozen=True)
class Formula:
    """In `text`, a, b and c are operands, k is a constant, T is the result's dtype and p is spare memory."""

    text: str
    dtypes: tuple[str, ...]
    #: The dtypes that the result is cast to. By default, the operands'.
    results: tuple[str, ...] = ()
    #: As for a probe. A result that is not exact is never an operand, since its error would spread.
    ulps: float = 0
    scale: float = 0


def _each(texts: str, dtypes: tuple[str, ...], *rest: object) -> list[Formula]:
    return [Formula(text.strip(), dtypes, *rest) for text in texts.split(";")]  # type: ignore[arg-type]


def _calls(prefix: str, names: str, operands: str, dtypes: tuple[str, ...], *rest: object) -> list[Formula]:
    return _each(";".join(f"{prefix}{name}({operands})" for name in names.split()), dtypes, *rest)


_SQUARE, _ROWS = "{a}.reshape(16, 16)", "{a}.reshape(4, 64)"
_ATOMIC = ("int32", "uint32", "int64", "uint64")
FORMULAS = [
    *_each("{a} + {b}; {a} - {b}; {a} * {b}; {a} + {k}; {k} - {a}; {a} * {k}; -{a}; tl.abs({a})", NUMBERS),
    *_each("{a} * {b} + {c}; {c} - {a} * {k}; tl.fma({a}, {b}, {c}); {a} % {b}; {a} % {k}", FLOATS),
    *_each("{a} / {b}; {a} / {k}; {k} / {a}", FLOATS, (), 3),
    *_each("tl.fdiv({a}, {b})", WIDE, (), 3),
    *_each("tl.div_rn({a}, {b}); tl.sqrt_rn({a})", ("float32",)),
    *_each("tl.maximum({a}, {b}); tl.minimum({a}, {k}); tl.where({a} < {b}, {c}, {a}); looped({a}, {b}, n)", NUMBERS),
    *_each("tl.clamp({a}, -{k}, {k}); tl.clamp({a}, -1.0, 2.0, tl.PropagateNan.ALL)", ("float32", *HALVES)),
    *_calls("tl.", "maximum minimum", "{a}, {b}, tl.PropagateNan.ALL", FLOATS),
    *_each("{a} == {b}; {a} != {b}; {a} < {b}; {a} >= {k}; {a}", (*NUMBERS, "bool"), ("bool",)),
    *_each("{a} & {b}; {a} | {b}; {a} ^ {b}; ~{a}; {a} + {b}", (*INTEGERS, "bool")),
    *_each(
        "{a} // divisor({b}); {a} % divisor({b}); {a} // {k}; {a} % {k}; {a} << ({b} & 7); {a} >> ({b} & 7)", INTEGERS
    ),
    *_each("tl.umulhi({a}, {b})", _ATOMIC),
    *_each("{a}; {a}; {a}", (*INTEGERS, "bool"), NUMBERS),
    *_each("{a}; {a}; {a}", FLOATS, FLOATS),
    *_each("{a}; {a}", ("float32", *HALVES), FLOAT8),
    *_each("{a}; {a}", FLOAT8, ("float32", *HALVES)),
    *_each("{a}.to({T}, fp_downcast_rounding='rtz')", ("float32",), HALVES),
    *_each("tl.abs(inside({a}, 127))", FLOATS, INTEGERS),
    *_each("inside({a}, 30000)", FLOATS, ("int16", "int32", "int64")),
    *_each("number({a}).to({T}, bitcast=True)", ("float32",), ("int32", "uint32")),
    *_each("{a}.to({T}, bitcast=True)", ("int16", "uint16"), HALVES),
    *_calls("tl.", "floor ceil", "{a}", WIDE),
    *_calls("tl.", "exp exp2 sqrt rsqrt erf sigmoid", "{a}", WIDE, (), 6),
    *_calls("tl.", "log log2 sin cos", "{a}", WIDE, (), 6, 1),
    *_calls("libdevice.", "rint round trunc nearbyint abs floor ceil logb", "{a}", WIDE),
    *_calls("libdevice.", "fmod remainder nextafter fdim add_rn mul_rn div_rn", "{a}, {b}", WIDE),
    *_calls("libdevice.", "add_rz sub_rd mul_ru div_rz", "{a}, {b}", ("float32",)),
    *_calls("libdevice.", "copysign", "{a}, number({b})", WIDE),
    *_calls("libdevice.", "exp exp2 exp10 expm1 log log2 log10 log1p sqrt rsqrt cbrt rcbrt", "{a}", WIDE, (), 8),
    *_calls("libdevice.", "tan sinh cosh tanh asin acos atan asinh acosh atanh erf erfc erfinv", "{a}", WIDE, (), 16),
    *_calls("libdevice.", "sin cos sinpi cospi lgamma normcdf j0 y1", "{a}", WIDE, (), 16, 1),
    *_calls("libdevice.", "pow atan2 hypot", "{a}, {b}", WIDE, (), 8),
    *_calls("libdevice.fast_", "expf exp10f logf log2f log10f sinf cosf", "{a}", ("float32",), (), 16, 1),
    *_calls("libdevice.fast_", "powf dividef", "{a}, {b}", ("float32",), (), 256),
    *_calls("libdevice.", "isnan isinf", "{a}", WIDE, ("int32",)),
    *_calls("libdevice.", "ilogb llrint llround", "{a}", WIDE, ("int64",)),
    *_calls("libdevice.", "saturatef float2int_rn float2int_ru float2uint_rz", "{a}", ("float32",), ("float64",)),
    *_calls("libdevice.", "popc clz ffs brev abs", "{a}", ("int32", "int64")),
    *_each("tl.randint(7, {a}); tl.rand(n, {a}) * 1000", ("int32",)),
    *_each(f"{_SQUARE}.T.reshape(256); tl.flip({_ROWS}, 1).reshape(256)", NUMBERS),
    *_each("tl.interleave(*tl.split({a}.reshape(128, 2))); tl.gather({a}, index * 7 % 256, 0)", NUMBERS),
    *_each(f"tl.sort(number({_SQUARE})).reshape(256)", ("float32", "float16", "int32", "uint8")),
    *_each("tl.histogram({a}, 256); tl.histogram({a}, 256, mask={b} > 0)", ("int32", "uint32")),
    *_each("spread(tl.histogram({a}, 16))", ("int32",)),
    *_each(f"spread(tl.max({_SQUARE}, 0)); spread(tl.min({_SQUARE}, 1)); spread(tl.max({{a}}))", NUMBERS),
    *_each(f"spread(tl.argmax(number({_SQUARE}), 0)); spread(tl.argmin(number({{a}}), 0))", NUMBERS, ("int32",)),
    *_each(
        f"spread(tl.sum({_SQUARE}, 0)); spread(tl.xor_sum({_SQUARE}, 1)); tl.cumsum({{a}}); tl.cumprod({{a}})", INTEGERS
    ),
    *_each(f"spread(tl.sum(small({_SQUARE}), 1)); tl.cumsum(small({_SQUARE}), 0, reverse=True).reshape(256)", FLOATS),
    *_each(f"tl.dot(small({_SQUARE}), small({{b}}).reshape(16, 16)).reshape(256)", FLOATS),
    *_each("tl.load(parked({p}, {a}), mask=index % 3 == 0, other={k})", NUMBERS),
    *_each("tl.load(parked({p}, {a}), mask=index < n)", NUMBERS),
    *(
        Formula(
            f"after({{p}}.to(tl.pointer_type({{T}})) + index, tl.atomic_{name}(parked({{p}}, {{a}}), {{b}}))", dtypes
        )
        for name, dtypes in {
            "add": (*_ATOMIC, *FLOATS),
            **dict.fromkeys(("max", "min", "xchg"), (*_ATOMIC, *WIDE)),
            **dict.fromkeys(("and", "or", "xor"), _ATOMIC),
        }.items()
    ),
]


@dataclass(frozen=True)
class Step:
    formula: Formula
    dtype: str
    result: str
    #: The values that it reads, by number: the inputs first, and then the steps.
    operands: tuple[int, ...]
    source: str


@dataclass(frozen=True)
class Kernel:
    """`kernel(out_ptr, n, *inputs)` stores each step's result in a row of `out_ptr` with 16 bytes for each element."""

    inputs: list[str]
    steps: list[Step]
    num_warps: int
    source: str


def random_kernel(seed: int) -> Kernel:
    draw = random.Random(seed)
    formulas = draw.sample(FORMULAS, _STEPS)
    # Steps tend to share a dtype, so that one feeds the next.
    liked = draw.sample(NUMBERS, len(NUMBERS))
    dtypes = [next((each for each in liked if each in f.dtypes), f.dtypes[seed % len(f.dtypes)]) for f in formulas]
    inputs = [dtype for dtype in dict.fromkeys(dtypes) for _ in range(3)]
    usable, steps = dict(enumerate(inputs)), list[Step]()
    lines = ["index = tl.arange(0, 256)", *(f"v{n} = tl.load(in{n} + index)" for n in usable)]
    for row, (formula, dtype) in enumerate(zip(formulas, dtypes, strict=True)):
        a, b, c = draw.sample([number for number, each in usable.items() if each == dtype], 3)
        result, number = draw.choice(formula.results or (dtype,)), len(inputs) + row
        target = f"tl.{_TRITON_NAMES.get(result, result)}"
        k = draw.choice((0.1, 1.0, 2.0, 3.0, 1e-3) if dtype in FLOATS else (1,) if dtype == "bool" else (1, 3, 8, 100))
        own = f"(out_ptr + {(2 * row + 1) * ELEMENTS})"
        text = formula.text.format(a=f"v{a}", b=f"v{b}", c=f"v{c}", k=k, T=target, p=own)
        stored = "tl.int8" if result == "bool" else target
        lines += [
            f"v{number} = ({text}).to({target})",
            f"tl.store((out_ptr + {2 * row * ELEMENTS}).to(tl.pointer_type({stored})) + index, v{number})",
        ]
        steps.append(Step(formula, dtype, result, (a, b, c), lines[-2]))
        usable |= {} if formula.ulps else {number: result}
    head = f"@triton.jit\ndef kernel(out_ptr, n, {', '.join(f'in{n}' for n in range(len(inputs)))}):"
    return Kernel(inputs, steps, draw.choice((1, 2, 4, 8)), HEADER + "\n    ".join(["\n" + head, *lines]) + "\n")
