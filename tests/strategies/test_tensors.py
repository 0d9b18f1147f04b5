import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelfuzz as kf
from kernelfuzz.model.case.dtypes import DTYPES
from kernelfuzz.model.case.layout import Layout
from support import draws, minimal


@pytest.mark.parametrize(
    ("layout", "shape", "strides", "offset"),
    [
        ("offset", (3, 4), (4, 1), 1),
        ("padded", (3, 4), (5, 1), 0),
        ("stepped", (3, 4), (8, 2), 0),
        ("permuted", (3, 4), (1, 3), 0),
        ("broadcast", (3, 4), (1, 0), 0),
        ("overlapping", (3, 4), (1, 1), 0),
        ("unit-strides", (1, 4), (2, 1), 0),
    ],
)
def test_a_layout_alone_is_never_contiguous_and_shrinks_to_its_simplest(layout, shape, strides, offset):
    strategy = kf.tensors(shape, layouts=[layout])
    assert Layout.contiguous(shape) not in {t.layout for t in draws(strategy, 100)}
    assert minimal(strategy, lambda t: True).layout == Layout(shape, strides, offset)


def test_contiguous_alone_is_contiguous():
    assert all(t.layout == Layout.contiguous(t.shape) for t in draws(kf.tensors("*s", layouts="contiguous"), 100))


def test_layouts_combine():
    layouts = {t.layout for t in draws(kf.tensors((2, 3, 4, 5)), 1000)}
    assert Layout.contiguous((2, 3, 4, 5)) in layouts
    assert any(each.strides == (60, 1, 15, 3) for each in layouts), "channels-last"
    assert any(each.offset % 2 and 0 in each.strides and each.strides[-1] > 1 for each in layouts)


def test_elements_that_share_an_address_agree():
    for drawn in draws(kf.tensors("*s", dtypes=list(DTYPES))):
        assert drawn.layout.holds(drawn.numpy())


@pytest.mark.parametrize("values", [[1, 2, 3], [[1, 1], [2, 2]], [[1, 2], [2, 3]], 5, []])
def test_views_keep_their_values(values):
    for drawn in draws(kf.views(values), 60):
        assert drawn.numpy().tolist() == values
        assert drawn.layout.holds(drawn.numpy())


@given(kf.tensors("B D"), kf.offsets("B"), kf.size("D"))
def test_the_strategies_work_under_hypothesiss_own_engine_too(x, offsets, columns):
    assert x.shape == (offsets.shape[0] - 1, columns)


def test_views_broadcast_where_the_values_allow_it():
    assert any(t.strides[1] == 0 for t in draws(kf.views([[1, 1], [2, 2]])))


def test_names_and_the_dtype_are_bound_once_per_case():
    @st.composite
    def nested(draw):
        return [draw(kf.tensors("2*D D//2+1 3")), draw(kf.size("D")), draw(kf.size("*batch"))]

    drawn = draws({"x": kf.tensors("*batch D"), "rest": nested()}, dtypes=["float16", "int8"])
    for x, (y, d, batch) in (case.values() for case in drawn):
        assert (x.shape, y.shape, y.dtype) == ((*batch, d), (2 * d, d // 2 + 1, 3), x.dtype)
    assert {case["x"].dtype for case in drawn} == {"float16", "int8"}
    assert {len(case["x"].shape) for case in drawn} == {1, 2, 3, 4}


def test_ranks_from_0_to_6_stay_within_the_element_budget():
    shapes = [x.shape for x in draws(kf.tensors("*s"), 600, sizes={"*s": (0, 6)})]
    assert {len(shape) for shape in shapes} == set(range(7))
    assert max(map(math.prod, shapes)) <= 2**14


def test_sizes_reach_their_edges_and_what_lies_between():
    sizes = set(draws(kf.size("N"), 2500, sizes={"N": (0, 8192)}))
    assert {0, 1, 2, 63, 64, 65, 1023, 1025, 8191, 8192} <= sizes <= set(range(8193))
    assert len(sizes) > 300


def test_listed_sizes_are_kept_even_beyond_the_budget():
    shapes = {x.shape for x in draws(kf.tensors("B D"), 60, sizes={"B": [1, 3], "D": [768, 32000]})}
    assert shapes == {(1, 768), (3, 768), (1, 32000), (3, 32000)}


@pytest.mark.parametrize("threshold", [5, 37, 100, 1000])
def test_a_size_shrinks_to_near_its_threshold(threshold):
    found = minimal(kf.size("N"), lambda n: n >= threshold, sizes={"N": (1, 2048)})
    assert threshold <= found <= threshold * 1.1  # Sizes that share a side of the die do not bisect.


def test_tensors_shrink_toward_small_contiguous_and_simple():
    found = minimal(kf.tensors("*s"), lambda t: t.layout.size >= 3)
    assert (found.layout, found.numpy().tolist()) == (Layout((3,), (1,)), [0, 0, 0])


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bool"])
@pytest.mark.parametrize(("low", "high"), [(0.3, 7.7), (2, 2), (1, None), (None, 0)])
def test_values_keep_to_their_bounds(dtype, low, high):
    for drawn in draws(kf.tensors((3, 5), dtypes=dtype, min_value=low, max_value=high, layouts="contiguous"), 60):
        values = drawn.numpy().astype(np.float64)
        assert np.isfinite(values).all()
        assert (values >= (-1e30 if low is None else low)).all()
        assert (values <= (1e30 if high is None else high)).all()


def test_default_ranges_are_reached():
    floats = np.concatenate([t.numpy() for t in draws(kf.tensors((8,), allow_nan=False, allow_infinity=False))])
    integers = np.concatenate([t.numpy() for t in draws(kf.tensors((8,), dtypes="int64"))])
    assert (floats.min(), floats.max(), integers.min(), integers.max()) == (-1000, 1000, -(2**63), 2**63 - 1)


def test_an_infinity_is_drawn_only_on_an_open_side():
    values = np.concatenate([t.numpy() for t in draws(kf.tensors((8,), min_value=0, allow_infinity=True))])
    assert (values.min(), values.max()) == (0, np.inf)


@pytest.mark.parametrize(
    "has",
    [
        lambda rows: 1 < len(np.unique(rows)) <= 7,
        lambda rows: 0.5 < (rows == 0).mean() < 1,
        lambda rows: (rows[0] < 0).all() and (rows[1] > 0).all() and len(np.unique(rows)) > 16,
        lambda rows: np.ptp(rows[0]) == 0 and rows[0, 0] != rows[1, 0],
        lambda rows: np.isnan(rows).sum() == 1,
        lambda rows: np.isinf(rows[0, :8]).all(),
    ],
    ids=["ties", "sparse", "one-sided rows", "constant row", "a lone NaN", "a run of infinities"],
)
def test_values_have_structure(has):
    strategy = kf.tensors((2, 16), layouts="contiguous", allow_nan=True, allow_infinity=True)
    with np.errstate(invalid="ignore"):
        assert any(has(t.numpy()) for t in draws(strategy, 1500))


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"shape": "B, D"}, "Separate axes by spaces"),
        ({"shape": "2 * D"}, "without spaces"),
        ({"shape": (-1,)}, "tuple of sizes"),
        ({"dtypes": ["half"]}, "Choose from"),
        ({"layouts": ["permute"]}, "Did you mean 'permuted'"),
        ({"min_value": 2, "max_value": 1}, "Swap them"),
        ({"min_value": 300, "dtypes": "int8"}, "leave no int8 value"),
        ({"min_value": 0, "max_value": 1, "allow_infinity": True}, "Drop one"),
    ],
)
def test_an_impossible_strategy_raises_at_once(options, fix):
    with pytest.raises(kf.DeclarationError, match=fix):
        kf.tensors(**{"shape": "N"} | options)


def test_a_far_view_passes_31_bits_with_strides_that_do_not():
    far = [x.layout for x in draws(kf.tensors("M N", layouts="far")) if x.shape[0] >= 3]
    assert all(layout.is_far and layout.positions().max() >= 2**31 > max(layout.strides) for layout in far)
    assert {layout.strides[1] for layout in far} == {1}
    assert {layout.strides[0] % 16 for layout in far} == {0, 1}
    assert any(layout.positions().max() >= 2**32 for layout in far)
