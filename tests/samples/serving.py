"""Small serving kernels. Each has a right form, and a fault for each trap of its strategy.

`FAULTS` has, by fault, a function that declares the op from options for that strategy. `NAME_ok` and `NAME_bad` are for
`fuzz --op`, with the strategy's defaults.
"""

from functools import partial

import torch
import triton
import triton.language as tl

import kernelfuzz as kf

DENSE = partial(kf.tensors, min_value=-2, max_value=2, layouts="contiguous")
FAULTS = {}


def faults(*names, **fixed):
    """For a function that takes a fault's name, or "" for none, and the strategy's options."""

    def register(declare):
        for name in names:
            FAULTS[name] = partial(declare, **fixed)
            for suffix, fault in (("ok", ""), ("bad", name)):
                globals()[f"{name}_{suffix}"] = declare(fault, f"{name}_{suffix}", **fixed)
        return declare

    return register


@triton.jit
def write_cache_kernel(new_ptr, pool_ptr, slots_ptr, D: tl.constexpr, FAULT: tl.constexpr):
    token, d = tl.program_id(0), tl.arange(0, D)
    slot = tl.load(slots_ptr + token)
    is_padding = slot < 0 if FAULT != "padding_slot" else False
    tl.store(pool_ptr + slot * D + d, tl.load(new_ptr + token * D + d), mask=not is_padding)


@triton.jit
def attend_pages_kernel(
    q_ptr,
    pool_ptr,
    table_ptr,
    lengths_ptr,
    owner_ptr,
    out_ptr,
    row_stride,
    S: tl.constexpr,
    D: tl.constexpr,
    FAULT: tl.constexpr,
):
    sequence, s, d = tl.program_id(0), tl.arange(0, S), tl.arange(0, D)
    q, length = tl.load(q_ptr + sequence * D + d), tl.load(lengths_ptr + sequence)
    total, weights = tl.zeros([D], tl.float32), 0.0
    for number in range(tl.cdiv(length, S)):
        page = tl.load(table_ptr + sequence * row_stride + number)
        if FAULT == "shuffled_pages":
            page = tl.load(table_ptr + sequence * row_stride) + number
        if FAULT != "far_pages":
            page = page.to(tl.int64)
        is_live = number * S + s < length
        if FAULT == "partial_page":
            is_live = s < S
        if FAULT == "shared_prefix":
            is_live &= tl.load(owner_ptr + sequence * row_stride + number) == sequence
        at = pool_ptr + page * S * D + s[:, None] * D + d[None, :]
        keys = tl.load(at) if FAULT == "stale_slots" else tl.load(at, mask=is_live[:, None], other=0.0)
        p = tl.where(is_live, tl.exp(tl.sum(keys * q[None, :], 1) / D), 0.0)
        total, weights = total + tl.sum(p[:, None] * keys, 0), weights + tl.sum(p)
    if FAULT != "empty_sequence":
        weights = tl.where(length > 0, weights, 1.0)
    tl.store(out_ptr + sequence * D + d, total / weights)


def decode(q, new, pool, table, lengths, slots, fault):
    out, (_, page_size, width), table = torch.empty_like(q), pool.shape, table.contiguous()
    # The first sequence that has each page.
    owner = (table[:, None, :, None] == table[None, :, None, :]).any(-1).int().argmax(1).contiguous()
    if slots is not None:
        write_cache_kernel[(len(new),)](new, pool, slots, width, fault)
    attend_pages_kernel[(len(q),)](q, pool, table, lengths, owner, out, table.size(1), page_size, width, fault)
    return out


def decoded(q, new, pool, table, lengths, slots):
    pool.flatten(0, 1)[slots[slots >= 0]] = new[slots >= 0]
    keys = [pool[pages].flatten(0, 1)[:length] for pages, length in zip(table.long(), lengths, strict=True)]
    return torch.stack([(k @ query / len(query)).softmax(0) @ k for query, k in zip(q, keys, strict=True)])


@faults("shuffled_pages", "shared_prefix", "partial_page", "empty_sequence", "padding_slot", "stale_slots", "far_pages")
def paged(fault, name, **options):
    cache = kf.paged_cache("B", page_size="S", token="D", max_length="L", **options)
    inputs = {"q": DENSE("B D"), "new": DENSE("B D"), "pool": cache.pool(), "table": cache.block_table}
    inputs |= {"lengths": cache.lengths, "slots": cache.slots}
    sizes = {"B": (1, 4), "S": [2, 4], "D": [4], "L": (1, 20)}
    return kf.op(inputs=inputs, sizes=sizes, mutates="pool", torch_reference=decoded, name=name)(
        partial(decode, fault=fault)
    )


@triton.jit
def causal_sum_kernel(k_ptr, q_offsets_ptr, k_offsets_ptr, out_ptr, FAULT: tl.constexpr):
    sequence, i = tl.program_id(0), tl.arange(0, 64)
    q_start, k_start = tl.load(q_offsets_ptr + sequence), tl.load(k_offsets_ptr + sequence)
    queries, keys = tl.load(q_offsets_ptr + sequence + 1) - q_start, tl.load(k_offsets_ptr + sequence + 1) - k_start
    cached = keys - queries
    if FAULT == "prefill":
        cached = tl.maximum(cached, 1)
    if FAULT == "chunked_prefill":
        cached = tl.where(queries == 1, cached, 0)
    if FAULT == "decode":
        cached = tl.where(queries == 1, tl.maximum(cached - 1, 0), cached)
    k = tl.load(k_ptr + k_start + i, mask=i < keys, other=0.0)
    sums = tl.sum(tl.where(i[None, :] <= cached + i[:, None], k[None, :], 0.0), 1)
    tl.store(out_ptr + q_start + i, sums, mask=i < queries)


def causal_sums(k, q_offsets, k_offsets, tokens, fault):
    out = k.new_empty(tokens)
    causal_sum_kernel[(len(q_offsets) - 1,)](k, q_offsets, k_offsets, out, fault)
    return out


def summed(k, q_offsets, k_offsets, tokens):
    parts = k.split(k_offsets.diff().tolist())
    return torch.cat([part.cumsum(0)[-new:] for part, new in zip(parts, q_offsets.diff(), strict=True)])


@faults("prefill", "chunked_prefill", "decode")
def mixed(fault, name, **options):
    batch = kf.mixed_batch("B", tokens="T", cached="C", **options)
    inputs = {
        "q_offsets": batch.query_offsets,
        "k_offsets": batch.key_offsets,
        "k": DENSE("T+C"),
        "tokens": kf.size("T"),
    }
    sizes = {"B": (1, 5), "T": (1, 30), "C": (0, 30)}
    return kf.op(inputs=inputs, sizes=sizes, torch_reference=summed, name=name)(partial(causal_sums, fault=fault))


@triton.jit
def scatter_kernel(x_ptr, index_ptr, out_ptr, stride, FAULT: tl.constexpr):
    """Without atomics, so it is right only for distinct indices."""
    i = tl.program_id(0).to(tl.int64)
    index = tl.load(index_ptr + i * stride)
    if FAULT == "padding_index":
        index = tl.maximum(index, 0)
    if FAULT == "permutation":
        i, index = tl.where(index < 0, i, index), tl.where(index < 0, index, i)
    tl.store(out_ptr + index, tl.load(x_ptr + i), mask=index >= 0)


def scatter(x, index, length, fault):
    out = x.new_zeros(length)
    scatter_kernel[(len(x),)](x, index, out, index.stride(0), fault)
    return out


def scattered(x, index, length):
    return x.new_zeros(length).index_copy(0, index[index >= 0], x[index >= 0])


@faults("padding_index")
def distinct(fault, name, **options):
    inputs = {"x": DENSE("N"), "index": kf.distinct_indices("N", below="M", **options), "length": kf.size("M")}
    sizes = {"N": (1, 20), "M": (1, 30)}
    return kf.op(inputs=inputs, sizes=sizes, torch_reference=scattered, name=name)(partial(scatter, fault=fault))


@faults("permutation")
def permuted(fault, name, **options):
    inputs = {"x": DENSE("N"), "index": kf.permutations("N", **options), "length": kf.size("N")}
    return kf.op(inputs=inputs, sizes={"N": (1, 20)}, torch_reference=scattered, name=name)(
        partial(scatter, fault=fault)
    )


@triton.jit
def expert_mean_kernel(x_ptr, ids_ptr, out_ptr, tokens, top_k, row_stride, experts, FAULT: tl.constexpr):
    expert, t, k = tl.program_id(0), tl.arange(0, 32), tl.arange(0, 4)
    is_pick = (t[:, None] < tokens) & (k[None, :] < (1 if FAULT == "top_k" else top_k))
    ids = tl.load(ids_ptr + t[:, None] * row_stride + k[None, :], mask=is_pick, other=0)
    if FAULT == "other_rank":
        ids = (ids + experts) % experts
    is_mine = tl.max((is_pick & (ids == expert)).to(tl.int32), 1)
    if FAULT == "one_expert":  # It has room for all tokens but one.
        is_mine &= (tl.cumsum(is_mine, 0) < tokens) | (tokens == 1) | (top_k == experts)
    count = tl.sum(is_mine) if FAULT == "empty_expert" else tl.maximum(tl.sum(is_mine), 1)
    tl.store(out_ptr + expert, tl.sum(tl.load(x_ptr + t, mask=is_mine > 0, other=0.0)) / count)


def expert_means(x, ids, experts, fault):
    out = x.new_empty(experts)
    expert_mean_kernel[(experts,)](x, ids, out, *ids.shape, ids.stride(0), experts, fault)
    return out


def averaged(x, ids, experts):
    picks = (ids == torch.arange(experts)[:, None, None]).any(-1)
    return (picks * x).sum(1) / picks.sum(1).clamp(min=1)


@faults("top_k", "empty_expert", "one_expert", "other_rank")
def routed(fault, name, **options):
    inputs = {"x": DENSE("T"), "ids": kf.routing("T", experts="E", top_k="K", **options).ids, "experts": kf.size("E")}
    sizes = {"T": (1, 32), "E": (1, 8), "K": (1, 4)}
    return kf.op(inputs=inputs, sizes=sizes, torch_reference=averaged, name=name)(partial(expert_means, fault=fault))


@triton.jit
def dequantise_kernel(
    values_ptr, scales_ptr, out_ptr, n, rows_per_scale, group, scales_per_row, FORMAT: tl.constexpr, FAULT: tl.constexpr
):
    row, i = tl.program_id(0), tl.program_id(1) * 8 + tl.arange(0, 8)
    if FORMAT == "int4" or FORMAT == "mxfp4":
        half = 1 - i % 2 if FAULT == "int4" else i % 2
        code = tl.load(values_ptr + (row * n + i) // 2, mask=i < n, other=0).to(tl.int32) >> 4 * half & 15
        size = tl.where(code & 6 == 0, (code & 1) * 0.5, (1 + (code & 1) * 0.5) * tl.exp2((code >> 1 & 3) - 1.0))
        if FAULT == "mxfp4":
            size = (1 + (code & 1) * 0.5) * tl.exp2((code >> 1 & 3) - 1.0)
        x = (code - (code & 8) * 2).to(tl.float32) if FORMAT == "int4" else tl.where(code > 7, -size, size)
    else:
        x = tl.load(values_ptr + row * n + i, mask=i < n).to(tl.float32)
        if FAULT == "int8":
            x = tl.maximum(x, -127)
    column = i // group
    if FAULT == "odd_group":  # It takes a tile to lie in one group, unless the groups divide it.
        column = tl.where(8 % group == 0, column, tl.program_id(1) * 8 // group)
    if FAULT == "partial_group":
        column = tl.minimum(column, tl.maximum(n // group, 1) - 1)
    row_of_scales = 0 if FAULT == "fp8_row" or FAULT == "fp8_block" else row // rows_per_scale
    scale = tl.load(scales_ptr + row_of_scales * scales_per_row + column, mask=i < n).to(tl.float32)
    if FORMAT == "mxfp4" or FORMAT == "mxfp8":
        scale = tl.exp2(scale - (128 if FAULT == "mxfp8" else 127))
    tl.store(out_ptr + row * n + i, x / scale if FAULT == "fp8_tensor" else x * scale, mask=i < n)


def dequantise(values, scales, group, form, per, fault):
    rows, n = len(values), values.size(1) * (2 if form.endswith("4") else 1)
    block = {"tensor": (rows, n), "row": (1, n), "G": (1, group), None: (1, 32)}.get(per, per)
    out = torch.empty(rows, n, device=values.device)
    dequantise_kernel[rows, triton.cdiv(n, 8)](values, scales, out, n, *block, scales.size(-1), form, fault)
    return out


def quantised(fault, name, form, per, length="2*N", groups=(1, 40)):
    w = kf.quantised(f"M {length}", form, per=per)
    return kf.op(
        inputs={"values": w.values, "scales": w.scales, "group": kf.size("G")},
        sizes={"M": (1, 6), "N": (1, 40), "G": groups},
        torch_reference=lambda values, scales, group: w.dequantise(values, scales, group=group if per == "G" else None),
        result_dtypes="float32",
        name=name,
    )(partial(dequantise, form=form, per=per, fault=fault))


faults("int8", form="int8", per="row")(quantised)
faults("int4", "odd_group", "partial_group", form="int4", per="G")(quantised)
faults("fp8_tensor", form="float8_e4m3fn", per="tensor")(quantised)
faults("fp8_row", form="float8_e5m2", per="row")(quantised)
faults("fp8_block", form="float8_e4m3fn", per=(2, 16))(quantised)
faults("mxfp4", form="mxfp4", per=None)(quantised)
faults("mxfp8", form="mxfp8", per=None)(quantised)


@triton.jit
def masked_mean_kernel(v_ptr, mask_ptr, out_ptr, queries, keys, FAULT: tl.constexpr):
    batch, query, k = tl.program_id(0), tl.program_id(1), tl.arange(0, 16)
    sees = tl.load(mask_ptr + (batch * queries + query) * keys + k, mask=k < keys, other=0) != 0
    if FAULT == "causal":  # It takes every query's mask to be the last one's.
        sees = tl.load(mask_ptr + (batch * queries + queries - 1) * keys + k, mask=k < keys, other=0) != 0
    if FAULT == "window" or FAULT == "left_padding":  # It takes a mask to begin at the first key.
        sees = k < tl.sum(sees.to(tl.int32))
    if FAULT == "right_padding":
        sees = (k < keys) & (k >= keys - tl.sum(sees.to(tl.int32)))
    count = tl.sum(sees.to(tl.int32)) if FAULT == "masked_row" else tl.maximum(tl.sum(sees.to(tl.int32)), 1)
    tl.store(out_ptr + batch * queries + query, tl.sum(tl.load(v_ptr + batch * keys + k, mask=sees, other=0.0)) / count)


def masked_means(v, mask, fault):
    out = v.new_empty(mask.shape[:2])
    masked_mean_kernel[out.shape](v, mask.contiguous(), out, *mask.shape[1:], fault)
    return out


@faults("causal", "window", "left_padding", "right_padding", "masked_row")
def masked(fault, name, **options):
    return kf.op(
        inputs={"v": DENSE("B K"), "mask": kf.attention_mask("B Q K", **options)},
        sizes={"B": (1, 3), "Q": (1, 8), "K": (1, 16)},
        torch_reference=lambda v, mask: (mask * v[:, None]).sum(-1) / mask.sum(-1).clamp(min=1),
        name=name,
    )(partial(masked_means, fault=fault))
