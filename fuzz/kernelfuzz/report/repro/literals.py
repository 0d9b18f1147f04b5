"""Writes a case's values as Python source. Whatever a corpus file holds comes out as a literal."""

import base64
import math
import textwrap
import zlib
from dataclasses import dataclass

import numpy as np

from kernelfuzz.model.case.case import TorchDtype
from kernelfuzz.model.case.dtypes import DTYPES, Array, family_of

#: An array with more numbers is compressed: nobody would read it, and it would bury the rest of the script.
_SPELT_OUT = 128
_WIDTH = 100


@dataclass(frozen=True)
class Expression:
    """Source that we have written ourselves, such as that for a tensor."""

    source: str


def literal(value: object) -> str:
    match value:
        case Expression(source):
            return source
        case TorchDtype(name):
            return torch_dtype(name)
        case np.generic() if value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1:
            return f"np.{value.dtype.name}({literal(value.item())})"
        case np.generic():
            return literal(float(value.item()))
        case float() if not math.isfinite(value):
            return repr(value).replace("nan", "np.nan").replace("inf", "np.inf")
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case tuple():
            return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
        case dict():
            return f"{{{', '.join(f'{literal(key)}: {literal(item)}' for key, item in value.items())}}}"
        case slice():
            return f"slice{literal((value.start, value.stop, value.step))}"
    return ascii(value)


def torch_dtype(name: str) -> str:
    return f"torch.{DTYPES[name].name}"


def numbers(array: Array, *, is_cast: bool = False) -> str:
    """The source of a flat list. With `is_cast`, it has only the digits that survive a cast to the array's dtype."""
    flat = array.ravel()
    wide = flat.astype(np.float64) if family_of(array.dtype.name) == "float" else flat
    if flat.size > 8 and flat.tobytes() == flat[:1].tobytes() * flat.size:
        return f"{numbers(flat[:1], is_cast=is_cast)} * {flat.size}"
    if flat.size > _SPELT_OUT:
        stored = flat if flat.dtype.isbuiltin == 1 else flat.astype(np.float32)
        text = base64.b64encode(zlib.compress(stored.tobytes(), 9)).decode()
        lines = "".join(f'    "{text[start : start + _WIDTH]}"\n' for start in range(0, len(text), _WIDTH))
        return f'unpack("{stored.dtype.name}",\n{lines})'
    values = wide.tolist()
    if is_cast and wide is not flat:
        short = np.array([float(str(value)) for value in flat])
        values = short.tolist() if short.astype(flat.dtype).tobytes() == flat.tobytes() else values
    words = literal(values)
    return (
        words
        if len(words) < _WIDTH - 30
        else "[\n" + textwrap.indent(textwrap.fill(words[1:-1], _WIDTH, break_on_hyphens=False), "    ") + ",\n]"
    )
