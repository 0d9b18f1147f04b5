"""Each trap finds its fault under the strategy's defaults, is named in the finding, and can be turned off."""

from functools import partial

import pytest

import kernelfuzz as kf
from kernelfuzz.model.case.trap import Trap
from samples import serving
from support import outcome, saved_and_read, search

MASKS_OFF = dict.fromkeys(["causal", "window", "left_padding", "right_padding", "masked_rows"], False)
#: By fault: its trap, and the options under which it cannot show. Some show with other traps too.
TRAPS = {
    "shuffled_pages": (Trap.SHUFFLED_PAGES, {"shuffled": False, "shared_prefix": False}),
    "shared_prefix": (Trap.SHARED_PREFIX, {"shared_prefix": False}),
    "partial_page": (Trap.PARTIAL_PAGE, {"partial_pages": False}),
    "empty_sequence": (Trap.EMPTY_SEQUENCE, {"empty_sequences": False}),
    "padding_slot": (Trap.PADDING_SLOT, {"padding_slots": False, "empty_sequences": False}),
    "stale_slots": (Trap.STALE_SLOTS, {"stale_slots": False}),
    "far_pages": (Trap.FAR_PAGES, {"far_pages": False}),
    "prefill": (Trap.PREFILL, {"prefill": False}),
    "chunked_prefill": (Trap.CHUNKED_PREFILL, {"chunked_prefill": False}),
    "decode": (Trap.DECODE, {"decode": False}),
    "padding_index": (Trap.PADDING_INDEX, {"padding": None}),
    "empty_expert": (Trap.EMPTY_EXPERT, {"empty_experts": False}),
    "one_expert": (Trap.ONE_EXPERT, {"all_to_one": False}),
    "other_rank": (Trap.OTHER_RANK, {"other_ranks": False}),
    "odd_group": (Trap.ODD_GROUP, {"groups": [2, 8, 32]}),
    "partial_group": (Trap.PARTIAL_GROUP, {"length": "2*G*N"}),
    "causal": (Trap.CAUSAL, MASKS_OFF | {"left_padding": True, "right_padding": True}),
    "window": (Trap.WINDOW, MASKS_OFF | {"causal": True, "right_padding": True, "masked_rows": True}),
    "left_padding": (Trap.LEFT_PADDING, MASKS_OFF | {"causal": True, "right_padding": True, "masked_rows": True}),
    "right_padding": (Trap.RIGHT_PADDING, MASKS_OFF | {"left_padding": True, "masked_rows": True}),
    "masked_row": (Trap.MASKED_ROW, {"masked_rows": False}),
}
FAMILIES = {(declare.func, repr(declare.keywords)): name for name, declare in serving.FAULTS.items()}


@pytest.mark.parametrize("fault", serving.FAULTS)
def test_a_fault_is_found_by_default_and_its_saved_case_tells_it_from_its_twin(fault):
    faulty, right = getattr(serving, f"{fault}_bad"), getattr(serving, f"{fault}_ok")
    case, failure = search(faulty)
    assert failure is not None
    assert (outcome(faulty, saved_and_read(case)), outcome(right, saved_and_read(case))) == (failure.kind, "passed")


@pytest.mark.parametrize("name", FAMILIES.values())
def test_the_right_kernel_is_clean(name):
    assert search(getattr(serving, f"{name}_ok"), 80) == (None, None)


@pytest.mark.parametrize("fault", TRAPS)
def test_a_fault_needs_its_trap_and_the_finding_says_how_to_turn_that_off(fault):
    trap, off = TRAPS[fault]
    assert search(serving.FAULTS[fault](fault, "without", **off), 50) == (None, None)
    switch = trap.remedy.rpartition(" ")[2].partition("=")[0]
    alone = {name: value for name, value in off.items() if name != switch} if switch in off else {}
    failure = search(serving.FAULTS[fault](fault, "with", **alone))[1]
    assert any(trap.words in line and trap.remedy in line for line in failure.details)


@pytest.mark.parametrize(("offset", "kind"), [(0, None), (1, "wrong-value")])
def test_an_op_may_return_page_numbers_and_the_pool(offset, kind):
    def first_pages(pool, table, offset=0):
        return table[:, 0] + offset, pool

    cache = kf.paged_cache(2, page_size=2, token="4", max_length=4, stale_slots=False)
    declare = kf.op(
        inputs={"pool": cache.pool(), "table": cache.block_table}, torch_reference=first_pages, mutates="pool"
    )
    failure = search(declare(partial(first_pages, offset=offset)), 60)[1]
    assert (failure and failure.kind) == kind
