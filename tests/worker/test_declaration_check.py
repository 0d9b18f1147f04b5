import pytest
from hypothesis import strategies as st

import kernelfuzz as kf
from kernelfuzz.worker.declaration_check import check_aliases, check_size_names


def declared(names, **inputs):
    inputs = inputs or {"x": kf.tensors("*batch N")}
    return kf.op(inputs=inputs, sizes=dict.fromkeys(names, (1, 2)))(print)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (
            declared(["n", "batch"]),
            r"'n', which no shape uses \(declared at .*test_declaration_check.py:10\).*from: N\.",
        ),
        (declared(["N", "bach"]), "Did you mean 'batch'"),
        (declared([], x=kf.tensors("V"), i=kf.indices("N", below="W")), "below='W' is the size of no axis"),
    ],
)
def test_an_unknown_size_is_an_error_with_the_line_and_the_fix(op, message):
    with pytest.raises(kf.DeclarationError, match=message):
        check_size_names(op, frozenset(), [op])


@pytest.mark.parametrize(
    "op",
    [
        declared(["N"]),
        declared(["V"], i=kf.indices("N", below="V")),
        declared([], i=kf.indices("N", below="V"), x=kf.tensors("V")),
        declared([], i=kf.indices("N", below="V"), classes=kf.size("V")),
        declared(["K"], x=st.integers(0, 9).flatmap(lambda n: kf.tensors("K" if n == 9 else "N"))),
    ],
)
def test_a_name_may_be_used_late_or_seldom(op):
    assert check_size_names(op, frozenset(), [op]) is None


def test_a_harmless_or_shared_name_is_at_most_pointed_out():
    assert "'K', which no shape used" in check_size_names(declared(["N", "batch", "K"]), frozenset(), [])
    assert check_size_names(declared(["K"]), frozenset(), [declared(["K"])]) is None
    assert "but the shapes have 'N'" in check_size_names(declared(["n"]), frozenset(), [declared(["n"])])


@pytest.mark.parametrize(("dtype", "warns"), [("float32", False), ("int32", True)])
def test_an_alias_that_never_comes_about_gets_a_warning(dtype, warns):
    op = kf.op(inputs={"x": kf.tensors("N"), "out": kf.tensors("N", dtypes=dtype)}, may_alias={"out": "x"})(print)
    assert bool(check_aliases(op)) == warns
