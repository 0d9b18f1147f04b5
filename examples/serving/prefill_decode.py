"""fla's gated delta rule: a chunked prefill, and then recurrent decode steps on its state. It needs fla-core."""

from functools import partial

import torch
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

import kernelfuzz as kf


def token_by_token(state, q, k, v, g, beta):
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    h, out = state.h[0], []
    for t in range(q.shape[1]):
        h = h * g[0, t].exp()[:, None, None]
        miss = v[0, t] - (k[0, t][..., None] * h).sum(1)
        h = h + k[0, t][..., None] * (beta[0, t][:, None] * miss)[:, None]
        out.append((q[0, t][..., None] * h).sum(1))
    state.h = h[None]
    return (torch.stack(out)[None] * q.shape[-1] ** -0.5).to(v.dtype)


def step(kernel, state, **tokens):
    out, state.h = kernel(**tokens, initial_state=state.h, output_final_state=True, use_qk_l2norm_in_kernel=True)
    return out


# fmt: off
real = partial(kf.tensors, min_value=-2, max_value=2)
tokens = {"q": real("1 T H K"), "k": real("1 T H K"), "v": real("1 T H V"),
          "g": real("1 T H", max_value=0, dtypes="float32"), "beta": real("1 T H", min_value=0, max_value=1)}
prefill = kf.initialize(name="prefill", inputs=tokens, sizes={"T": (1, 200)}, torch_reference=token_by_token)
decode = kf.rule(name="decode", inputs=tokens, sizes={"T": 1}, torch_reference=token_by_token)

prefill_decode = kf.state_machine(
    prefill(partial(step, chunk_gated_delta_rule)), decode(partial(step, fused_recurrent_gated_delta_rule)),
    name="prefill_decode", state={"h": real("1 H K V", dtypes="float32")}, dtypes=["bfloat16", "float16"],
    sizes={"H": (1, 2), "K": [16, 32, 60], "V": [16, 32, 100]})
