"""A recipe's bits are part of the corpus format."""

import numpy as np
import pytest

from kernelfuzz.model.case.dtypes import DTYPES, family_of
from kernelfuzz.model.case.fill import PERIOD, Fill
from kernelfuzz.model.case.layout import Layout
from samples.large import filled

MASK = 2**64 - 1


def word(number):
    """As docs/formats.md has it."""
    z = (number + 1) * 0x9E3779B97F4A7C15 & MASK
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
    return z ^ z >> 31


def test_the_generator_is_splitmix64():
    assert Fill(0, MASK).at(np.arange(2), "uint64").tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize("position", [0, 1, 249_855, 249_856, 2**31 + 5, 2**35])
def test_any_element_follows_from_the_specification(position):
    number, at = (9 << 32) + position % 249_856, np.array([position])
    share, kept = (word(number) >> 40) / 2**24, (word(number + 2**31) >> 40) / 2**24 < 0.5
    assert Fill(-1.5, 4.0, 9).at(at, "float64")[0] == -1.5 * (1 - share) + 4 * share
    assert Fill(-1.5, 4.0, 9).at(at, "float16")[0] == np.float16(np.float32(-1.5 * (1 - share) + 4 * share))
    assert Fill(-7, 5, 9).at(at, "int8")[0] == word(number) % 13 - 7
    assert Fill(2.0, 9.0, 9, True, 0.5).at(at, "float32")[0] == (round(2 * (1 - share) + 9 * share) if kept else 2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_fill_their_range_and_stay_in_it(dtype):
    low, high = {"float": (-2.0, 3.0), "integer": (3, 100), "bool": (0, 1)}[family_of(dtype)]
    values = Fill(low, high).period(dtype, 2 * PERIOD).astype(float)
    assert (len(values), round(values.min()), round(values.max())) == (PERIOD, low, high)
    assert low <= values.min() and values.max() <= high


def test_overlays_do_not_repeat_and_the_last_wins():
    fill = Fill(1, 1, overlays=((1, 4, 5), (3, 5, 6)))
    assert fill.at(np.array([0, 1, 3, 4, 5, PERIOD + 1]), "int32").tolist() == [1, 5, 6, 6, 1, 1]


def test_a_tensor_is_a_view_of_its_buffer_and_a_huge_one_is_not_spelt_out():
    buffer = filled((40,)).numpy()
    assert np.array_equal(
        filled((3, 2), strides=(1, 10), offset=4).numpy(), [buffer[[4 + n, 14 + n]] for n in range(3)]
    )
    with pytest.raises(MemoryError, match="reads at most"):
        filled((2**16, 2**16)).numpy()


@pytest.mark.parametrize(
    ("strides", "overlaps"), [((2**16, 1), False), ((1, 2**16 + 3), False), ((0, 1), True), ((5, 1), True)]
)
def test_a_huge_layout_is_described_without_visiting_its_elements(strides, overlaps):
    layout = Layout((2**16, 2**16), strides)
    assert (layout.overlaps(), layout.is_far) == (overlaps, False)
    assert layout.nearest(layout.storage_size + 2)[1] == layout.storage_size - 1
