import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from shortlist.errors import ModelError
from shortlist.pipeline.expression import parse_expression

A, B = np.array([0.25, 2.0]), np.array([3.0, -1.0])
VALUES = {("a", None): A, ("b", "click"): B, ("b", "2"): B}


@pytest.mark.parametrize(
    "text, expected",
    [
        ("1 + 2 * a ** 2 - b.click / 4", 1 + 2 * A**2 - B / 4),
        ("-(a + b['2'])\n * 1e-1", -(A + B) / 10),
        ("max(a, b.click, 2.5) + min(a, 1)", [3.25, 3.5]),
        ("log(a) + log1p(a) + sqrt(a) + exp(a)", np.log(A) + np.log1p(A) + A**0.5 + np.exp(A)),
        ("sigmoid(a) * abs(b.click) + clip(a, 1, 1.5)", abs(B) / (1 + np.exp(-A)) + [1, 1.5]),
        ("a * 9 ** 9 ** 9 ** 9", [np.inf, np.inf]),
        ("sqrt(b.click) + 0 * a", [3**0.5, np.nan]),
    ],
)
def test_arithmetic(text, expected):
    assert_allclose(parse_expression(text).evaluate(VALUES.get), expected)


@pytest.mark.parametrize(
    "text",
    [
        *("", "1 + 2", "a +", "a ^ 2", "a is 1", "a if a else a", "'a' * a", "a < 'x'", "1j * a"),
        *("open('x')", "a.b.c", "a.b()", "a[0]", "[a]", "lambda: a", "(x := a)", "a\0"),
        *("log(a, a)", "max(a)", "log(x=a)", "log(*a)", "a * 1e999", "a * " + "9" * 400),
        *("-" * 1500 + "a", "(" * 900 + "a" + ")" * 900, "a+" * 2000 + "a"),
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ModelError):
        parse_expression(text)


@given(st.lists(st.sampled_from([*"a+-*/(),.[]1 ", "**", "log", "max", "'2'"])).map("".join))
def test_any_text_is_refused_or_gives_a_value_per_candidate(text):
    try:
        expression = parse_expression(text)
    except ModelError:
        return
    assert expression.evaluate(lambda _: A).shape == A.shape
