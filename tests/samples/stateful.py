"""Ops that keep state or share memory. `NAME_bad` is faulty until the file `fixed` exists, and `NAME_ok` is right."""

from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl
from hypothesis import strategies as st
from torch import nn

import kernelfuzz as kf

DENSE = partial(kf.tensors, min_value=-4, max_value=4, layouts="contiguous")
SHORT = {"N": (1, 32)}
DOUBLING = {"inputs": {"x": DENSE("N")}, "sizes": SHORT, "torch_reference": lambda x: 2 * x}


def pair(make):
    """`make` takes the op's name and whether it is faulty."""
    for suffix, fault in (("ok", False), ("bad", not Path("fixed").exists())):
        globals()[f"{make.__name__}_{suffix}"] = make(f"{make.__name__}_{suffix}", fault)


def twins(**declared):
    """For a function that takes whether to be faulty, and returns the op's function."""

    def declare(make):
        def made(name, fault):
            return kf.op(name=name, **declared)(make(fault))

        made.__name__ = make.__name__
        pair(made)

    return declare


@triton.jit
def axpy_kernel(x_ptr, y_ptr, out_ptr, a, n, x_stride, y_stride, out_stride):
    row, i = tl.program_id(0), tl.arange(0, 32)
    x, y = tl.load(x_ptr + row * x_stride + i, mask=i < n), tl.load(y_ptr + row * y_stride + i, mask=i < n)
    tl.store(out_ptr + row * out_stride + i, a * x + y, mask=i < n)


def axpy(x, y, a=1.0, out=None):
    out = x.new_empty(x.shape) if out is None else out
    axpy_kernel[(x.numel() // x.size(-1),)](x, y, out, a, x.size(-1), x.stride(0), y.stride(0), out.stride(0))
    return out


@twins(**DOUBLING)
def reused_result(fault):
    kept = {}

    def double(x):
        out = axpy(x, x, out=kept.setdefault("out", x.new_empty(32))[: len(x)])
        return out if fault else out.clone()

    return double


@twins(inputs={"x": DENSE("N", grad=True)}, sizes=SHORT, torch_reference=lambda x: x * x)
def saved_in_a_global(fault):
    kept = {}

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.twice = kept["twice"] = axpy(x, x)
            return x * x

        @staticmethod
        def backward(context, upstream):
            twice = kept["twice"] if fault else context.twice
            return upstream * twice

    return lambda x: Square.apply(x)


def _running_total(fault):
    kept = {}

    def double(x):
        total = kept.setdefault("total", x.new_zeros(32))[: len(x)]
        return axpy(x, total if fault else total.zero_(), 2.0, total).clone()

    return double


_running_total.__name__ = "never_zeroed"
twins(**DOUBLING)(_running_total)
_running_total.__name__ = "never_zeroed_without_a_reference"
twins(inputs=DOUBLING["inputs"], sizes=SHORT)(_running_total)


@twins(**DOUBLING)
def sized_by_the_first_call(fault):
    kept = {}

    def double(x):
        if "workspace" not in kept or (len(kept["workspace"]) < len(x) and not fault):
            kept["workspace"] = x.new_empty(len(x))
        return axpy(x, x, out=kept["workspace"])[: len(x)].clone()

    return double


@twins(inputs={"x": DENSE("N"), "a": st.sampled_from([1, 3])}, sizes=SHORT, torch_reference=lambda x, a: x + a)
def cached_under_a_short_key(fault):
    kept = {}
    return lambda x, a: axpy(x, kept.setdefault((len(x), None if fault else a), torch.full_like(x, a)))


@twins(inputs={"x": DENSE("N")}, sizes=SHORT, torch_reference=lambda x: 1.1 * x)
def set_up_too_late(fault):
    kept = {"a": 0.3 if fault else 0.1}

    def scale(x):
        a, kept["a"] = kept["a"], 0.1
        return axpy(x, x, a)

    return scale


@twins(
    inputs={"x": DENSE("N"), "out": DENSE("N")},
    sizes=SHORT,
    mutates="out",
    may_alias={"out": "x"},
    torch_reference=lambda x, out: out.copy_(3 * x),
)
def output_is_input(fault):
    return lambda x, out: axpy(x, axpy(x, x, out=out if fault else None), out=out)


@twins(
    inputs=kf.fused(q=DENSE("T 2*N"), k=DENSE("T N"), v=DENSE("T N")),
    sizes={"T": (1, 4), "N": (1, 16)},
    mutates=["q", "k"],
    torch_reference=lambda q, k, v: (q.mul_(2), k.add_(v)),
)
def fused_views(fault):
    def update(q, k, v):
        axpy_kernel[(len(k),)](k, v, k, 1.0, k.size(1) + fault, k.stride(0), v.stride(0), k.stride(0))
        return axpy(q, q, out=q), k

    return update


@twins(inputs={"x": DENSE("N"), "a": st.sampled_from([2.0, 1.0])}, sizes=SHORT, torch_reference=lambda x, a: a * x)
def returns_its_input(fault):
    return lambda x, a: x if a == 1 and fault else axpy(x, x, a - 1)


@pair
def ring_buffer(name, fault):
    """The sum of the last three tokens."""

    def keep_all(state, x):
        state.seen = torch.cat([getattr(state, "seen", x[:0]), x])
        return state.seen[-3:].sum(0)

    @kf.initialize(inputs={"x": DENSE("T N")}, sizes={"T": (1, 5)}, torch_reference=keep_all)
    def prefill(state, x):
        state.count = len(x)
        state.ring.zero_()
        for t in range(max(len(x) - 3, 0), len(x)):
            state.ring[(t - max(len(x) - 3, 0) if fault else t) % 3] = x[t]
        return state.ring.sum(0)

    @kf.rule(inputs={"x": DENSE("1 N")}, torch_reference=keep_all)
    def decode(state, x):
        axpy(x, x, 0.0, out=state.ring[state.count % 3][None])
        state.count += 1
        return state.ring.sum(0)

    return kf.state_machine(prefill, decode, name=name, tuning={"ring": DENSE("3 N")}, sizes=SHORT)


@pair
def recurrent_state(name, fault):
    def plain(state, x):
        state.h = 0.5 * state.h + x
        return x.sum()

    @kf.rule(inputs={"x": DENSE("N")}, torch_reference=plain)
    def step(state, x):
        axpy(state.h, x, 0.25 if fault else 0.5, out=state.h)
        return x.sum()

    return kf.state_machine(step, name=name, state={"h": DENSE("N")}, sizes=SHORT)


class Centre(nn.Module):
    """Takes the mean off, and projects. In evaluation the mean is a running one."""

    def __init__(self, width):
        super().__init__()
        self.projection = nn.Linear(width, 2)
        self.register_buffer("mean", torch.zeros(width))

    def forward(self, x):
        if self.training:
            self.mean.lerp_(x.detach().mean(0).to(self.mean.dtype), 0.25)
        return self.projection(x - (x.mean(0) if self.training else self.mean))


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, bias, fault):
        context.save_for_backward(x, weight)
        context.fault = fault
        return nn.functional.linear(x, weight, bias)

    @staticmethod
    def backward(context, upstream):
        x, weight = (each if context.fault == "autocast" else each.to(upstream.dtype) for each in context.saved_tensors)
        return upstream @ weight, upstream.T @ x, upstream[context.fault == "gradient" :].sum(0), None


class FastCentre(Centre):
    def __init__(self, width, fault):
        super().__init__(width)
        self.fault = fault

    def forward(self, rows):
        if self.training:
            self.mean = self.mean.lerp(
                rows.detach().mean(0).to(self.mean.dtype), 0.5 if self.fault == "buffer" else 0.25
            )
        centred = rows - (rows.mean(0) if self.training else self.mean * (self.fault != "evaluation"))
        return _Project.apply(centred, self.projection.weight, self.projection.bias, self.fault)


def _centring(part):
    def made(name, fault):
        return kf.module(
            config={"width": kf.size("N")},
            inputs={"x": DENSE("B N", grad=True)},
            sizes={"B": (1, 4), "N": (1, 8)},
            dtypes=["float32", "bfloat16"],
            reference=Centre,
            name=name,
        )(partial(FastCentre, fault=part if fault else ""))

    made.__name__ = f"module_{part}"
    pair(made)


for _part in ("gradient", "buffer", "evaluation", "autocast"):
    _centring(_part)

GRAPHED = {
    "inputs": {"x": DENSE("N"), "index": kf.permutations("N", padding=None, layouts="contiguous")},
    "sizes": SHORT,
    "torch_reference": lambda x, index: 2 * x[index],
    "cuda_graph": True,
}


@twins(**GRAPHED)
def waits_in_a_graph(fault):
    return lambda x, index: axpy(x, x)[index.tolist() if fault else index]


@twins(**GRAPHED)
def planned_outside_the_graph(fault):
    def gather(x, index):
        if not (fault and hasattr(index, "plan")):
            index.plan = index.clone()
        return axpy(x, x)[index.plan]

    return gather
