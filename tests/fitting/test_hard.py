"""Maxima that a plain Newton search from a plain start misses."""

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize
from scipy.stats import multivariate_normal
from simulated import table

import jaxglm as jg


@pytest.mark.parametrize("seed", range(8))
def test_the_inverse_link_stays_on_one_side_of_its_pole(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 180)
    y = 1 / (0.1 + 0.3 * x) + rng.normal(0, 0.4, 180)
    expected = 2 * least_squares(lambda b: y - 1 / (b[0] + b[1] * x), [0.1, 0.3]).cost
    assert jg.glm("y ~ x", {"x": x, "y": y}, link="inverse").deviance == pytest.approx(expected)


def test_a_log_binomial_maximum_on_the_edge():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(180), rng.uniform(size=(180, 2))])
    y = rng.random(180) < np.exp(X @ [-1.5, 1.5, 0.5])
    with pytest.warns(jg.ConvergenceWarning, match="edge of the parameter space"):
        fit = jg.glm("y ~ x + z", {"y": y, "x": X[:, 1], "z": X[:, 2]}, "binomial", "log")
    expected = minimize(
        lambda b: -(X[y] @ b).sum() - np.log(np.maximum(-np.expm1(X[~y] @ b), 1e-12)).sum(),
        [-1, 0, 0],
        constraints={"type": "ineq", "fun": lambda b: -X @ b},
        tol=1e-12,
    )
    assert fit.loglik == pytest.approx(-expected.fun, abs=1e-5)
    np.testing.assert_allclose(fit.coef, expected.x, atol=1e-4)
    assert fit.coef_table().p_value.isna().all()
    assert (fit.confint().lower < fit.coef).all()


def test_one_separated_row_in_a_long_table():
    data = table(30_000)
    data.loc[0, ["f", "binomial"]] = "rare", 0
    with pytest.warns(jg.SeparationWarning):
        assert jg.glm("binomial ~ x + f", data, "binomial").coef["f[T.rare]"] == -np.inf


def test_many_separated_levels():
    data = table(900, 300).assign(y=np.random.default_rng(0).random(900) < 0.3)
    data.loc[data.g == 0, "y"] = [True, False, False]
    with pytest.warns(jg.SeparationWarning):
        coef = jg.glm("y ~ factor(g)", data, "binomial").coef[1:].to_numpy()
    shares = data.groupby("g").y.mean()[1:].to_numpy()
    assert ((coef == -np.inf) == (shares == 0)).all()
    assert ((coef == np.inf) == (shares == 1)).all()


def test_tiny_weights_do_not_stop_the_search():
    fits = [jg.glm("poisson ~ x", table(), "poisson", weights=np.full(180, weight)) for weight in (1, 1e-12)]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("seed", "outlier"), [(1, 20), (9, 20), (3, 1e8), (12, 1e4), (15, 1e8)])
def test_student_t_with_gross_outliers(seed, outlier):
    """In each, a search can be caught where one group's mode is flat. Rounding errors decide whether it is."""
    rng, g = np.random.default_rng(seed), np.arange(180) % 20
    x, effects = rng.normal(size=180), rng.normal(size=20)
    y = 1 + x + effects[g] + rng.normal(size=180) / 2 + outlier * (rng.random(180) < 0.05)
    fit = jg.glmer("y ~ x + (1 | g)", {"x": x, "y": y, "g": g}, "student")
    assert fit.coef["x"] == pytest.approx(1, abs=0.12)
    assert fit.varcorr["g"].iloc[0, 0] ** 0.5 == pytest.approx(effects.std(), rel=0.2)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_huge_intercept_variance_beside_an_ordinary_slope():
    data = table()
    fits = [jg.lmer("y ~ x + (x | g)", data.assign(y=data.gaussian + sd * np.sin(data.g))) for sd in (1e2, 1e4)]
    assert fits[1].sigma == pytest.approx(fits[0].sigma, rel=1e-3)
    assert fits[1].varcorr["g"].loc["x", "x"] == pytest.approx(fits[0].varcorr["g"].loc["x", "x"], rel=1e-2)


def test_rare_events_in_small_groups_defeat_laplace_loudly():
    rng, g = np.random.default_rng(0), np.arange(2000) // 4
    data = {"y": rng.logistic(size=2000) < -5 + rng.normal(0, 1.5, 500)[g], "g": g}
    with pytest.warns(jg.SeparationWarning, match="nagq=25"):
        fit = jg.glmer("y ~ (1 | g)", data, "binomial", nagq=1)
    assert fit.update(nagq=25).varcorr["g"].iloc[0, 0] < 9 < 25 < fit.varcorr["g"].iloc[0, 0]
    assert fit.update(nagq="auto").loglik == pytest.approx(fit.update(nagq=51).loglik, abs=0.01)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_pure_autoregression_has_no_residual():
    rng = np.random.default_rng(1)
    y = rng.normal(size=(30, 6))
    for t in range(1, 6):
        y[:, t] = 0.6 * y[:, t - 1] + 0.8 * y[:, t]
    data = {"y": y.ravel(), "t": np.tile(np.arange(6), 30), "s": np.repeat(np.arange(30), 6)}
    fit = jg.lmer("y ~ ar1(0 + factor(t) | s)", data, reml=False)
    lags = np.abs(np.subtract.outer(range(6), range(6)))
    expected = minimize(
        lambda p: -multivariate_normal(np.full(6, p[0]), np.exp(p[1]) * np.tanh(p[2]) ** lags).logpdf(y).sum(),
        [0, 0, 0.5],
    )
    assert fit.sigma == 0
    assert fit.loglik == pytest.approx(-expected.fun, abs=1e-4)
    assert fit.varcorr["s"].iloc[0, 0] == pytest.approx(np.exp(expected.x[1]), rel=1e-3)
