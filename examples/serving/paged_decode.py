"""One decode step of conch: it writes each sequence's new token to a paged cache, and attends over the cache.

It needs conch-triton-kernels. Release 1.3 gives NaN for an empty sequence, and its page offsets wrap around in 32 bits.
"""

import torch
from conch.ops.attention.paged_attention import paged_attention
from conch.ops.vllm.reshape_and_cache import reshape_and_cache

import kernelfuzz as kf


def gathered(q, k, v, k_cache, v_cache, table, lengths, slots):
    for pool, new in ((k_cache, k), (v_cache, v)):
        pool.flatten(0, 1)[slots[slots >= 0]] = new[slots >= 0]
    rows, group = [], q.shape[1] // k.shape[1]
    for query, pages, length in zip(q, table.long(), lengths.tolist(), strict=True):
        keys, values = (pool[pages].flatten(0, 1)[:length].repeat_interleave(group, 1) for pool in (k_cache, v_cache))
        scores = torch.einsum("hd,jhd->hj", query, keys) * q.shape[-1] ** -0.5
        rows.append(torch.einsum("hj,jhd->hd", scores.softmax(-1), values))
    return torch.stack(rows)


# fmt: off
cache = kf.paged_cache("B", page_size="S", token="H D", max_length="L")
q, kv = (kf.tensors(shape, min_value=-3, max_value=3, layouts="contiguous") for shape in ("B H*G D", "B H D"))


@kf.op(
    inputs={"q": q, "k": kv, "v": kv, "k_cache": cache.pool(), "v_cache": cache.pool(),
            "table": cache.block_table, "lengths": cache.lengths, "slots": cache.slots},
    sizes={"B": (1, 4), "L": (1, 256), "S": [16, 32], "H": (1, 2), "G": [1, 2, 4], "D": [16, 64, 96, 128]},
    dtypes=["float32", "float16", "bfloat16"], mutates=["k_cache", "v_cache"], torch_reference=gathered,
)
def paged_decode(q, k, v, k_cache, v_cache, table, lengths, slots):
    reshape_and_cache(k, v, k_cache, v_cache, slots)
    return paged_attention(q, k_cache, v_cache, table, lengths)
