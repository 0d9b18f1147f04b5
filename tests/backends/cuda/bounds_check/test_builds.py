"""The accesses in PTX are found, and assemble with their checks. That needs no GPU; running them does."""

import re

import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import compile as compile_for_a_gpu

from kernelfuzz.backends.cuda.bounds_check import builds
from kernelfuzz.backends.cuda.bounds_check.instrument import instrument
from kernelfuzz.backends.cuda.bounds_check.provenance import Other, origins
from kernelfuzz.util.stack_frames import access_at
from samples import out_of_bounds


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "users"))
    monkeypatch.setattr(triton, "compile", compile_for_a_gpu)


def compiled(kernel, types, capability=90, **constants):
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    aligned = {(n,): [["tt.divisibility", 16]] for n, kind in enumerate(types) if "<" not in kind}
    return triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, aligned), GPUTarget("cuda", capability, 32)
    )


def sites(kernel):
    """Verb, width, pointer argument and the comment on the line."""
    build = builds.checked_build(builds.checkable(kernel))
    assert build.is_whole
    return {(s.verb, s.width, s.origin, access_at(s.place)[1].partition("# ")[2].split(",")[0]) for s in build.sites}


@triton.jit(noinline=True)
def apart(pointer, value):
    tl.store(pointer, value)  # apart


@triton.jit
def mixed_kernel(x_ptr, halves_ptr, lock_ptr):
    index = tl.arange(0, 512)
    x = tl.sin(tl.load(x_ptr + index, eviction_policy="evict_last"))  # vector
    tl.atomic_add(halves_ptr + index, x.to(tl.float16))  # halves
    apart(x_ptr, tl.atomic_cas(lock_ptr, 0, 1).to(tl.float32))  # lock


def test_each_access_has_its_width_its_pointer_and_its_line_and_libdevices_own_are_left_out():
    assert sites(compiled(mixed_kernel, ["*fp32", "*fp16", "*i32"])) == {
        ("load", 16, 0, "vector"),
        ("atomic", 8, 1, "halves"),
        ("atomic", 4, 2, "lock"),
        ("store", 4, None, "apart"),
    }


@triton.jit
def bfloat16_kernel(out_ptr, n):
    index = tl.arange(0, 256)
    tl.atomic_add(out_ptr + index, 1.0, mask=index < n)  # swapped


def test_an_atomic_that_swaps_the_word_around_its_element_is_checked_as_that_element():
    kernel = compiled(bfloat16_kernel, ["*bf16", "i32"], 80)
    assert ".cas.b32" in kernel.asm["ptx"]
    assert sites(kernel) == {("load", 2, 0, "swapped"), ("atomic", 2, 0, "swapped")}


def test_a_pipelined_load_and_one_through_a_table_of_addresses():
    pipelined = compiled(out_of_bounds.gram_kernel, ["*fp16", "*fp32", "i32"], OVER=0)
    assert "cp.async" in pipelined.asm["ptx"]
    assert ("load", 16, 0, "pipelined") in sites(pipelined)
    assert ("load", 4, None, "address_table") in sites(compiled(out_of_bounds.table_kernel, ["*i64", "*i32", "i32"]))


def test_descriptors_become_pointers():
    kernel = compiled(out_of_bounds.descriptor_kernel, ["tensordesc<i32[4, 256]>", "*i32", "i32", "i32"])
    found = {(verb, origin, line) for verb, _, origin, line in sites(kernel)}
    assert found == {("load", 0, "host_descriptor"), ("store", 1, "device_descriptor")}


@triton.jit
def unused_kernel(descriptor, x_ptr, out_ptr):
    tl.store(out_ptr, tl.load(x_ptr))


def test_a_descriptor_that_is_not_used_does_not_shift_the_pointers():
    found = sites(compiled(unused_kernel, ["tensordesc<i32[4, 256]>", "*i32", "*i32"]))
    assert {(verb, origin) for verb, _, origin, _ in found} == {("load", 1), ("store", 2)}


@triton.jit
def assembly_kernel(x_ptr, LOAD: tl.constexpr):
    tl.store(x_ptr, tl.inline_asm_elementwise(LOAD, "=r,l", [x_ptr + 1], tl.int32, False, 1))


@pytest.mark.parametrize(("load", "checked"), [("ld.global.b32 $0, [$1];", True), ("ld.b32 $0, [$1];", False)])
def test_an_access_in_inline_assembly_is_checked_or_owned_up_to(load, checked):
    build = builds.checked_build(compiled(assembly_kernel, ["*i32"], LOAD=load))
    assert (build.is_whole, "load" in {site.verb for site in build.sites}) == (checked, checked)


def test_no_access_keeps_its_own_address():
    ptx = compiled(out_of_bounds.gram_kernel, ["*fp16", "*fp32", "i32"], OVER=0).asm["ptx"]
    accesses = re.compile(r"(?:ld|st|cp)\.\S*global\S* .*")
    before, after = (
        accesses.findall(text[text.index(".entry") :]) for text in (ptx, instrument(ptx, 2, traces_origins=True)[0])
    )
    assert len(before) == len(after) > 0
    assert all("[%kf_at" in access for access in after)


def test_a_build_is_made_once(monkeypatch):
    kernel = compiled(out_of_bounds.table_kernel, ["*i64", "*i32", "i32"])
    first = builds.checked_build(kernel)
    monkeypatch.setattr(builds, "instrument", None)
    assert builds.checked_build(kernel) == first


def test_a_register_has_an_origin_only_if_that_is_certain():
    body = """
        ld.param.b64 %a, [first]; ld.param.b64 %b, [second]; ld.global.b64 %loaded, [%a];
        mov.b64 %walks, %a; add.s64 %walks, %walks, %loaded;
        mad.wide.s32 %indexed, %r1, 4, %b;
        selp.b64 %either, %a, %b, %p1; selp.b64 %perhaps, %a, %loaded, %p1;
        sub.s64 %distance, %b, %a; add.s64 %across, %a, %distance;
    """
    found = origins(body, {"first": 0, "second": 1})
    assert [found[name] for name in ("%walks", "%indexed", "%loaded")] == [0, 1, Other.NUMBER]
    assert {found[name] for name in ("%either", "%perhaps", "%across")} == {Other.MIXED}
