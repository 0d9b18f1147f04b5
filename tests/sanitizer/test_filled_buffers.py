"""A recipe gives the same bits on the device as on the host, and a change to its buffer is found there."""

import numpy as np
import pytest
import torch

from kernelfuzz.model.case.dtypes import DTYPES, bits, family_of
from kernelfuzz.model.case.fill import PERIOD, Fill
from kernelfuzz.model.case.tensor import distinct_values
from kernelfuzz.sanitizer.filled_buffers import place_filled, spread
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.sanitizer.redzones import to_numpy
from kernelfuzz.util.limits import limited_memory
from samples.large import filled
from support import harness

OVERLAYS = ((5, 9, 1), (PERIOD - 2, PERIOD + 3, 0))


def placed(tensor):
    return place_filled("x", tensor, tensor.data, harness().backend, Poison())


@pytest.mark.parametrize(
    ("dtype", "strides", "offset"),
    [*((dtype, None, 0) for dtype in DTYPES), ("float16", (1, 701), 3), ("int64", (1500, 2), 0), ("int8", (0, 1), 1)],
)
def test_the_device_has_the_bits_of_the_host(dtype, strides, offset):
    low, high = {"float": (-2.0, 2.0), "integer": (0, 99), "bool": (0, 1)}[family_of(dtype)]
    tensor = filled((700, 400), dtype, Fill(low, high, 3, overlays=OVERLAYS), strides, offset)
    buffer, wanted = placed(tensor), tensor.numpy().tobytes()
    assert to_numpy(buffer.tensor).tobytes() == wanted
    assert to_numpy(spread(tensor, tensor.data, distinct_values(tensor), buffer.raw.device)).tobytes() == wanted
    assert not len(buffer.changes().positions)


def test_gaps_hold_poison_and_a_change_anywhere_is_found():
    buffer = placed(filled((700, 400), strides=(403, 1), offset=2))
    storage = buffer.raw.view(torch.float32)[buffer.start - 1 :]
    places = [0, 1, 403, 270_000, 1 + buffer.drawn.layout.storage_size]
    assert [bool(storage[place].abs() <= 2) for place in places] == [False, False, False, True, False]
    storage[places] = 9.0
    changes = buffer.changes()
    assert sorted(changes.positions - buffer.start + 1) == places
    assert (changes.after == bits(np.float32([9]))).all()


@pytest.mark.interpreter
def test_a_buffer_of_16_gib_takes_next_to_no_memory_and_each_page_is_its_own():
    tensor = filled((2**16, 2**16), fill=Fill(-2.0, 2.0, overlays=((2**32 - 1, 2**32, 4.0),)))
    with limited_memory(1 << 27):
        flat = placed(tensor).tensor.view(-1)
    places = np.array([0, 2**31 - 1, 2**31, 5 * PERIOD + 3, 2**32 - 1])
    flat[3::PERIOD][:5] = 77
    flat[8 * PERIOD + 3 :: 9 * PERIOD] = 77
    assert to_numpy(flat[places]).tolist() == tensor.data.at(places, "float32").tolist()
