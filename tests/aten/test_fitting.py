import pytest
import torch

from kernelfuzz.aten.drawing import as_number_of
from kernelfuzz.aten.free_sizes import free_sizes
from kernelfuzz.aten.overload import overload_named


def groups(name, **arguments):
    return {frozenset(each.places) for each in free_sizes(overload_named(name), arguments, ())}


def test_equal_sizes_stay_tied_only_where_torch_insists():
    assert groups("mm", input=torch.ones(5, 5), mat2=torch.ones(5, 5)) == {
        frozenset([("input", 0)]),
        frozenset([("input", 1), ("mat2", 0)]),
        frozenset([("mat2", 1)]),
    }


def test_a_size_that_must_be_even_keeps_its_factor():
    (halved,) = free_sizes(overload_named("glu"), {"input": torch.ones(1, 6), "dim": 1}, ())
    assert halved.expression("N") == "2*N"


@pytest.mark.parametrize(
    ("dtype", "given", "passed"),
    [
        ("float64", 0.3, 0.3),
        ("float16", 0.3, 0.300048828125),
        ("float16", 1e6, 1e6),
        ("uint8", -2.6, 3),
        ("bool", 3, 1),
    ],
)
def test_a_scalar_is_one_that_the_tensors_dtype_holds(dtype, given, passed):
    assert as_number_of(dtype, given) == passed
