import json
import math

import msgspec
import numpy as np
import pytest

import kernelfuzz as kf
from kernelfuzz.model.case.case import Case, TorchDtype
from kernelfuzz.model.case.codec import DecodeBudget, decode, encode
from kernelfuzz.model.case.dtypes import DTYPES
from kernelfuzz.model.case.tensor import Tensor
from support import draws, tensor


def through_json(value):
    return decode(json.loads(json.dumps(encode(value, {}), allow_nan=False)), DecodeBudget(), {})


def test_any_tensor_comes_back_bit_for_bit():
    for drawn in draws(kf.tensors("*shape", dtypes=list(DTYPES), allow_nan=True, allow_infinity=True)):
        back = through_json(drawn)
        assert (back.dtype, back.layout, back.data) == (drawn.dtype, drawn.layout, drawn.data)


@pytest.mark.parametrize(
    "value",
    [
        None, True, 2**70, -0.0, 1.0, math.inf, math.nan, "nan", [1, (2, [3])], (), {"tensor": 1},
        slice(1, None, 2), np.int32(-3), np.float16(0.1), np.float64(0.1), np.bool_(True), TorchDtype("bfloat16"),
    ],
    ids=repr,
)  # fmt: skip
def test_other_arguments_keep_their_value_and_type(value):
    assert repr(through_json(value)) == repr(value)


def test_values_are_readable_when_small_and_compressed_when_large():
    assert encode(tensor([0.1, -math.inf, math.nan]), {})["tensor"]["values"] == [0.1, "-inf", "nan"]
    assert len(json.dumps(encode(tensor(np.zeros(100_000)), {}))) < 2000


def test_a_nan_keeps_its_payload():
    odd = Tensor.of(np.array([0xFFC00123], np.uint32).view(np.float32))
    assert through_json(odd) == odd


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dtype": "float23"}, "Did you mean 'float32'"),
        ({"strides": [1, 1]}, "differ in length"),
        ({"strides": [-1]}, "outside its storage"),
        ({"offset": -1}, "outside its storage"),
        ({"strides": [2**40]}, "more than"),
        ({"strides": [0]}, "share an address"),
        ({"values": [1]}, "needs 2 values"),
        ({"values": [1, 2.5]}, "2.5 is not a value of dtype int8"),
        ({"values": [1, 128]}, "128 is not a value"),
        ({"dtype": "float16", "values": [1, 1e6]}, "too large"),
        ({"values": None}, "either"),
        ({"values": None, "zlib": "AAAA"}, "damaged"),
        ({"stride": [1]}, "unknown field"),
    ],
)
def test_a_bad_tensor_is_refused_with_the_cause(change, cause):
    with pytest.raises((ValueError, msgspec.ValidationError), match=cause):
        decode({"tensor": encode(tensor([1, 2], "int8"), {})["tensor"] | change}, DecodeBudget(), {})


def test_new_values_alone_make_no_distinct_case():
    def case(x, eps=1):
        return Case({"x": x, "eps": eps})

    first = case(tensor([1, 2]))
    assert case(tensor([3, 4])).structure() == first.structure()
    assert case(tensor([3, 4])).digest() != first.digest()
    others = [tensor([1]), tensor([1, 2], "int8"), tensor([1, 2], strides=(2,)), tensor([1, 2], offset=1)]
    assert len({c.structure() for c in [first, case(tensor([1, 2]), eps=1.0), *map(case, others)]}) == 6
