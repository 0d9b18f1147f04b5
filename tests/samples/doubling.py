"""Two quick ops, for tests of what starts a run."""

import kernelfuzz as kf

declare = kf.op(inputs={"x": kf.tensors("N")}, reference=lambda x: 2 * x)


@declare
def right(x):
    return x + x


@declare
def wrong(x):
    return x + x.abs()
