"""A differential fuzzer for GPU kernels.

The names below load on first use, so that the `fuzz` command never pays for torch or Hypothesis.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kernelfuzz.model.versions import VERSION

if TYPE_CHECKING:
    from kernelfuzz.aten.declare import aten_ops as aten_ops
    from kernelfuzz.campaign.api import fuzz as fuzz
    from kernelfuzz.campaign.api import replay as replay
    from kernelfuzz.campaign.results import Finding as Finding
    from kernelfuzz.campaign.results import Result as Result
    from kernelfuzz.campaign.results import RunError as RunError
    from kernelfuzz.declaration.module import module as module
    from kernelfuzz.declaration.op import Op as Op
    from kernelfuzz.declaration.op import op as op
    from kernelfuzz.declaration.standalone_script import definitions as definitions
    from kernelfuzz.declaration.state_machine import initialize as initialize
    from kernelfuzz.declaration.state_machine import rule as rule
    from kernelfuzz.declaration.state_machine import state_machine as state_machine
    from kernelfuzz.model.case.tensor import Tensor as Tensor
    from kernelfuzz.model.errors import DeclarationError as DeclarationError
    from kernelfuzz.model.errors import Invalid as Invalid
    from kernelfuzz.model.errors import OwnAssertion as OwnAssertion
    from kernelfuzz.model.errors import Unspecified as Unspecified
    from kernelfuzz.strategies.attention_masks import attention_mask as attention_mask
    from kernelfuzz.strategies.batches import mixed_batch as mixed_batch
    from kernelfuzz.strategies.experts import routing as routing
    from kernelfuzz.strategies.forms import int_forms as int_forms
    from kernelfuzz.strategies.forms import sequence_forms as sequence_forms
    from kernelfuzz.strategies.indices import distinct_indices as distinct_indices
    from kernelfuzz.strategies.indices import indices as indices
    from kernelfuzz.strategies.indices import permutations as permutations
    from kernelfuzz.strategies.jagged import offsets as offsets
    from kernelfuzz.strategies.layouts import LAYOUTS as LAYOUTS
    from kernelfuzz.strategies.options import together as together
    from kernelfuzz.strategies.pads import pad_modes as pad_modes
    from kernelfuzz.strategies.pads import pads as pads
    from kernelfuzz.strategies.paged_cache import paged_cache as paged_cache
    from kernelfuzz.strategies.quantisation import quantised as quantised
    from kernelfuzz.strategies.scope import dtype as dtype
    from kernelfuzz.strategies.scope import provoke as provoke
    from kernelfuzz.strategies.shapes import size as size
    from kernelfuzz.strategies.sharing import fused as fused
    from kernelfuzz.strategies.tensors import tensors as tensors
    from kernelfuzz.strategies.tensors import views as views
    from kernelfuzz.strategies.windows import interleave_offsets as interleave_offsets
    from kernelfuzz.strategies.windows import tiles as tiles

__version__ = VERSION

_HOMES = {
    "DeclarationError": "model.errors",
    "Finding": "campaign.results",
    "Invalid": "model.errors",
    "LAYOUTS": "strategies.layouts",
    "Op": "declaration.op",
    "OwnAssertion": "model.errors",
    "Result": "campaign.results",
    "RunError": "campaign.results",
    "Tensor": "model.case.tensor",
    "Unspecified": "model.errors",
    "aten_ops": "aten.declare",
    "attention_mask": "strategies.attention_masks",
    "definitions": "declaration.standalone_script",
    "distinct_indices": "strategies.indices",
    "dtype": "strategies.scope",
    "fused": "strategies.sharing",
    "fuzz": "campaign.api",
    "indices": "strategies.indices",
    "initialize": "declaration.state_machine",
    "int_forms": "strategies.forms",
    "interleave_offsets": "strategies.windows",
    "mixed_batch": "strategies.batches",
    "module": "declaration.module",
    "offsets": "strategies.jagged",
    "op": "declaration.op",
    "pad_modes": "strategies.pads",
    "pads": "strategies.pads",
    "paged_cache": "strategies.paged_cache",
    "permutations": "strategies.indices",
    "provoke": "strategies.scope",
    "quantised": "strategies.quantisation",
    "replay": "campaign.api",
    "routing": "strategies.experts",
    "rule": "declaration.state_machine",
    "sequence_forms": "strategies.forms",
    "size": "strategies.shapes",
    "state_machine": "declaration.state_machine",
    "tensors": "strategies.tensors",
    "tiles": "strategies.windows",
    "together": "strategies.options",
    "views": "strategies.tensors",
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
