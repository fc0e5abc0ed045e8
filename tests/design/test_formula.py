"""Parsing, canonical text, `update`, and the limits on a formula."""

import builtins
import pickle
import random

import numpy as np
import pandas as pd
import pytest

from jaxglm.design import build, parse, quote_name
from jaxglm.errors import InputError


def labels(items):
    return [item.label for item in items]


def test_parts_of_a_formula():
    formula = parse("cbind(k,n-k)~a*log( x )+offset(log(t))+(x||g)+(1|s/p)+ar1(0+t|g)-1")
    assert formula.response == "cbind(k, n - k)"
    assert not formula.intercept
    assert [term.variables for term in formula.terms] == [("a",), ("log(x)",), ("a", "log(x)")]
    assert formula.offsets == ("offset(log(t))",)
    assert labels(formula.random) == ["(x || g)", "(1 | s)", "(1 | s:p)", "ar1(0 + t | g)"]
    assert [bar.structure for bar in formula.random] == ["diag", "us", "us", "ar1"]
    assert [bar.intercept for bar in formula.random] == [True, True, True, False]
    assert pickle.loads(pickle.dumps(formula)) == parse(str(formula)) == formula
    assert parse("~ x").response is None


def test_terms_are_equal_in_any_order():
    assert set(parse("~ a:b + (x | g:h)").terms) == set(parse("~ b:a").terms)
    assert parse("~ (x | g:h)").random == parse("~ (1 + x | h:g)").random
    assert parse("~ (x | g)").random != parse("~ (x || g)").random


def test_a_bar_inside_a_listed_function_is_a_logical_or():
    assert labels(parse("y ~ I(a | b) + as.numeric(a | b)").terms) == ["I(a | b)", "as.numeric(a | b)"]


@pytest.mark.parametrize(
    "name", ["a b", "1st", ".", "", ".5x", "a`b\\c", "x+y", "ค่าน้ำ", "वर्षा", "ｘ１", "a\nb", "TRUE"]
)
def test_any_column_name_can_be_written(name):
    data = {"y": [1.0, 2.0], name: [3.0, 5.0]}
    for formula in (f"y ~ {quote_name(name)}", f"y ~ I({quote_name(name)})", "y ~ ."):
        assert build(formula, data).fixed.dense()[:, 1].tolist() == [3, 5]


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ x + z", ". ~ . - x + (1|g)", "y ~ z + (1 | g)"),
        ("y ~ x", "~ . + z", "y ~ x + z"),
        ("y ~ a*b", ". ~ . - b:a", "y ~ a + b"),
        ("y ~ a + b", ". ~ .^2", "y ~ a + b + a:b"),
        ("y ~ x + (1|a/b)", ". ~ . - (1 | b:a)", "y ~ x + (1 | a)"),
        ("y ~ (x|g)", ". ~ . - (1 + x|g)", "y ~ 1"),
        ("y ~ 0 + x", ". ~ . + z", "y ~ x + z - 1"),
        ("y ~ 0 + x", ". ~ . + 1", "y ~ x"),
        ("y ~ 0 + x", ". ~ . - x", "y ~ 0"),
        ("y ~ x + offset(t)", ". ~ . - x", "y ~ offset(t)"),
        ("y ~ (x > 0.5) + a.b", ". ~ . - a.b", "y ~ (x > 0.5)"),
        ("y + 1 ~ x", "log(.) ~ .", "log(y + 1) ~ x"),
        ("y + 1 ~ x", ". * 2 ~ .", "(y + 1) * 2 ~ x"),
        ("y ~ x", "w ~ z", "w ~ z"),
        ("~ x", ". ~ . + z", "~ x + z"),
        ("y ~ .", ". ~ . - x", "y ~ (.) - x"),
    ],
)
def test_update(old, change, new):
    assert str(parse(old).update(change)) == new


@pytest.mark.parametrize(
    ("text", "position", "words"),
    [
        ("y ~ x +", 8, "found the end"),
        ("y ~ log(x", 8, "never closed"),
        ("y ~ x)", 6, "operator"),
        ("y ~ dry mass", 9, "backticks"),
        ("y ~ `dry mass", 5, "never closed"),
        ("y + x", 6, "'~'"),
        ("y ~ x ~ z", 7, "operator"),
        ("y ~ mydata$dose", 11, "dose without mydata$"),
        ("y ~ d['dose']", 6, "dose without d["),
        ("y ~ scale(x)[, 1]", 13, "leave the index out"),
        ("y ～ x", 3, "'～'"),
        ("y ~ 2*x", 5, "I()"),
        ("y ~ x^0.5", 7, "I(x^p)"),
        ("y ~ x + 1|g", 5, "brackets"),
        ("y ~ (0|g)", 6, "nothing to the left"),
        ("y ~ (1|g|h|k)", 10, "one bar"),
        ("y ~ (1|1)", 8, "grouping factor"),
        ("y ~ ((1|h)|g)", 6, "another random effect"),
        ("y ~ x:(1|g)", 7, "interaction"),
        ("y ~ x*offset(t)", 7, "interaction"),
        ("y ~ cs(x||g)", 8, "single bar"),
    ],
)
def test_an_error_points_at_its_place(text, position, words):
    with pytest.raises(InputError) as caught:
        parse(text)
    message, shown, caret = str(caught.value).split("\n")
    assert words in message and f"position {position} " in message
    assert caret.index("^") - shown.index(text) == position - 1


def joined(operator, count):
    return operator.join(f"x{i}" for i in range(count))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y ~ " + "x + " * 60_000 + "x", "240,005 characters"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "nested"),
        ("y ~ " + "-" * 5000 + "x", "nested"),
        ("y ~ " + "x^" * 5000 + "2", "nested"),
        ("y ~ " + "I(" * 30 + "x" + "^2:x*x+x<x&x|x)" * 30, "nested"),
        ("y ~ " + joined("*", 40), "terms"),
        ("y ~ " + joined("+", 10_001), "10,001 terms"),
        (f"y ~ ({joined('+', 3000)})^1000000000", "terms"),
        ("y ~ " + joined("/", 5000), "steps"),
        ("y ~ " + joined(":", 9000), "steps"),
        ("y ~ " + "+".join([f"({joined('+', 12)})^12"] * 500), "steps"),
    ],
    ids=lambda value: value[:24],
)
def test_limits(text, words):
    with pytest.raises(InputError, match=words):
        parse(text)


def test_large_real_formulas_are_within_the_limits():
    assert len(parse("y ~ " + joined(" + ", 5000)).terms) == 5000
    assert len(parse(f"y ~ ({joined(' + ', 100)})^2").terms) == 5050
    assert len(parse(f"y ~ ({joined(' + ', 30)})^3").terms) == 4525
    assert len(parse("y ~ " + joined(" * ", 12)).terms) == 4095


ATOMS = ["x", "z", "f", "g", "b", "o", "`x`", ".", "0", "1", "2", "0.5", "1e300", "'u'", "TRUE", "NA", "NULL", "Inf"]
OPERATORS = ["+", "+", "+", "-", "*", ":", "/", "^", "%in%", "|", "||", "&", ">", "==", "%%"]
CALLS = ["I", "log", "poly", "scale", "ns", "bs", "cut", "factor", "C", "relevel", "c", "cbind", "ifelse", "offset"]
CALLS += ["seq"]
CALLS += ["mean", "quantile", "as.numeric", "interaction", "pmin", "round", "is.na", "diag", "eval", "__import__"]
KEYWORDS = [""] * 12 + ["x=", "df=", "knots=", "levels=", "labels=", "ref=", "raw=", "center="]
NOISE = [*"()`'\"\\~,=$[]{};#%!.\0\n", "\ud800", "\u3000", "é", "::", "lambda:", "os.system('exit')", "9" * 400]


def random_expression(rng, depth):
    choice = rng.random()
    if depth == 0 or choice < 0.25:
        return rng.choice(ATOMS[:6] if rng.random() < 0.6 else ATOMS)
    if choice < 0.55:
        return random_expression(rng, depth - 1) + rng.choice(OPERATORS) + random_expression(rng, depth - 1)
    if choice < 0.7:
        return rng.choice(["", "", "-", "!"]) + f"({random_expression(rng, depth - 1)})"
    arguments = (
        rng.choice(KEYWORDS) + random_expression(rng, depth - 1) for _ in range(rng.choice([0, 1, 1, 2, 2, 3]))
    )
    return f"{rng.choice(CALLS)}({','.join(arguments)})"


def random_text(rng):
    text = (random_expression(rng, 1) if rng.random() < 0.2 else "y") + "~" + random_expression(rng, rng.randint(1, 4))
    while rng.random() < 0.25:
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(NOISE) + text[at + rng.randrange(2) :]
    return text


@pytest.mark.parametrize("seed", range(3))
def test_any_text_gives_a_model_or_an_input_error_and_runs_no_code(seed, monkeypatch):
    rng, numbers = random.Random(seed), np.random.default_rng(seed).normal(size=(3, 12))
    data = pd.DataFrame({"y": numbers[0], "x": numbers[1], "z": np.exp(numbers[2]), "f": list("uvw" * 4)})
    data = data.assign(g=[1, 2] * 6, b=data.x > 0, o=pd.Categorical(data.f, ordered=True))
    data.loc[3, "z"] = np.nan
    build("y ~ ns(x) + bs(x) + plogis(x)", data)  # importing SciPy runs exec
    ran, built = [], 0
    with monkeypatch.context() as patch:
        for name in ("eval", "exec", "compile", "open"):
            patch.setattr(builtins, name, lambda *args, **_: ran.append(args))
        for _ in range(3000):
            text = random_text(rng)
            try:
                formula = parse(text)
            except InputError:
                continue
            again = parse(str(formula))
            assert (again, labels(again.terms), again.random) == (formula, labels(formula.terms), formula.random), text
            try:
                design = build(formula, data)
            except InputError:
                continue
            built += 1
            matrix = design.fixed.dense()
            assert matrix.shape == (design.n_rows, len(design.fixed.names)) and not np.isnan(matrix).any(), text
            assert set(design.recipe.formula.update(". ~ .").terms) == set(design.fixed.terms), text
            np.testing.assert_array_equal(design.recipe.apply(data, response=True).fixed.dense(), matrix, text)
    assert not ran and built > 500


@pytest.mark.parametrize(
    "call", ["eval('1')", "__import__('os')", "np.save('out', x)", "x.tofile('out')", "open('out')"]
)
def test_python_functions_are_out_of_reach(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="not a known function"):
        build(f"y ~ I(x + {call})", {"y": [1, 2], "x": [3, 4]})
    assert not list(tmp_path.iterdir())
