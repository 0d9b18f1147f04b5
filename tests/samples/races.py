"""Kernels whose programs share addresses: rightly, and in each one's faulty twin with a race."""

import numpy as np
import triton
import triton.language as tl

from samples.twins import twins


def total(x):
    return x.sum(keepdims=True)


@triton.jit
def own(x_ptr, stride):
    return tl.load(x_ptr + tl.program_id(0).to(tl.int64) * stride)


@triton.jit
def sum_kernel(x_ptr, out_ptr, stride, FAULT: tl.constexpr):
    if FAULT:
        tl.store(out_ptr, tl.load(out_ptr) + own(x_ptr, stride))  # read_modify_write
    else:
        tl.atomic_add(out_ptr, own(x_ptr, stride))


@twins(total, "N")
def read_modify_write(x, fault):
    out = x.new_zeros(1)
    sum_kernel[(len(x),)](x, out, x.stride(0), fault)
    return out


@triton.jit
def locked_kernel(x_ptr, out_ptr, locks_ptr, stride, lock_stride, BY_STORE: tl.constexpr):
    lock = locks_ptr + tl.program_id(0) * lock_stride
    while (tl.atomic_or(lock, 1) if BY_STORE else tl.atomic_cas(lock, 0, 1)) == 1:
        pass
    tl.store(out_ptr, tl.load(out_ptr, cache_modifier=".cg") + own(x_ptr, stride))  # lock, lock_freed_by_store
    tl.debug_barrier()
    if BY_STORE:
        tl.atomic_add(lock, 0)  # For its fence.
        tl.store(lock, 0)
    else:
        tl.atomic_xchg(lock, 0)


def locked_sum(x, fault, by_store):
    """The fault gives each program a lock of its own."""
    out = x.new_zeros(1)
    locked_kernel[(len(x),)](x, out, x.new_zeros(len(x)), x.stride(0), int(fault), by_store)
    return out


@twins(total, "N")
def lock(x, fault):
    return locked_sum(x, fault, by_store=False)


@twins(total, "N")
def lock_freed_by_store(x, fault):
    return locked_sum(x, fault, by_store=True)


@triton.jit
def spinning_kernel(x_ptr, out_ptr, lock_ptr, stride, HELD: tl.constexpr, SCOPE: tl.constexpr):
    while tl.atomic_cas(lock_ptr, 0, HELD, scope=SCOPE) == 1:
        pass
    tl.store(out_ptr, tl.load(out_ptr, cache_modifier=".cg") + own(x_ptr, stride))  # never_taken, scope
    tl.debug_barrier()
    tl.atomic_xchg(lock_ptr, 0, scope=SCOPE)


@twins(total, "N")
def never_taken(x, fault):
    out = x.new_zeros(1)
    spinning_kernel[(len(x),)](x, out, x.new_zeros(1), x.stride(0), int(not fault), "gpu")
    return out


@twins(total, "N")
def scope(x, fault):
    out = x.new_zeros(1)
    spinning_kernel[(len(x),)](x, out, x.new_zeros(1), x.stride(0), 1, "cta" if fault else "gpu")
    return out


@triton.jit
def ticket_kernel(x_ptr, out_ptr, next_ptr, stride, FAULT: tl.constexpr):
    if FAULT and tl.program_id(0) == 0:
        tl.store(next_ptr, 0)  # ticket
    tl.store(out_ptr + tl.atomic_add(next_ptr, 1), own(x_ptr, stride))


@twins(lambda x: np.sort(x), "N")
def ticket(x, fault):
    out = x.new_empty(len(x))
    ticket_kernel[(len(x),)](x, out, x.new_zeros(1), x.stride(0), fault)
    return out.sort().values


@triton.jit
def exchange_kernel(x_ptr, best_ptr, stride, FAULT: tl.constexpr):
    x = own(x_ptr, stride)
    if x > tl.load(best_ptr):
        tl.atomic_xchg(best_ptr, x) if FAULT else tl.atomic_max(best_ptr, x)  # exchange


@twins(lambda x: x.max(keepdims=True), "N")
def exchange(x, fault):
    best = x.new_full((1,), -99)
    exchange_kernel[(len(x),)](x, best, x.stride(0), fault)
    return best


@triton.jit
def last_one_kernel(x_ptr, parts_ptr, count_ptr, out_ptr, stride, FAULT: tl.constexpr):
    programs, index = tl.num_programs(0), tl.arange(0, 64)
    tl.store(parts_ptr + tl.program_id(0), own(x_ptr, stride))  # last_one_sums
    tl.debug_barrier()
    arrived = tl.atomic_add(count_ptr, 1)
    if (tl.program_id(0) if FAULT else arrived) == programs - 1:
        tl.store(out_ptr, tl.sum(tl.load(parts_ptr + index, mask=index < programs, other=0, cache_modifier=".cg")))


@twins(total, "N")
def last_one_sums(x, fault):
    """The fault takes the program with the highest id for the last to arrive."""
    out = x.new_empty(1)
    last_one_kernel[(len(x),)](x, x.new_zeros(len(x)), x.new_zeros(1), out, x.stride(0), fault)
    return out


@triton.jit
def shared_value_kernel(x_ptr, slot_ptr, out_ptr, stride, step):
    tl.store(slot_ptr, tl.load(x_ptr + tl.program_id(0).to(tl.int64) * step))  # equal_values
    tl.debug_barrier()
    tl.store(out_ptr + tl.program_id(0), tl.load(slot_ptr, cache_modifier=".cg") * 0 + own(x_ptr, stride))


@twins(lambda x: (x, x[:1]), "N")
def equal_values(x, fault):
    """Every program writes the first element, and reads it back. With the fault, each writes its own."""
    slot, out = x.new_empty(1), x.new_empty(len(x))
    shared_value_kernel[(len(x),)](x, slot, out, x.stride(0), x.stride(0) * fault)
    return out, slot


@triton.jit
def clearing_kernel(x_ptr, out_ptr, stride, FAULT: tl.constexpr):
    if FAULT and tl.program_id(0) == 0:
        tl.store(out_ptr, 0)  # cleared_in_kernel
    tl.atomic_add(out_ptr, own(x_ptr, stride))


@twins(total, "N")
def cleared_in_kernel(x, fault):
    out = x.new_full((1,), 7 * fault)
    clearing_kernel[(len(x),)](x, out, x.stride(0), fault)
    return out


@triton.jit
def peeking_kernel(x_ptr, best_ptr, out_ptr, stride):
    x = own(x_ptr, stride)
    if x > tl.load(best_ptr):
        tl.atomic_max(best_ptr, x)  # peek
    tl.store(out_ptr + tl.program_id(0), tl.load(best_ptr, cache_modifier=".cg"))


@twins(lambda x: np.full(len(x), x.max()), "N")
def peek(x, fault):
    """A plain load of a running maximum is harmless, until it is taken for the final one."""
    best, seen = x.new_full((1,), -99), x.new_empty(len(x))
    peeking_kernel[(len(x),)](x, best, seen, x.stride(0))
    return seen if fault else best.expand(len(x))


@triton.jit
def chain_kernel(x_ptr, out_ptr, flags_ptr, stride, FAULT: tl.constexpr):
    program = tl.program_id(0)
    while tl.load(flags_ptr + program, volatile=True) < tl.minimum(program, 1 - FAULT):
        pass
    tl.atomic_add(flags_ptr + program, 0, sem="acquire")
    before = tl.load(out_ptr + program - 1, mask=program > 0, other=0, cache_modifier=".cg")
    tl.store(out_ptr + program, before + own(x_ptr, stride))  # chain
    tl.debug_barrier()
    tl.atomic_xchg(flags_ptr + program + 1 + FAULT * 64, 1)


@twins(lambda x: x.cumsum(), "N")
def chain(x, fault):
    """Each program waits for the flag of the one before. With the fault, the flags are raised elsewhere."""
    out = x.new_zeros(len(x))
    chain_kernel[(len(x),)](x, out, x.new_zeros(len(x) + 65), x.stride(0), int(fault))
    return out
