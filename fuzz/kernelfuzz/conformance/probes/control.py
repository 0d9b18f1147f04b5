"""Arguments, branches, loops and the grid."""

import triton
import triton.language as tl

from kernelfuzz.conformance.probe import Probes
from kernelfuzz.conformance.values import MODERATE, SMALL, between

probes = Probes()


@probes.formulas(["int32"], SMALL, out=["bool"])
@triton.jit
def boolean_operators(x, y, z):
    return x > 0 and y > 0, x > 0 or y > 0, not x > 0, (x > 0 and y > 0) or z == 0, True and x > 0


@probes.kernel(["int32"], arguments={"n": 9})
@triton.jit
def loop_variable(x_ptr, y_ptr, z_ptr, out_ptr, n):
    for i in range(-7, n):
        tl.store(out_ptr + 7 + i, i // 2)
        tl.store(out_ptr + 27 + i, i % 3)
        tl.store(out_ptr + 47 + i, (i * 1000000000).to(tl.int64) // 1000)  # type: ignore[attr-defined]


@probes.kernel(["int32"], SMALL, arguments={"n": 50, "step": 7})
@triton.jit
def loop_bounds(x_ptr, y_ptr, z_ptr, out_ptr, n, step):
    total = 0
    for i in range(3, n, step):
        total = total * 3 + tl.load(x_ptr + i)
    for i in range(n, 0, -4):
        total += i * tl.load(y_ptr + i)
    for i in range(n, 0):
        total += i
    for i in tl.range(tl.load(z_ptr) + 9, num_stages=2, loop_unroll_factor=2):
        total ^= i
    for i in range(n, 0, -step):  # A run-time step counts upward, whatever its sign.
        total += 1000 * i
    tl.store(out_ptr, total)


@probes.kernel(["float32", "bfloat16"], SMALL, arguments={"n": 200})
@triton.jit
def carried_blocks(x_ptr, y_ptr, z_ptr, out_ptr, n):
    index = tl.arange(0, 32)
    pointers, a, b = x_ptr + index, tl.zeros([32], tl.float32), tl.full([32], 1, tl.float32)
    for start in range(0, n, 32):
        a, b = b, a + tl.load(pointers, mask=start + index < n, other=0)
        pointers += 32
    tl.store(out_ptr + index, a - b)


@probes.kernel(["int32"], between(1, 500), grid=(16,))
@triton.jit
def while_loop(x_ptr, y_ptr, z_ptr, out_ptr):
    n, steps = tl.load(x_ptr + tl.program_id(0)), 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    tl.store(out_ptr + tl.program_id(0), steps)


@probes.kernel(["float32"], MODERATE, grid=(64,))
@triton.jit
def branches(x_ptr, y_ptr, z_ptr, out_ptr):
    program = tl.program_id(0)
    x = tl.load(x_ptr + program)
    if program % 7 == 3:
        return
    if x > 4:
        x = tl.load(y_ptr + program)
    elif x < 0 and program > 9:
        tl.store(out_ptr + 64 + program, x)
        return
    tl.store(out_ptr + program, x)


@triton.jit(noinline=True)
def _not_inlined(a, b):
    return a * 2, a - b


@triton.jit
def _returns_early(pointer, a):
    if a < 0:
        return a
    tl.store(pointer, 5)
    return a + 100


@probes.kernel(["int32"], SMALL, grid=(16,))
@triton.jit
def calls(x_ptr, y_ptr, z_ptr, out_ptr):
    program = tl.program_id(0)
    a, b = _not_inlined(tl.load(x_ptr + program), program)
    for _ in range(2):
        a = _returns_early(out_ptr + 16 + program, a)
    tl.store(out_ptr + program, a * b)


@probes.kernel(["int32"], grid=(3, 4, 5))
@triton.jit
def grid(x_ptr, y_ptr, z_ptr, out_ptr):
    i, j, k = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    row, column = tl.swizzle2d(i, j, 3, 4, 2)
    tl.store(out_ptr + (i * tl.num_programs(1) + j) * tl.num_programs(2) + k, row * 100 + column * 10 + k)


@probes.kernel(["float16", "float64"], MODERATE, out=["float64"], arguments={"scale": 0.1, "wide": 0.1})
@triton.jit
def float_arguments(x_ptr, y_ptr, z_ptr, out_ptr, scale, wide: tl.float64):
    index = tl.arange(0, 256)
    tl.store(out_ptr + index, tl.load(x_ptr + index) * scale)
    tl.store(out_ptr + 256, scale.to(tl.float16))
    tl.store(out_ptr + 257, wide)


@probes.kernel(["int64"], arguments={"yes": True, "no": False, "missing": None})
@triton.jit
def bool_arguments(x_ptr, y_ptr, z_ptr, out_ptr, yes, no, missing):
    if yes:
        tl.store(out_ptr, 7 if no else 8)
    tl.store(out_ptr + 1, yes + 2, mask=not no)
    if missing is None:
        tl.store(out_ptr + 2, no.to(tl.int32) - 1)


@probes.kernel(["int64"], arguments={"small": 2**30, "large": 2**31, "huge": 2**63 + 5, "one": 1, "pair": (3, (1, -4))})
@triton.jit
def integer_arguments(x_ptr, y_ptr, z_ptr, out_ptr, small, large, huge, one, pair):
    tl.store(out_ptr, small * 3)
    tl.store(out_ptr + 1, large * 3)
    tl.store(out_ptr + 2, huge // 2)
    tl.store(out_ptr + 3, (one - 8) // 2)  # A constant, so Python's floor division.
    tl.store(out_ptr + 4, (pair[0] + pair[1][0]) * pair[1][1])


@probes.kernel(["int32"], SMALL)
@triton.jit
def constant_expressions(x_ptr, y_ptr, z_ptr, out_ptr):
    assigned = -7
    HALF: tl.constexpr = -7 // 2
    for i in tl.static_range(-3, 0):
        tl.store(out_ptr + 3 + i, i // 2)
    tl.store(out_ptr + 3, assigned // 2)
    tl.store(out_ptr + 4, HALF)
    tl.store(out_ptr + 5, min(tl.load(x_ptr), 2) + max(tl.load(y_ptr), -1))
