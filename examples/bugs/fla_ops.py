"""fla's softmax. Needs fla-core and einops."""

from fla.ops.utils import softmax_fwd

import kernelfuzz as kf


@kf.op(inputs={"x": kf.tensors("*batch D")}, sizes={"D": (1, 2048)}, torch_reference=lambda x: x.softmax(-1))
def softmax(x):
    return softmax_fwd(x)
