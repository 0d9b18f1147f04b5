"""An op with a `check` function in place of a reference."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import kernelfuzz as kf
from kernelfuzz.model.case.fill import Fill
from samples.large import filled, large
from support import outcome, search, source_line, tensor, verdict


def is_dropout(result, x):
    kept = result != 0
    torch.testing.assert_close(result[kept], 2 * x[kept])
    assert abs(kept.sum() - x.numel() / 2) <= 3 * x.numel() ** 0.5 + 1, "not about half are kept"


def checked(function, check=is_dropout, **options):
    inputs = {"x": kf.tensors("N", min_value=1, max_value=4)}
    return kf.op(inputs=inputs, sizes={"N": (1, 400)}, check=check, **options)(function)


def test_a_random_result_passes_and_each_broken_property_names_its_line():
    assert search(checked(lambda x: F.dropout(x, 0.5)), 60) == (None, None)
    unscaled, unfair = (search(checked(faulty))[1] for faulty in (lambda x: F.dropout(x, 0.5) / 2, lambda x: 2 * x))
    assert "assert_close" in source_line(unscaled.site) and "not about half are kept" in unfair.details
    assert unscaled.signature != unfair.signature


@pytest.mark.parametrize(("holds", "expected"), [(True, "passed"), (False, "wrong-value")])
@pytest.mark.parametrize("form", [bool, lambda holds: torch.tensor([True, holds])])
def test_a_check_may_return_its_verdict(holds, form, expected):
    assert outcome(checked(lambda x: x, lambda result, x: form(holds)), x=tensor([1])) == expected


def test_it_gets_the_results_as_they_were_returned_and_the_inputs_as_they_were_before():
    def check(result, x):
        assert (result["sum"].item(), result["more"][0], x.tolist()) == (5, None, [1, 2])

    op = checked(lambda x: {"sum": x.add_(1).sum(), "more": (None, x)}, check, mutates="x")
    assert verdict(op, x=tensor([1, 2])).compared == 3


def test_memory_is_still_checked():
    def anything(result, x):
        return True

    assert outcome(checked(lambda x: torch.empty_like(x), anything), x=tensor([1])) == "unwritten-output"
    assert outcome(checked(lambda x: x.add_(1), anything), x=tensor([1])) == "input-modified"


def test_gradients_count_as_checked_only_if_the_check_takes_them():
    def check(result, x, upstream, gradients):
        return torch.allclose(gradients["x"], upstream["result"] * result / x)

    x = replace(tensor([1, 2, 3, 4] * 9), grad=True)
    assert verdict(checked(lambda x: F.dropout(x, 0.5), check), x=x).has_gradients
    assert outcome(checked(lambda x: F.dropout(x, 0.5).detach() + x - x.detach(), check), x=x) == "wrong-value"
    assert verdict(checked(lambda x: F.dropout(x, 0.5)), x=x).has_gradients is False


def test_a_large_case_is_checked_too():
    case = large(x=filled((300_000,), "float32", Fill(1.0, 2.0, 5)))
    assert outcome(checked(lambda x: F.dropout(x, 0.5)), case) == "passed"
    assert outcome(checked(lambda x: 2 * x), case) == "wrong-value"


def test_a_check_may_decline_a_case():
    def check(result, x):
        raise kf.Unspecified("too short")

    judged = verdict(checked(lambda x: x, check), x=tensor([1]))
    assert judged.is_exempt and "too short" in judged.reason


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        (lambda x: True, "cannot be called with the result and the keywords x"),
        (lambda result, x: result[5], "the check failed at .*IndexError"),
        (lambda result, x: x, "no bool"),
    ],
)
def test_a_mistake_in_the_check_is_no_finding(check, cause):
    with pytest.raises(kf.DeclarationError, match=cause):
        verdict(checked(lambda x: x, check), x=tensor([1]))


@pytest.mark.parametrize(("beside", "cause"), [({"reference": abs}, "Keep one"), ({"atol": 1}, "does nothing")])
def test_it_stands_alone(beside, cause):
    with pytest.raises(kf.DeclarationError, match=cause):
        checked(abs, **beside)
