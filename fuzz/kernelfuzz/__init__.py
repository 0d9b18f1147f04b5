"""A differential fuzzer for GPU kernels.

The names below load on first use, so that the `fuzz` command never pays for torch or Hypothesis.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernelfuzz.campaign.calls import fuzz as fuzz
    from kernelfuzz.campaign.calls import replay as replay
    from kernelfuzz.campaign.results import Finding as Finding
    from kernelfuzz.campaign.results import Result as Result
    from kernelfuzz.campaign.results import RunError as RunError
    from kernelfuzz.declaration.op import Op as Op
    from kernelfuzz.declaration.op import op as op
    from kernelfuzz.inputs.forms import int_forms as int_forms
    from kernelfuzz.inputs.forms import sequence_forms as sequence_forms
    from kernelfuzz.inputs.indices import indices as indices
    from kernelfuzz.inputs.jagged import offsets as offsets
    from kernelfuzz.inputs.layouts import LAYOUTS as LAYOUTS
    from kernelfuzz.inputs.pads import pad_modes as pad_modes
    from kernelfuzz.inputs.pads import pads as pads
    from kernelfuzz.inputs.scope import dtype as dtype
    from kernelfuzz.inputs.scope import provoke as provoke
    from kernelfuzz.inputs.shapes import size as size
    from kernelfuzz.inputs.tensors import tensors as tensors
    from kernelfuzz.inputs.tensors import views as views
    from kernelfuzz.inputs.windows import interleave_offsets as interleave_offsets
    from kernelfuzz.inputs.windows import tiles as tiles
    from kernelfuzz.model.errors import DeclarationError as DeclarationError
    from kernelfuzz.model.errors import Invalid as Invalid
    from kernelfuzz.model.errors import Unspecified as Unspecified
    from kernelfuzz.model.tensor import Tensor as Tensor

__version__ = "0.1.0"

_HOMES = {
    "DeclarationError": "model.errors",
    "Finding": "campaign.results",
    "Invalid": "model.errors",
    "LAYOUTS": "inputs.layouts",
    "Op": "declaration.op",
    "Result": "campaign.results",
    "RunError": "campaign.results",
    "Tensor": "model.tensor",
    "Unspecified": "model.errors",
    "dtype": "inputs.scope",
    "fuzz": "campaign.calls",
    "indices": "inputs.indices",
    "int_forms": "inputs.forms",
    "interleave_offsets": "inputs.windows",
    "offsets": "inputs.jagged",
    "op": "declaration.op",
    "pad_modes": "inputs.pads",
    "pads": "inputs.pads",
    "provoke": "inputs.scope",
    "replay": "campaign.calls",
    "sequence_forms": "inputs.forms",
    "size": "inputs.shapes",
    "tensors": "inputs.tensors",
    "tiles": "inputs.windows",
    "views": "inputs.tensors",
}

if not TYPE_CHECKING:  # A visible __getattr__ would let type checkers accept any misspelt name.
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'kernelfuzz' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"kernelfuzz.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*_HOMES, "__version__"]
