"""`add1` and `step` over many candidates, whose batches must give the numbers of single fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxglm as jg
from jaxglm.design import parse
from jaxglm.fitting.setup import Setup
from jaxglm.inference.selection.scopes import addable

N = 240
RANDOM = np.random.default_rng(3)
MARKERS = pd.DataFrame(RANDOM.binomial(2, 0.3, (N, 100)), columns=[f"m{j}" for j in range(100)])
DATA = MARKERS.assign(g=np.arange(N) % 30, x=RANDOM.normal(size=N), w=RANDOM.uniform(0.5, 2, N))
ETA = 0.5 * DATA.x + 0.6 * DATA.m1 - 0.5 * DATA.m2 + RANDOM.normal(size=30)[DATA.g]
DATA = DATA.assign(
    y=ETA + RANDOM.normal(size=N),
    count=RANDOM.poisson(np.exp(ETA)),
    size=RANDOM.gamma(3, np.exp(ETA / 2)),
    grade=np.digitize(ETA + RANDOM.logistic(size=N), [-1, 1]),
    f=RANDOM.choice(list("abc"), N),
    twice=2 * DATA.x + 1,
    same="a",
    between=np.cos(DATA.g),
    far=1e7 + RANDOM.normal(size=N),
    gaps=np.where(np.arange(N) % 7, RANDOM.normal(size=N), np.nan),
    nothing=np.nan,
)
ODD = ["m1", "f", "between", "far", "x:m3", "cbind(x, m4)", "twice", "same"]
SCOPE = [*ODD, *(name for name in MARKERS if name != "m3")]


def assert_same(scan, single):
    assert_allclose(scan.loc[single.index], single, rtol=2e-4, atol=1e-5)


@pytest.fixture
def designs(monkeypatch):
    """The formulas for which a design is built."""
    built, build = [], Setup.build
    monkeypatch.setattr(Setup, "build", lambda spec, *args: built.append(spec.formula) or build(spec, *args))
    return built


@pytest.mark.parametrize(
    ("model", "tests"),
    [
        (lambda: jg.lm("y ~ x", DATA, weights="w"), ["f", "lrt", "score", "wald"]),
        (lambda: jg.glm("size ~ x", DATA, "gamma", link="log"), ["f", "lrt", "score", "wald"]),
        (lambda: jg.glm("grade ~ x", DATA, "ordinal"), ["lrt"]),
        (lambda: jg.lmer("y ~ x + (1 | g)", DATA), ["f", "lrt"]),
        (lambda: jg.glmer("count ~ x + (1 | g)", DATA, "poisson"), ["lrt"]),
    ],
    ids=["lm", "gamma", "ordinal", "lmer", "glmer"],
)
def test_a_scan_gives_the_tests_of_single_fits(model, tests, designs):
    fit = model()
    for test in tests:
        designs.clear()
        scan = jg.add1(fit, SCOPE, test)
        assert not designs
        assert list(scan["df"][ODD]) == [1, 2, 1, 1, 1, 1, 0, 0]
        assert_same(scan, jg.add1(fit, ODD, test))
    bigger = fit.update(". ~ . + f")
    assert scan.aic["f"] == pytest.approx(jg.compare(fit, bigger).aic.iloc[1], abs=1e-5)


def test_incomplete_candidates_share_their_rows_or_keep_their_own():
    fit, complete = jg.lm("y ~ x", DATA, weights="w"), jg.lm("y ~ x", DATA[DATA.gaps.notna()], weights="w")
    with pytest.warns(UserWarning, match="35 rows lack.*rows='own'"):
        assert_same(jg.add1(fit, [*SCOPE, "gaps"]), jg.add1(complete, ["m1", "gaps"]))
    with pytest.raises(jg.InputError, match="rows='own'"):
        jg.add1(fit, [*SCOPE, "nothing"])
    scan = jg.add1(fit, [*SCOPE, "gaps", "nothing"], rows="own")
    assert_same(scan, jg.add1(fit, ["m1", "gaps", "nothing"], rows="own"))
    assert list(scan.nobs[["m1", "gaps"]]) == [240, 205] and np.isnan(scan.aic["gaps"])
    assert_allclose(scan.p_value["gaps"], fit.update(". ~ . + gaps").coef_table().p_value["gaps"])


def test_a_separating_candidate_gets_a_single_fit(designs):
    data = DATA.assign(rare=(np.arange(N) == np.argmin(DATA["count"])) * 1.0)
    fit = jg.glm("count ~ x", data, "poisson")
    scan = jg.add1(fit, [*MARKERS, "rare"], "wald")
    assert [str(formula) for formula in designs[1:]] == ["count ~ x + rare"]
    assert np.isnan(scan.p_value["rare"]) and scan.p_value.notna().sum() == 100


def test_step_scans_a_wide_scope():
    fit = jg.lm("y ~ x + m50", DATA, weights="w")
    wide, narrow = (jg.step(fit, scope, criterion="p", alpha=1e-4) for scope in ([*MARKERS, "count"], ["count"]))
    assert {"- m50", "+ count"} <= set(wide.path.index)
    pd.testing.assert_frame_equal(pd.DataFrame(wide.path), pd.DataFrame(narrow.path))
    assert_allclose(wide.coef, narrow.coef)


def test_a_scope_may_outgrow_a_formula_and_name_any_column(capsys):
    names = [f"chr1:{j}" for j in range(10_050)]
    data = pd.DataFrame(RANDOM.normal(size=(12, len(names))), columns=names).assign(y=RANDOM.normal(size=12))
    scan = jg.add1(jg.lm("y ~ 1", data), data.columns[:-1], progress=True)
    r = data[names].corrwith(data.y)
    assert_allclose(scan.statistic[1:], 10 * r**2 / (1 - r**2), atol=1e-8)
    assert "10050/10050" in capsys.readouterr().err


def test_only_terms_whose_margins_are_present_can_be_added():
    own, upper = parse("~ a + b").terms, parse("~ a * b * c + d:e + d:e:a").terms
    assert [term.label for term in addable(own, upper)] == ["c", "a:b", "d:e"]


def test_dropping_from_least_squares_takes_no_refit_unless_a_column_is_aliased(monkeypatch):
    fit = jg.lm("y ~ x + f + twice + m1", DATA, weights="w")
    refits, with_columns = [], Setup.with_columns
    monkeypatch.setattr(Setup, "with_columns", lambda *args: refits.append(1) or with_columns(*args))
    table = jg.drop1(fit)
    assert len(refits) == 2
    assert_allclose(table.aic[1:], [fit.update(f". ~ . - {term}").aic for term in table.index[1:]])
