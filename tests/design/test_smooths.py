"""The bases of s, te and ti, held to mgcv through a dense Gaussian fit that uses nothing but their columns."""

import json

import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from jaxglm import InputError
from jaxglm.design import build, recipe_from_json, recipe_to_json


@pytest.fixture(scope="module")
def air():
    data = load("airquality").dropna().reset_index(drop=True)
    return data.assign(y=np.log(data.Ozone), late=np.where(data.Month > 7, "yes", "no"))


def design_of(right, data, **options):
    return build(f"y ~ {right}", data, smooths=True, **options)


def dense_fit(design, reml):
    """Minus the maximum of mgcv's criterion, and the effective degrees of freedom there."""
    matrix, y = design.fixed, design.response.values
    X, penalties = matrix.dense(), []
    for smooth in matrix.smooths:
        penalties += [np.pad(own, (smooth.columns.start, X.shape[1] - smooth.columns.stop)) for own in smooth.penalties]
    penalised = np.any(penalties, axis=0)
    n = len(y) - reml * (~penalised).sum()

    def criterion(log_lambdas):
        total = np.exp(log_lambdas) @ penalties
        system = X.T @ X + np.diag(total)
        squares = y @ y - y @ X @ np.linalg.solve(system, X.T @ y)
        logdet = np.linalg.slogdet(system if reml else system[penalised][:, penalised])[1]
        return (n * (np.log(2 * np.pi * squares / n) + 1) + logdet - np.log(total[penalised]).sum()) / 2

    best = minimize(criterion, np.zeros(len(penalties)), jac="3-point", bounds=[(-15, 20)] * len(penalties), tol=1e-12)
    return best.fun, np.trace(np.linalg.solve(X.T @ X + np.diag(np.exp(best.x) @ penalties), X.T @ X))


# g <- mgcv::gam(y ~ ..., data = air, method = method, select = select); c(g$gcv.ubre, sum(g$edf))
MGCV = [
    ("s(Temp) + s(Wind, bs='cr')", True, False, 93.1959, 4.346),
    ("s(Temp, m=3) + s(Wind, bs='cr')", False, False, 88.7793, 5.199),
    ("s(Temp) + s(Wind, bs='ps', m=c(3, 1))", True, True, 95.5796, 4.601),
    ("s(Wind, bs='cc', k=6)", True, False, 126.9582, 4.315),
    ("s(Temp, Wind)", True, False, 90.6449, 19.394),
    ("s(Temp, Wind, Solar.R, k=20)", False, False, 73.1246, 10.000),
    ("te(Temp, Wind, bs=c('tp', 'ps'), k=c(5, 6))", False, True, 89.5023, 13.282),
    ("te(Temp, Wind, bs=c('cr', 'cc'))", True, False, 86.2944, 14.101),
    ("s(Temp) + ti(Temp, Solar.R, bs=c('tp', 'ps'))", True, False, 92.4825, 12.755),
    ("s(Wind, fx=TRUE, k=4) + s(Temp)", False, False, 87.0618, 5.000),
    ("late + s(Wind, by=late, m=1) + s(Temp, by=Solar.R)", True, False, 102.9692, 11.867),
]


@pytest.mark.parametrize(("right", "reml", "select", "criterion", "edf"), MGCV)
def test_the_criterion_is_mgcvs(air, right, reml, select, criterion, edf):
    found = dense_fit(design_of(right, air, select=select), reml)
    assert_allclose(found[0], criterion, atol=2e-3)
    assert_allclose(found[1], edf, atol=0.02)


EVERY_KIND = (
    "late + s(Temp) + s(Wind, bs='cr', by=late, k=5) + s(Day, bs='cc', k=6) + s(Solar.R, bs='ps', by=Wind) "
    "+ s(Temp, Day, k=12) + ti(Wind, Day) + s(Wind, Month, bs='fs', k=4) + s(late, Temp, bs='re')"
)


def all_columns(design):
    return np.hstack([design.fixed.dense(), *(term.matrix.dense() for term in design.random)])


def test_new_rows_and_a_stored_recipe_give_the_fits_columns(air):
    design = design_of(EVERY_KIND, air)
    stored = recipe_from_json(json.loads(json.dumps(recipe_to_json(design.recipe))))
    assert_allclose(all_columns(stored.apply(air.iloc[::-7])), all_columns(design)[::-7], atol=1e-10)
    coef = np.random.default_rng(0).normal(size=design.fixed.n_columns)
    assert_allclose(design.fixed.times(coef), design.fixed.dense() @ coef, atol=1e-9)
    labels = ["s(Temp)", "s(Wind):lateno", "s(Wind):lateyes", "s(Day)", "s(Solar.R):Wind", "s(Temp,Day)"]
    labels += ["ti(Wind,Day)", "s(Wind,Month)", "s(late,Temp)"]
    assert [each.label for each in stored.smooths[""].learnt] == labels
    assert [(term.group, term.structure) for term in design.random] == [("Month", "fs2"), ("late", "us")]


@pytest.mark.parametrize("entry", ["mixing", "penalties", "margins"])
def test_a_damaged_smooth_is_refused(air, entry):
    stored = json.loads(json.dumps(recipe_to_json(design_of("te(Temp, Wind)", air).recipe)))
    basis = stored["smooths"][""]["smooths"][0]["basis"]
    basis[entry] = [row[1:] for row in basis[entry]] if entry == "penalties" else basis[entry][1:]
    with pytest.raises(InputError, match="damaged"):
        recipe_from_json(stored)


@pytest.mark.parametrize("right", ["s(x)", "s(x, bs='cr')", "s(x, bs='ps')", "s(x, z, k=12)", "te(x, z, bs='tp')"])
def test_a_long_table_sums_to_zero_whatever_its_order_and_origin(right):
    """Past 2,000 distinct points a thin plate spline keeps only some, and past 8,192 rows the work is in runs."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.integers(10**6, size=9000), "z": random.integers(10**6, size=9000), "y": 0.0})
    X = design_of(right, data).fixed.dense()
    assert_allclose(X[:, 1:].mean(0), 0, atol=1e-10)
    moved = design_of(right, data.iloc[::-1].assign(x=data.x + 1.7e9)).fixed.dense()[::-1]
    assert_allclose(X @ np.linalg.lstsq(X, moved)[0], moved, atol=1e-5)


@pytest.mark.parametrize("basis", ["tp", "cr", "ps"])
def test_a_curve_goes_on_straight_beyond_the_data(air, basis):
    recipe = design_of(f"s(Wind, bs='{basis}')", air).recipe
    for end, way in ((air.Wind.min() - 0.02, -1), (air.Wind.max() + 0.02, 1)):
        X = recipe.apply({"Wind": end + way * np.array([-0.021, -0.02, 0, 10, 20, 1e4])}).fixed.dense()
        slope = (X[1] - X[0]) / 0.001
        assert_allclose(X[2] + np.outer([20, 1e4], (X[3] - X[2]) / 10), X[4:], atol=1e-7)
        assert_allclose((X[3] - X[2]) / 10, slope, atol=0.03 * np.abs(slope).max())


def test_a_cyclic_curve_wraps_round_the_period_of_its_knots(air):
    recipe = design_of("s(Day, bs='cc')", air, knots={"Day": [0.5, 31.5]}).recipe
    days = np.array([0.5, 0.51, 12.3, 31.49])
    X = recipe.apply({"Day": np.concatenate([days, days + 31, days - 62])}).fixed.dense()
    assert_allclose(X, np.tile(X[:4], (3, 1)), atol=1e-10)
    assert_allclose(X[1] - X[0], X[0] - X[3], atol=1e-4)


def test_an_ordered_factors_first_level_gets_no_curve(air):
    data = air.assign(late=pd.Categorical(air.late, ["no", "yes"], ordered=True))
    (smooth,) = design_of("s(Wind, by=late)", data).fixed.smooths
    assert smooth.label == "s(Wind):lateyes"
    assert_array_equal(
        smooth.dense(), design_of("s(Wind)", air).fixed.dense()[:, 1:] * (air.Month > 7).to_numpy()[:, None]
    )


@pytest.mark.parametrize(
    ("right", "widths"),
    [
        ("te(Temp, Wind) + s(Temp)", [23, 9]),
        ("Temp + s(Temp)", [8]),
        ("Wind + s(Temp, by=Wind)", [9]),
        ("late + s(Temp) + s(Temp, by=late)", [9, 9, 8]),
        ("s(Temp) + s(Wind) + ti(Temp, Wind)", [9, 9, 16]),
    ],
)
def test_a_shared_unpenalised_direction_is_kept_once(air, right, widths):
    matrix = design_of(right, air).fixed
    assert [smooth.width for smooth in matrix.smooths] == widths
    flat = matrix.dense()[
        :, np.concatenate([[True] * matrix.n_parametric, *(~s.penalties.any(0) for s in matrix.smooths)])
    ]
    assert np.linalg.matrix_rank(flat, 1e-6) == flat.shape[1]


@pytest.mark.parametrize(
    ("right", "knots", "words"),
    [
        ("s(Month)", None, "only 5 distinct values of Month; write k=5"),
        ("s(late)", None, "late holds text"),
        ("s(Temp, 5)", None, "name other arguments"),
        ("s(Temp, k=Wind)", None, "k must be written out"),
        ("s(Temp, k=2)", None, "k must be a whole number from 3"),
        ("s(Temp, k=1e6)", None, "to 500"),
        ("s(Temp, bs='ts')", None, "select=True"),
        ("s(Temp, sp=1)", None, "fx=TRUE"),
        ("s(Temp, Wind, bs='cr')", None, "use te"),
        ("s(Temp, I(2 * Temp))", None, "do not vary separately"),
        ("s(Month, bs='re')", None, r"write factor\(Month\)"),
        ("s(Temp, late, bs='fs', k=100)", None, "k up to 64"),
        ("te(Temp, Wind, k=c(3, 4, 5))", None, "each of the 2 margins"),
        ("te(Temp, Wind, Day, k=20)", None, "8,000 columns"),
        ("t2(Temp, Wind)", None, "use te or ti"),
        ("s(Temp) + s(Temp, k=5)", None, "Keep one"),
        ("s(I(Temp * 1e300))", None, "Change their units"),
        ("s(Temp)", {"temp": [1, 2]}, "Did you mean Temp"),
        ("s(Temp, bs='cr')", {"Temp": [60, 70, 80]}, "write k=3"),
        ("s(Temp, bs='ps')", {"Temp": [60, 80]}, "does not cover"),
        ("s(Temp, bs='cc')", {"Temp": ["a", "b"]}, "finite numbers"),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(air, right, knots, words):
    with pytest.raises(InputError, match=words):
        design_of(right, air, knots=knots)
