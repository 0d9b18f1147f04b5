"""The dtypes under CUDA's autocast. On a GPU these tests check the table itself."""

import pytest
import torch
import torch.nn.functional as F

import kernelfuzz as kf
from support import outcome, tensor

LOW, FULL = torch.bfloat16, torch.float32


class Custom(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=FULL)
    def forward(context, x):
        return x @ x


def switched_off(low, full):
    with torch.autocast(low.device.type, enabled=False):
        return full @ full


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda low, full: F.linear(full, full), LOW),
        (lambda low, full: torch.einsum("ij,ij->ij", full, full), LOW),
        (lambda low, full: full.mv(full[0]), LOW),
        (lambda low, full: low + low, LOW),
        (lambda low, full: low.addcmul(low, low), LOW),
        (lambda low, full: low[0].dot(full[0]), FULL),
        (lambda low, full: low.softmax(-1), FULL),
        (lambda low, full: low.sum(), FULL),
        (lambda low, full: low.long().sum(0), torch.int64),
        (lambda low, full: low.double().exp(), torch.float64),
        (lambda low, full: low**2, FULL),
        (lambda low, full: F.layer_norm(low, (2,), full[0]), FULL),
        (lambda low, full: Custom.apply(low), FULL),
        (lambda low, full: full.to(torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled() else FULL), LOW),
        (switched_off, FULL),
    ],
)
def test_a_function_runs_in_the_dtype_that_it_has_on_a_gpu(function, dtype):
    seen = []

    def op(x):
        with torch.autocast("cuda", LOW):
            seen.append(function(x.to(LOW), x).dtype)
        seen.append((x @ x).dtype)
        return x + 0

    assert outcome(kf.op(inputs={}, reference=lambda x: x)(op), x=tensor([[1, 2], [3, 4]])) == "passed"
    assert seen[:2] == [dtype, FULL]
