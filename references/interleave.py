"""Every second element of a window on the last axis."""

from kernelfuzz import Invalid
from kernelfuzz.references.arguments import Array, integer


def _halves(x: Array, offset: object, pairs: int, base: object) -> tuple[Array, Array]:
    """Views into `x`."""
    start = integer("base", base, least=0) + integer("offset", offset, least=0)
    stop = start + 2 * pairs
    if x.ndim == 0 or stop > x.shape[-1]:
        raise Invalid("the window ends past the last axis")
    return x[..., start:stop:2], x[..., start + 1 : stop : 2]


def deinterleave(x: Array, offset: object, n: object, base: object = 0) -> tuple[Array, Array]:
    return _halves(x, offset, integer("n", n, least=0), base)


def interleave(even: Array, odd: Array, out: Array, offset: object, base: object = 0) -> Array:
    if even.ndim == 0:
        raise Invalid("the halves have no axis")
    targets = _halves(out, offset, even.shape[-1], base)
    for half, target in zip((even, odd), targets, strict=True):
        if half.shape != target.shape or half.dtype != target.dtype:
            raise Invalid("the halves and out differ in shape or dtype")
    targets[0][...], targets[1][...] = even, odd
    return out
