"""Reading, refusing, nesting and judging residual structures, and the plots that choose between them."""

import numpy as np
import pandas as pd
import pytest
from datasets import load

import jaxglm as jg
from jaxglm.fitting.correlation.diagnosis import warnings_of
from jaxglm.fitting.correlation.estimates import Finding
from jaxglm.fitting.correlation.nesting import residuals_within
from jaxglm.fitting.correlation.term import split_mmrm
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification

MEANS = "change ~ base + arm * visit"


@pytest.mark.parametrize(
    ("correlation", "words"),
    [
        ("corAR1(form = ~ step | id)", r"ar1\(time \| id\)"),
        ("ar2(step | id)", "Did you mean ar1"),
        ("ar1(step + day | id)", "Write it like"),
        ("ar1(step | id, nugget=True)", "no option nugget"),
        ("ar1(base | id)", "whole numbers .* base has 20.9"),
        ("ar1(visit | site)", "rows in site 's001' have visit at week2"),
        ("exp(step + base | arm)", "step and base at"),
        ("exp(step, nugget=True)", r"the term matern\(1 \| step\)"),
        ("ar1(form = ~ base | id)", "whole numbers"),
        ("exp(visit | id)", "visit is not numeric"),
        ("cs(id:visit)", "several rows in a group"),
    ],
)
def test_a_bad_structure_is_refused_by_its_cause(correlation, words):
    with pytest.raises(jg.InputError, match=words):
        jg.gls("change ~ arm", load("trial"), correlation=correlation)


def test_a_large_group_is_refused_with_the_structures_that_have_no_limit():
    data = pd.DataFrame({"t": np.arange(50_000.0), "y": np.sin(np.arange(50_000.0))})
    with pytest.raises(jg.InputError, match="50,000 rows; the limit is 3,000. ar1, cs, and exp"):
        jg.gls("y ~ 1", data, correlation="gau(t)")
    with pytest.raises(jg.InputError, match="the limit is 30 positions. Use ar1"):
        jg.gls("y ~ 1", data.assign(g=data.t % 2), correlation="us(t | g)")
    with pytest.raises(jg.InputError, match="50,000 positions; the limit is 200"):
        jg.mmrm("y ~ ar1h(t | g)", data.assign(g=data.t % 2))


@pytest.mark.parametrize(
    ("formula", "rest", "term"),
    [
        ("y ~ us(v | arm / id) - 1 + x", "y ~ -1 + x", "us(v | arm/id)"),
        ("y ~ sp_exp(a, b | id)", "y ~ 1", "sp_exp(a, b | id)"),
        ("y ~ us(1 + x | site) + cs(v | id)", "y ~ us(1 + x | site)", "cs(v | id)"),
        (". ~ . - us(v | id) + ar1(v | id)", ". ~ .", "ar1(v | id)"),
    ],
)
def test_the_covariance_term_is_taken_out_of_an_mmrm_formula(formula, rest, term):
    assert tuple(map(str, split_mmrm(formula))) == (rest, term)


def test_the_covariance_term_cannot_be_dropped_without_a_word():
    with pytest.raises(jg.InputError, match="correlation=None"):
        split_mmrm(". ~ . - us(v | id)")


def test_structures_nest_as_their_matrices_do():
    data, names = load("trial"), ["cs", "csh", "ar1", "ar1h", "toep", "toeph", "ad", "adh", "us"]
    terms = {name: f"{name}(visit | id)" for name in names} | {
        "arms": "ar1(visit | arm / id)",
        "exp": "sp_exp(step | id)",
    }
    setups = {n: Setup.build(Specification.of("mmrm", f"{MEANS} + {t}", "gaussian"), data) for n, t in terms.items()}
    found = {a: {b for b in terms if a != b and residuals_within(setups[a], setups[b])} for a in terms}
    above_ar1 = {"ar1h", "toep", "toeph", "ad", "adh", "us", "arms"}
    assert found == {
        "cs": {"csh", "toep", "toeph", "us"},
        "csh": {"toeph", "us"},
        "exp": {"ar1", *above_ar1},
        "ar1": above_ar1,
        "ar1h": {"toeph", "adh", "us"},
        "toep": {"toeph", "us"},
        "toeph": {"us"},
        "ad": {"adh", "us"},
        "adh": {"us"},
        "us": set(),
        "arms": set(),
    }


def test_two_visits_that_are_never_seen_together_have_no_covariance():
    data = load("trial")
    finishes = data.groupby("id", observed=True).step.transform("max") == 4
    with pytest.warns(jg.SingularFitWarning, match=r"rho\(week2,week12\)"):
        fit = jg.mmrm(f"{MEANS} + us(visit | id)", data[~finishes | (data.step > 1)])
    assert fit.converged
    assert np.argwhere(fit.residual_cov.isna()).tolist() == [[0, 3], [3, 0]]
    assert [name for name, value in fit.correlation_params.items() if np.isnan(value)] == ["rho(week2,week12)"]
    assert np.isfinite(fit.coef_table()[["se", "df"]]).all(axis=None)


def test_dated_visits_keep_their_dates_and_match_new_rows():
    data = load("trial")
    data = data.assign(date=pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * data.step, "D"))
    dated, plain = (jg.mmrm(f"{MEANS} + us({time} | id)", data) for time in ("date", "visit"))
    assert dated.residual_cov.index.tolist() == ["2024-01-08", "2024-01-15", "2024-01-22", "2024-01-29"]
    np.testing.assert_allclose(*(fit.predict(data[:4], interval="prediction") for fit in (dated, plain)), rtol=1e-6)


@pytest.mark.parametrize("frequency", ["MS", "ME"])
def test_months_are_not_taken_for_uneven_numbers_of_days(frequency):
    data = load("sleepstudy")
    data = data.assign(month=pd.date_range("2020-01-01", periods=10, freq=frequency)[data.Days.astype(int)])
    with pytest.raises(jg.InputError, match="goes by months"):
        jg.gls("Reaction ~ Days", data, correlation="ar1(month | Subject)")
    fit = jg.lm("Reaction ~ Days", data)
    lines = (fit.plot_autocorrelation(time, "Subject").axes[0].lines[0].get_xydata() for time in ("month", "Days"))
    np.testing.assert_allclose(*lines)


def test_a_baseline_among_the_visits_is_named_as_the_cause_of_a_failure():
    data = load("trial")
    with pytest.warns(jg.ConvergenceWarning, match="Where visit is 'week2' .* baseline"):
        jg.mmrm(f"{MEANS} + us(visit | id)", data.assign(change=data.change.where(data.step > 1, data.base)))


def test_a_trend_that_the_mean_lacks_sends_the_range_to_infinity():
    random = np.random.default_rng(3)
    data = pd.DataFrame(random.uniform(0, 10, (60, 2)), columns=["east", "north"])
    data["y"] = data.east / 5 + random.normal(size=60)
    with pytest.warns(jg.SingularFitWarning, match="range ran to inf"):
        fit = jg.gls("y ~ 1", data, correlation="gau(east + north, nugget=True)")
    assert fit.correlation_params == {"range": np.inf, "nugget": 0}
    assert np.isnan(fit.sigma)


def test_the_plots_pair_rows_by_their_times_within_groups():
    data = load("sleepstudy").sample(frac=0.9, random_state=0)
    fit = jg.lm("Reaction ~ Days", data)
    residuals = fit.residuals("response")
    table = data.assign(z=residuals / np.sqrt((residuals**2).mean())).pivot(index="Subject", columns="Days", values="z")
    z = table.to_numpy()

    lags, correlations = fit.plot_autocorrelation("Days", "Subject", max_lag=3).axes[0].lines[0].get_data()
    assert lags.tolist() == [1, 2, 3]
    np.testing.assert_allclose(correlations, [np.nanmean(z[:, lag:] * z[:, :-lag]) for lag in (1, 2, 3)])
    distances, halves = fit.plot_variogram("Days", "Subject", bins=1000).axes[0].lines[0].get_data()
    np.testing.assert_allclose(distances, np.arange(1, 10))
    np.testing.assert_allclose(halves, [np.nanmean((z[:, lag:] - z[:, :-lag]) ** 2) / 2 for lag in range(1, 10)])
    with pytest.raises(jg.InputError, match="same Days. Name the series by by="):
        fit.plot_autocorrelation("Days")


def test_a_long_range_does_not_keep_the_place_of_the_random_effects():
    random, ids = np.random.default_rng(8), np.arange(16).repeat(5)
    t = np.sort(random.uniform(0, 10, (16, 5))).ravel()
    random.random(2)
    within = np.exp(-np.abs(np.subtract.outer(t, t)) / 20) + 3 + 0.05 * np.outer(t, t)
    y = np.linalg.cholesky(np.equal.outer(ids, ids) * within) @ random.normal(size=80)
    fit = jg.lmer("y ~ t + (t | id)", {"y": y, "t": t, "id": ids}, correlation="exp(t | id)")
    # logLik(lme(y ~ t, data, ~ t | id, corExp(form = ~ t | id))). The other maximum is 1.45 lower.
    assert fit.loglik == pytest.approx(-52.53178, abs=1e-5)


@pytest.mark.parametrize("step", [3600, 86_400 * 10**9])
def test_a_long_common_step_is_the_unit_of_ar1(step):
    data = load("sleepstudy")
    data = data.assign(t=(19_000 + data.Days.astype(int)) * step)
    fit = jg.gls("Reaction ~ Days", data, correlation="ar1(t | Subject)")
    # gls(Reaction ~ Days, sleepstudy, corAR1(form = ~ Days | Subject))
    assert fit.converged
    assert fit.loglik == pytest.approx(-869.603009, abs=1e-5)
    assert fit.correlation_params == pytest.approx({f"rho({step})": 0.799953}, abs=1e-5)
    assert fit.residual_cov.iloc[0, 3] == pytest.approx(fit.sigma**2 * 0.799953**3, rel=1e-4)


def test_ar1_is_refused_on_times_so_fine_that_rho_would_round_to_1():
    data = load("sleepstudy")
    with pytest.raises(jg.InputError, match="1e.14 of them apart.*use exp"):
        jg.gls("Reaction ~ Days", data.assign(t=data.Days * 10**14 + data.Days**2), correlation="ar1(t | Subject)")


def test_ar1_on_irregular_days_starts_with_the_sign_that_all_the_rows_show():
    data = load("sleepstudy")
    for seed in range(20):
        days = 100 * data.Days + np.random.default_rng(seed).integers(50, size=len(data))
        model = Specification.of("gls", "Reaction ~ Days", "gaussian", correlation="ar1(t | Subject)")
        # At the maximum, rows that are 100 days apart have a correlation of about 0.8.
        assert np.tanh(Setup.build(model, data.assign(t=days)).problem.residuals.guess[0]) > 0.7 ** (1 / 100)


def test_a_nugget_of_1_is_not_taken_for_a_trend():
    random = np.random.default_rng(4)
    data = pd.DataFrame({"t": random.uniform(0, 10, 60), "g": np.arange(60) // 10, "y": random.normal(size=60)})
    setup = Setup.build(Specification.of("gls", "y ~ 1", "gaussian", correlation="exp(t | g, nugget=True)"), data)
    (text,) = warnings_of(setup, Finding({"range": 0.0, "nugget": 1.0}), True)
    assert "show no such correlation" in text


def test_the_least_correlation_of_cs_depends_on_the_groups_sizes_and_not_on_their_days():
    data = pd.DataFrame({"id": np.arange(30).repeat(3), "day": np.arange(90) * 7 % 90, "y": np.sin(np.arange(90) ** 2)})
    data["y"] -= 0.6 * data.groupby("id").y.transform("mean")
    fit = jg.gls("y ~ 1", data, correlation="cs(day | id)")
    # gls(y ~ 1, data, corCompSymm(form = ~ day | id))
    assert fit.correlation_params["rho"] == pytest.approx(-0.412499, abs=1e-5)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: jg.Covariance(np.diag, np.ones, invariant_to="scale"), "invariant_to must be one of"),
        (lambda: jg.Covariance(np.diag, [0.7]), "two functions"),
        (lambda: jg.Covariance(lambda theta, k: theta, np.ones).factor(np.ones(2), 2), r"a \(2, 2\) matrix"),
        (lambda: jg.Correlation(np.exp, [1.0]), "params must be a dict"),
        (lambda: jg.Correlation(lambda u: np.exp(-u)), "jax.numpy in place of NumPy"),
        (lambda: jg.Correlation(lambda u: 1 - u if u < 1 else 0), "jnp.where in place of `if`"),
        (lambda: jg.Correlation(lambda u, power: 1 / (1 + u**power)), "needs a start value in params"),
        (lambda: jg.Correlation(lambda u: 0.5), "changes with the distance"),
        (lambda: jg.Correlation(lambda u: 2 / (1 + u)), "gives 1.82 at a distance of 0.1"),
        (lambda: jg.Correlation(lambda u: 1.0 * (u < 1)), "not positive definite"),
    ],
)
def test_a_structure_of_ones_own_is_checked(make, words):
    with pytest.raises(jg.InputError, match=words):
        make()


@pytest.mark.parametrize("days", [14, 364])
def test_ar1_at_even_lags_without_a_positive_correlation_ends_at_0(days):
    noise, row = np.random.default_rng(0).normal(size=181), np.arange(180)
    data = {"y": noise[1:] - 0.5 * noise[:-1], "x": row % 10, "t": row % 10 * days, "id": row // 10}
    with pytest.warns(jg.SingularFitWarning, match="rho ran to 0.*no such correlation"):
        fit = jg.gls("y ~ x", data, correlation="ar1(t | id)")
    assert fit.correlation_params == {"rho": 0}
    assert fit.loglik == pytest.approx(jg.gls("y ~ x", data).loglik, abs=1e-6)
