"""What is read from recorded calls, before any trial."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from kernelfuzz.record.calls import Call, Callee, Named, Recording, Sort
from kernelfuzz.record.declare.choice import choose
from kernelfuzz.record.declare.draft import draft_of
from kernelfuzz.record.declare.forms import forms_of
from kernelfuzz.record.declare.source import Imports, Writer
from kernelfuzz.record.watch.arguments import described, within_limits


def callee(name, sort=Sort.FUNCTION, module="library.ops"):
    return Callee(sort, Named(module, name))


def call(**given):
    labels, options = {}, {"is_simulated": True, "doubts_zeros": False}
    arguments = {name: described(within_limits(value), name, labels, **options) for name, value in given.items()}
    return Call(callee("f"), (), arguments, tuple(given), frozenset(), returns_tensors=True)


def noise(*shape):
    return torch.linspace(-1, 1, torch.Size(shape).numel(), device="cuda").view(shape)


def text_of(*calls):
    (form,) = forms_of(calls)
    return Writer(draft_of(form, is_helper=False), Imports(Path())).declaration("f")


def labels(count, below, *more):
    return torch.tensor([*more, *(7 * number % below for number in range(count - len(more)))])


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([call(a=noise(3, 5), b=noise(5, 7)), call(a=noise(4, 4), b=noise(4, 9))], ['"A B"', '"B C"']),
        ([call(x=noise(3, 10), cos=noise(3, 5))], ['"A 2*B"', '"A B"']),
        ([call(x=noise(3, 5, 7), y=noise(15))], ['"A*B"']),
        ([call(x=noise(5, 300), scales=noise(5, 3)), call(x=noise(5, 130), scales=noise(5, 2))], ["(B+127)//128"]),
        ([call(q=noise(5, 12, 7), k=noise(5, 4, 7))], ['"A D*E C"', '"A D C"']),
        ([call(x=noise(5, 7), width=7, dim=1)], ['"width": kf.size("B")', '"dim": 1']),
        ([call(x=noise(5, 12), num_groups=4)], ['"A 4*B"']),
        ([call(w=noise(5, 32), bits=4), call(w=noise(5, 64), bits=8)], ['kf.size("B//8")', '"B": [32, 64]']),
        ([call(x=noise(3, 50), k=8)], ['"B": (8, ']),
        ([call(x=noise(40, 11), target=labels(40, 11, -100))], ['kf.indices("A", below="B", extra=[-100])']),
        ([call(x=noise(9, 5), rows=torch.tensor([8, 0, 5]))], ['kf.distinct_indices("C", below="A"']),
        ([call(ids=labels(40, 6), n=6), call(ids=labels(50, 9), n=9)], ['kf.indices("A", below=6']),
        ([call(x=noise(8, 3), y=noise(7)), call(x=noise(90, 3), y=noise(99))], ['"A+D-1"']),
        ([call(x=noise(9, 7), cu=torch.tensor([0, 2, 9]), max_len=7)], ['total="A", min_length=1', 'kf.size("A")']),
        ([call(x=noise(3, 9), lengths=torch.tensor([9, 2, 4]))], ['below="B+1", min_value=1']),
        ([call(x=noise(5, 7), bias=torch.full((5, 7), -torch.inf).triu(1))], ["kf.attention_mask("]),
        ([call(x=noise(5), keep=noise(5) > 0)], ['dtypes="bool"']),
        ([call(p=torch.tensor([0.031, 0.92]))], ["min_value=0.03, max_value=1"]),
        ([call(x=noise(9, 3), experts=torch.tensor([0, 0, 1, 2, 4, 4, 5, 7, 8]))], ["kf.views(", '"9 3"']),
        ([call(x=noise(5), a=1.5, b="u"), call(x=noise(5), a=2.5, b="v")], ['(1.5, "u"), (2.5, "v")']),
        ([call(x=noise(5), w=None), call(x=noise(5), w=noise(5))], ["st.sampled_from([None, kf.tensors("]),
    ],
)
def test_a_relation_that_held_in_all_calls_is_kept(calls, expected):
    text = text_of(*calls)
    assert [part for part in expected if part not in text] == [], text


def test_a_weight_that_is_sometimes_transposed_gives_two_ops():
    plain, turned = call(x=noise(3, 5), w=noise(5, 7), t=False), call(x=noise(4, 11), w=noise(13, 11), t=True)
    assert len(forms_of([plain, turned])) == 2


def test_a_long_list_cannot_be_declared():
    assert "over 128 items" in call(x=noise(3), rows=[*range(1000)]).lack


def chosen(*chain, **outcomes):
    """`chain` has the calls around one launch, innermost first."""
    calls = [
        replace(call(x=noise(3)), callee=each, callers=chain[number + 1 :], is_launcher=not number)
        for number, each in enumerate(chain)
    ]
    calls[-1] = replace(calls[-1], **outcomes)
    return [each.named.name for each in choose(Recording(calls)).calls]


def test_the_op_is_the_innermost_function_that_users_are_meant_to_call():
    function = callee("NormFunction", Sort.AUTOGRAD)
    assert chosen(callee("softmax"), callee("attention")) == ["softmax"]
    assert chosen(callee("_launch"), callee("softmax"), callee("attention")) == ["softmax"]
    assert chosen(callee("softmax_fwd"), callee("softmax")) == ["softmax"]
    assert chosen(callee("row_stats"), function, callee("Norm", Sort.MODULE)) == ["NormFunction"]
    assert chosen(callee("_launch"), callee("Norm", Sort.MODULE)) == ["Norm"]
    assert chosen(callee("_softmax"), callee("check"), returns_tensors=False) == ["_softmax"]
    assert chosen(callee("_softmax"), callee("model", module="project")) == ["_softmax"]
