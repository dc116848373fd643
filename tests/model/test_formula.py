import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab._model.formula import Formula

expressions = st.recursive(
    st.sampled_from(["m", "n", "1", "2", "7", "64"]),
    lambda inner: st.builds(
        "({} {} {})".format,
        inner,
        st.sampled_from(["+", "-", "*", "//", "%", "<", "==", ">="]),
        inner,
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(expressions, st.integers(0, 10**6), st.integers(0, 10**6))
def test_it_agrees_with_python(text, m, n):
    values = {"m": m, "n": n}
    try:
        expected = eval(text, {}, values)
    except ZeroDivisionError:
        with pytest.raises(kl.UsageError, match="by zero"):
            Formula(text)(values)
    else:
        assert Formula(text)(values) == expected


def test_requirements_read_naturally():
    formula = Formula("k % 64 == 0 and 80 <= sm < 100 and dtype in ('f16', 'bf16')")
    assert formula.names == ("k", "sm", "dtype")
    assert formula({"k": 128, "sm": 90, "dtype": "f16"})
    assert not formula({"k": 128, "sm": 100, "dtype": "f16"})


@pytest.mark.parametrize(
    "text",
    [
        "n.real",
        "[x for x in n]",
        "open('f')",
        "9**9**9",
        "1<<10**9",
        "'a'*n",
        "-" * 60 + "n",
        "n+" * 600,
    ],
)
def test_code_and_excess_are_refused(text):
    with pytest.raises(kl.UsageError):
        Formula(text)({"n": 3})
