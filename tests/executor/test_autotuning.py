"""Autotuners as a first call and as a later call run them."""

import pytest
import triton
import triton.language as tl

import kernelfuzz as kf
from support import outcome, saved_and_read, search

ROW = kf.tensors("N", layouts="contiguous", dtypes="int32", min_value=1, max_value=9)


@triton.jit(do_not_specialize=["n"], do_not_specialize_on_alignment=["x_ptr"])
def add_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr + index, tl.load(x_ptr + index, mask=index < n), mask=index < n)


def never_timed(*args, **kwargs):
    raise AssertionError("timed")


def tuned(blocks=(64, 128), key=("n",), hook=None, **options):
    configs = [triton.Config({"BLOCK": block}, pre_hook=hook) for block in blocks]
    return triton.autotune(configs, key=list(key), do_bench=never_timed, **options)(add_kernel)


def adding(kernel, start=0, rows=1):
    def op(x):
        out = x.new_full(x.shape, start)
        for length in (1, len(x))[-rows:]:
            kernel[(1,)](x, out if length == len(x) else out.clone(), length)
        return out

    return kf.op(inputs={"x": ROW}, sizes={"N": (2, 64)}, reference=lambda x: x + start)(op)


def assert_only_the_first_fails(faulty, right, title):
    case, failure = search(faulty)
    assert (failure.kind, failure.title) == ("autotuning", title)
    assert [outcome(op, saved_and_read(case)) for op in (faulty, right)] == ["autotuning", "passed"]
    assert search(right, 40) == (None, None)
    return case


@pytest.mark.parametrize(
    ("start", "mended", "needs"),
    [
        (0, {"reset_to_zero": ["out_ptr"]}, "reset_to_zero"),
        (0, {"hook": lambda arguments: arguments["out_ptr"].zero_()}, "reset_to_zero"),
        (0, {"pre_hook": lambda arguments, reset_only=False: arguments["out_ptr"].zero_()}, "reset_to_zero"),
        (5, {"restore_value": ["out_ptr"]}, "restore_value"),
    ],
)
def test_trial_launches_must_be_undone(start, mended, needs):
    title = f"the autotuner's trial launches of add_kernel change out_ptr, which needs {needs}"
    assert_only_the_first_fails(adding(tuned(), start), adding(tuned(**mended), start), title)


def test_a_reset_of_what_should_be_restored_is_found():
    assert search(adding(tuned(reset_to_zero=["out_ptr"]), 5))[1].kind == "autotuning"


def pruned(key):
    def large_enough(configs, arguments, **_):
        return [config for config in configs if config.kwargs["BLOCK"] >= arguments["n"]]

    return tuned((16, 64), key, reset_to_zero=["out_ptr"], prune_configs_by={"early_config_prune": large_enough})


@pytest.mark.parametrize("rows", [1, 2], ids=["in a later call", "in the same call"])
def test_a_key_must_have_what_pruning_reads(rows):
    title = "the autotune key of add_kernel omits n, which its pruning reads"
    case = assert_only_the_first_fails(adding(pruned([]), rows=rows), adding(pruned(["n"]), rows=rows), title)
    assert (case.autotuning.earlier is not None) == (rows == 1)


def test_a_config_that_is_wrong_by_itself_is_not_blamed_on_the_trials():
    kinds = {search(adding(tuned((size, 64), reset_to_zero=["out_ptr"])))[1].kind for size in (2, 4, 8)}
    assert kinds == {"wrong-value"}


def test_the_op_may_read_the_tuners_cache():
    kernel = tuned(reset_to_zero=["out_ptr"])

    def op(x):
        out = adding(kernel)(x)
        assert [*kernel.cache.values()] == [kernel.best_config]
        return out

    assert search(kf.op(inputs={"x": ROW}, reference=lambda x: x)(op), 20) == (None, None)


@pytest.mark.parametrize("warms_up", [True, False])
def test_a_tuner_that_the_op_warms_up_on_scratch_needs_no_reset(warms_up):
    kernel, calls = tuned(key=()), []

    def op(x):
        if warms_up and not calls:
            calls.append(adding(kernel)(x))
        return adding(kernel)(x)

    _, failure = search(kf.op(inputs={"x": ROW}, reference=lambda x: x)(op), 30)
    assert (failure and failure.kind) == (None if warms_up else "autotuning")
