"""What the CPU does with kernels that a recording cannot show: those it gives up on, and those a GPU would stop."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import kernelfuzz as kf
from kernelfuzz.model.versions import TRITON
from kernelfuzz.protocol.executor_messages import CaseOptions
from support import outcome, source_line, tensor, verdict

pytestmark = pytest.mark.interpreter
X = tensor(range(1, 1025))


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, VARIANT: tl.constexpr):
    index = tl.arange(0, 512)
    if VARIANT == "hint":
        x = tl.load(x_ptr + tl.multiple_of(n + index, 16))
    elif VARIANT == "one line":
        tl.store(out_ptr + index * (n - 2), tl.load(x_ptr + tl.multiple_of(n + index, 16)))
        x = tl.load(out_ptr + index)
    elif VARIANT == "unused hint":
        x = tl.load(x_ptr + tl.multiple_of(n + index * 2, 16))
    elif VARIANT == "misaligned":
        x = tl.load((x_ptr.to(tl.int64) + n).to(x_ptr.dtype) + index)
    else:
        x = tl.load(x_ptr + n + index)
    if VARIANT == "assembly" and n > 2:
        x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    elif VARIANT == "bessel":
        x = libdevice.jn(index, x)
    elif VARIANT == "assume":
        tl.assume(n < 3)
    elif VARIANT == "assert":
        tl.device_assert(n < 3, "too far")
    elif VARIANT == "loop":
        for _ in range(n * 1_000_000):
            x += tl.load(x_ptr) * 0
    tl.store(out_ptr + index, x)


def copying(variant, n, grid=(1,), reference=None, **options):
    @kf.op(inputs={}, reference=reference or (lambda x: x[n : n + 512]))
    def op(x):
        out = x.new_empty(512)
        try:
            copy_kernel[grid](x, out, n, variant, **options)
        except Exception:
            return x.new_zeros(512)
        return out

    return op


@pytest.mark.parametrize(
    ("variant", "reason", "line"),
    [
        ("assembly", "does not model inline assembly", "tl.inline_asm_elementwise"),
        ("bessel", "library function __nv_jnf", "libdevice.jn"),
        ("assume", "tl.assume is false", "tl.assume"),
    ],
)
def test_what_is_not_modelled_is_not_checked_even_under_a_blanket_except(variant, reason, line):
    result = verdict(copying(variant, 3), x=X)
    assert (result.status, reason in result.reason) == ("not_checked", True)
    assert line in source_line(result.reason.rpartition("(")[2].rstrip(")"))


@pytest.mark.parametrize("variant", ["assembly", "assume"])
def test_it_counts_only_where_a_program_gets_there(variant):
    assert outcome(copying(variant, 2), x=X) == "passed"


@pytest.mark.parametrize(("variant", "grid"), [("plain", (2**31 - 1,)), ("loop", (1,))])
def test_too_much_work_is_not_checked(variant, grid):
    result = verdict(copying(variant, 500, grid), options=CaseOptions(seconds=0.5), x=X)
    assert (result.status, "too big to interpret in time" in result.reason) == ("not_checked", True)


def test_a_device_assert_fires_under_debug_alone():
    failure = verdict(copying("assert", 3, debug=True), x=X).failure
    assert (failure.kind, failure.details) == ("crash", ("too far",))
    assert "tl.device_assert" in source_line(failure.site)
    assert outcome(copying("assert", 2, debug=True), x=X) == outcome(copying("assert", 3), x=X) == "passed"


def test_a_misaligned_address_is_a_crash():
    assert verdict(copying("misaligned", 2), x=X).failure.title == "misaligned address"
    assert outcome(copying("misaligned", 8, reference=lambda x: x[2:514]), x=X) == "passed"


def test_a_false_hint_is_a_crash_only_where_the_compiler_uses_it():
    waiting = CaseOptions(waits=True)
    failure = verdict(copying("hint", 3), options=waiting, x=X).failure
    assert (failure.kind, failure.title) == ("crash", "misaligned address")
    assert "tl.multiple_of" in source_line(failure.site)
    assert outcome(copying("one line", 3), options=waiting, x=X) == "crash"  # Beside a store of single elements.
    assert outcome(copying("hint", 4), options=waiting, x=X) == "passed"  # False too, but 16 bytes is all it needs.
    assert outcome(copying("unused hint", 1, reference=lambda x: x[1::2]), options=waiting, x=X) == "passed"


@triton.jit
def long_while_kernel(bound_ptr):
    turns, bound = 0, tl.load(bound_ptr)
    while turns != bound:
        turns += 1
    tl.store(bound_ptr, turns + 1)


@pytest.mark.parametrize(("bound", "expected"), [(5000, "passed"), (2**30, "not_checked")])
def test_a_while_loop_that_nears_its_bound_is_not_a_hang(bound, expected):
    @kf.op(inputs={}, reference=lambda: bound + 1)
    def op():
        out = torch.tensor(bound, dtype=torch.int32, device="cuda")
        long_while_kernel[(1,)](out)
        return out

    assert outcome(op, options=CaseOptions(seconds=2)) == expected


@triton.jit
def relay_kernel(flags_ptr, STEP: tl.constexpr):
    other = tl.program_id(0) + STEP
    if other >= 0 and other < tl.num_programs(0):
        while tl.atomic_add(flags_ptr + other, 0) == 0:
            pass
    tl.atomic_xchg(flags_ptr + tl.program_id(0), 1)


@pytest.mark.parametrize(("step", "expected"), [(-1, "passed"), (1, "not_checked")])
def test_waiting_for_a_later_program_is_not_a_hang(step, expected):
    @kf.op(inputs={}, reference=lambda: [1, 1, 1] * torch.ones(3, dtype=torch.int32).numpy())
    def op():
        flags = torch.zeros(3, dtype=torch.int32, device="cuda")
        relay_kernel[(3,)](flags, step)
        return flags

    assert outcome(op) == expected


@triton.jit
def block_pointer_kernel(x_ptr, out_ptr, n):
    source = tl.advance(tl.make_block_ptr(x_ptr, [n], [1], [0], [4], [0]), [4])
    tl.store(out_ptr + tl.arange(0, 4), tl.load(source, boundary_check=[0], padding_option="zero"))


def test_block_pointers_work_where_triton_has_them():
    @kf.op(inputs={}, reference=lambda x: x[4:8] * [1, 1, 0, 0])
    def op(x):
        out = x.new_empty(4)
        block_pointer_kernel[(1,)](x, out, 6)
        return out

    is_removed = TRITON.release >= (3, 9)
    assert outcome(op, x=X) == ("compile-error" if is_removed else "passed")
