"""What the strategies for serving kernels draw is valid, whatever traps it has."""

import numpy as np
import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.model.case.case import SameAs
from kernelfuzz.model.case.tensor import as_placed, whole_pool
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.strategies.drawn import plain_case
from support import drawn_cases, minimal

SIZES = {"B": (1, 5), "S": [1, 4], "L": (1, 20), "D": (2, 3), "T": (1, 30), "C": (0, 30)}


def cases_of(count=150, sizes=SIZES, options=None, **inputs):
    return [plain_case(case) for case in drawn_cases(kf.op(inputs=inputs, sizes=sizes, **options or {})(print), count)]


def arrays(case):
    return [each.numpy() for each in case.tensors().values()]


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_paged_cache_is_consistent(is_mixed):
    batch = kf.mixed_batch("B", tokens="T", cached="C")
    cache = kf.paged_cache(batch if is_mixed else "B", page_size="S", token="D", max_length=None if is_mixed else "L")
    more = {"new": batch.query_lengths} if is_mixed else {}
    cases = cases_of(
        pool=cache.pool(slot_axis=2), table=cache.block_table, lengths=cache.lengths, slots=cache.slots, **more
    )
    for case in cases:
        for pool, table, lengths, slots, *new in (
            arrays(case),
            *([arrays(case.with_data(case.second.data))] if case.second else ()),
        ):
            size, new = pool.shape[2], new[0] if new else np.ones_like(lengths)
            live = [
                [row[at // size] * size + at % size for at in range(length)]
                for row, length in zip(table, lengths, strict=True)
            ]
            wanted = np.concatenate([own[len(own) - count :] or [-1] for own, count in zip(live, new, strict=True)])
            everything = [slot for own in live for slot in own]
            assert ((slots == wanted) | (slots == -1)).all() and table.min() >= 0 and table.max() < len(pool)
            assert all(everything.count(slot) == 1 for slot in wanted[wanted >= 0])
            assert np.isfinite(pool.transpose(0, 2, 1).reshape(-1, pool.shape[1])[everything]).all()
        pool, table, _, slots, *_ = map(as_placed, case.tensors().values())
        assert case.traps[Trap.FAR_PAGES] == (int(table.numpy().min()) * pool.strides[0] >= 2**31)
        assert (
            table.numpy().max() < whole_pool(pool).shape[0]
            and (slots.numpy() // size < whole_pool(pool).shape[0]).all()
        )
    seen = {trap for case in cases for trap, is_there in case.traps.items() if is_there}
    assert seen == {trap for case in cases for trap in case.traps} - {Trap.EMPTY_SEQUENCE if is_mixed else None}


def test_page_numbers_stay_low_without_a_pool_to_point_into():
    cache = kf.paged_cache("B", page_size="S", token="D", max_length="L")
    assert not any(case.inputs["table"].shift for case in cases_of(60, table=cache.block_table))


def test_a_mixed_batch_adds_up_and_has_all_kinds_together():
    batch = kf.mixed_batch("B", tokens="T", cached="C")
    cases = cases_of(
        q=kf.tensors("T"),
        k=kf.tensors("T+C"),
        cu_q=batch.query_offsets,
        cu_k=batch.key_offsets,
        most=batch.max_key_length,
    )
    for case in cases:
        q, k, cu_q, cu_k = arrays(case)
        assert (cu_q[0], cu_k[0], cu_q[-1], cu_k[-1], case.inputs["most"]) == (
            0,
            0,
            len(q),
            len(k),
            np.diff(cu_k).max(),
        )
        assert (np.diff(cu_q) > 0).all() and (np.diff(cu_k) >= np.diff(cu_q)).all()
    assert any(all(case.traps.values()) for case in cases)


def test_indices_are_distinct_in_each_row():
    for case in cases_of(
        distinct=kf.distinct_indices("B D", below="L"), order=kf.permutations("B T", padding=None), below=kf.size("L")
    ):
        distinct, order = arrays(case)
        assert (
            all(len(set(row[row >= 0])) == (row >= 0).sum() for row in distinct)
            and distinct.max() < case.inputs["below"]
        )
        assert (np.sort(order) == np.arange(order.shape[1])).all()


def test_each_token_has_different_experts_in_both_numberings():
    picks = kf.routing("T", experts="L", top_k="B")
    for case in cases_of(ids=picks.ids, ours=picks.global_ids, where=picks.expert_map, experts=kf.size("L")):
        ids, everywhere, where = arrays(case)
        assert all(len(set(row)) == len(row) for row in everywhere) and (where[everywhere] == ids).all()
        assert ids.max() < case.inputs["experts"] and case.traps[Trap.OTHER_RANK] == (ids < 0).any()


@pytest.mark.parametrize(
    ("form", "options", "values", "scales", "expected"),
    [
        ("int8", {}, [[-128, 3]], [0.5], [[-64, 1.5]]),
        ("uint8", {"per": "column"}, [[0, 130]], [[1.0, 2.0]], [[-128, 4]]),
        ("int4", {"per": 3}, np.uint8([[0x8F, 0x21]]), [[1.0, 10.0]], [[-1, -8, 1, 20]]),
        ("uint4", {"axis": 0, "packed_in": "int16"}, np.int16([[-0x0FF7]]), [1.0], [[1], [-8], [-8], [7]]),
        ("int8", {"per": (1, 2)}, [[1, 1, 1], [1, 1, 1]], [[1.0, 2.0], [3.0, 4.0]], [[1, 1, 2], [3, 3, 4]]),
        ("mxfp4", {}, np.uint8([[0x1F, 0x5A]]), np.uint8([[128]]), [[-12, 1, -2, 6]]),
        ("mxfp8", {}, [[1.5]], np.uint8([[125]]), [[0.375]]),
    ],
)
def test_what_a_quantised_tensor_stands_for(form, options, values, scales, expected):
    w, given = kf.quantised("M N", form, **options), (np.array(values), np.array(scales))
    assert w.dequantise(*given).tolist() == w.dequantise(*map(torch.from_numpy, given)).tolist() == expected


def test_zero_points_take_the_place_of_the_middle():
    w = kf.quantised("B 2*T", "uint4", per="row")
    for case in cases_of(20, values=w.values, scales=w.scales, zeros=w.zero_points):
        values, scales, zeros = arrays(case)
        assert np.allclose(w.dequantise(values, scales, zeros)[:, ::2], ((values & 15) - zeros.astype(int)) * scales)


def test_an_additive_mask_is_the_same_for_all_heads_and_has_no_empty_row_if_told():
    masks = [arrays(case)[0] for case in cases_of(mask=kf.attention_mask("B D T L", additive=True, masked_rows=False))]
    assert all((mask == mask[:, :1]).all() and (mask.max(-1) == 0).all() for mask in masks)
    assert {value for mask in masks for value in np.unique(mask)} == {0, -np.inf}


def test_fused_views_fill_one_buffer_by_token_by_head_or_whole():
    orders = set()
    for case in cases_of(**kf.fused(q=kf.tensors("T 2 2*D"), k=kf.tensors("T 2 D"))):
        q, k = case.inputs.values()
        positions = np.sort(np.concatenate([each.layout.positions().ravel() for each in (q, k)]))
        assert q.storage == k.storage > 0 and (positions == np.arange(len(positions))).all()
        orders.add(k.offset // q.shape[2] if k.offset < q.layout.size else "whole")
    assert orders == {1, 2, "whole"}


def test_an_alias_is_held_by_the_argument_that_is_written_in_a_layout_that_both_may_have():
    options = {"mutates": "out", "may_alias": {"out": "x"}}
    cases = cases_of(options=options, x=kf.tensors("B D"), out=kf.tensors("B D", layouts=["contiguous", "padded"]))
    aliased = [case for case in cases if case.inputs["x"] == SameAs("out")]
    assert 20 < len(aliased) < 80 and {name for case in aliased for name in case.inputs["out"].layout.transforms()} == {
        "padded"
    }


def test_a_table_shrinks_to_what_its_trap_needs():
    table = kf.paged_cache("B", page_size="S", token="D", max_length="L").block_table
    smallest = minimal(
        table,
        lambda table: (
            len(table.shape)
            and (table.numpy()[1:, 0] == table.numpy()[0, 0]).any()
            and table.numpy()[0, 0] != table.numpy().max()
        ),
        sizes=SIZES,
    )
    assert smallest.layout.size <= 4


@pytest.mark.parametrize(
    ("declare", "fix"),
    [
        (lambda: kf.paged_cache("B", page_size=4, token="D").lengths, "Give one of the two"),
        (lambda: kf.paged_cache("B", page_size=4, token="D", max_length=8).pool(slot_axis=3), "from 1 to 2"),
        (lambda: kf.mixed_batch("B", tokens="T", cached="C", prefill=False, chunked_prefill=False), "kf.paged_cache"),
        (lambda: kf.permutations("N", dtypes="uint8"), "or None"),
        (lambda: kf.quantised("M N", "int3"), "int4"),
        (lambda: kf.quantised("M N", "int8", per="rows"), "Did you mean"),
        (lambda: kf.quantised("M N", "int4").values, r'"2\*K"'),
        (lambda: kf.quantised("M N", "int8").zero_points, "uint8"),
        (lambda: kf.attention_mask("K"), "B 1 Q K"),
        (lambda: kf.fused(q=kf.tensors("N")), "two or more"),
        (lambda: kf.fused(q=kf.tensors("N"), k=kf.indices("N", below=3))["q"], "one dtype"),
    ],
)
def test_a_mistake_comes_with_its_fix(declare, fix):
    with pytest.raises(kf.DeclarationError, match=fix):
        cases_of(5, x=declare())


def test_an_alias_has_values_that_both_may_have():
    inputs = {"x": kf.tensors("T", min_value=-4, max_value=4), "y": kf.tensors("T", min_value=1, max_value=9)}
    aliased = [
        arrays(case)[0] for case in cases_of(options={"may_alias": {"y": "x"}}, **inputs) if len(case.tensors()) == 1
    ]
    assert (min(map(np.min, aliased)), max(map(np.max, aliased))) == (1, 4)


@pytest.mark.parametrize(
    ("whole", "fix"),
    [
        (kf.routing("T", experts=4, top_k=2), "Pick one of ids"),
        (kf.paged_cache(2, page_size=4, token="D", max_length=8).pool, "Call it"),
    ],
)
def test_a_whole_is_no_argument(whole, fix):
    with pytest.raises(kf.DeclarationError, match=fix):
        kf.op(inputs={"x": whole})
