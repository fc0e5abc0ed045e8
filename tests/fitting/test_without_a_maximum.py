"""Data whose likelihood has no single maximum."""

import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm
from scipy import optimize, special, stats

import jaxglm as jg

RNG = np.random.default_rng(1)
X = RNG.normal(size=200)


def test_ranges_that_one_line_passes_through_give_no_estimates(tmp_path):
    data = pd.DataFrame({"x": X, "low": np.exp(X - RNG.uniform(0.5, 1, 200)), "high": np.exp(X + 0.7)})
    with pytest.warns(jg.SeparationWarning, match="every row's range"):
        fit = jg.glm("Surv(low, high, type='interval2') ~ x", data, "weibull")
    fit.save(tmp_path / "fit.jaxglm")
    for each in (fit, jg.load(tmp_path / "fit.jaxglm")):
        assert each.coef.isna().all() and np.isnan(each.family_params["sigma"])
    assert fit.predict(data.head(2)).isna().all()


@pytest.mark.parametrize("lower", [1, 3])
def test_heavy_truncated_counts_reach_the_log_series_limit(lower):
    y = np.minimum(np.random.default_rng(0).zipf(2.0, 200), 200) + lower - 1
    with pytest.warns(jg.SeparationWarning, match="together with theta"):
        fit = jg.glm("y ~ x", {"y": y, "x": X}, jg.families.truncated("nbinom2", lower=lower))

    def deviance(coef):
        series = stats.logser(special.expit(coef[0] + coef[1] * X))
        return -(series.logpmf(y) - np.log1p(-sum(series.pmf(k) for k in range(lower)))).sum()

    best = optimize.minimize(deviance, [1.0, 0.0], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-10})
    assert fit.converged and fit.family_params["theta"] == 0
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert fit.coef["x"] == pytest.approx(best.x[1], abs=1e-5)


def test_groups_that_never_vary_are_named_when_sigma_runs_to_0_on_them():
    g = np.arange(40) // 4
    data = {"y": np.where(g < 3, 2.0, X[:40]), "g": g}
    for formula, sigma, fit in (("y ~ (1 | g)", "~ (1 | g)", jg.glmer), ("y ~ I(g < 3)", "~ I(g < 3)", jg.glm)):
        with pytest.warns(jg.ConvergenceWarning, match="sigma runs to 0 on 12 rows .* first is row 0"):
            assert not fit(formula, data, "gaussian", submodels={"sigma": sigma}).converged


def test_parameters_that_stand_in_for_each_other_have_no_estimates():
    data = pd.DataFrame({"y": X + np.random.default_rng(0).normal(size=200), "x": X})
    shifted = jg.Family(lambda y, mu, a, sigma: norm.logpdf(y, mu + a, sigma), params={"a": "identity", "sigma": "log"})
    with pytest.warns(jg.SingularFitWarning, match="do not determine Intercept, a: "):
        fit = jg.glm("y ~ x", data, shifted)
    held = fit.update(fixed={"a": 0})
    assert fit.converged and not fit.separated and "not determined" in fit.summary()
    assert np.isnan([fit.coef["Intercept"], fit.family_params["a"]]).all()
    assert [fit.coef["x"], fit.se["x"], fit.loglik] == pytest.approx([held.coef["x"], held.se["x"], held.loglik])

    # With one time of inspection, this is a probit regression, which has no scale.
    late = data.y > 0.5
    data = data.assign(low=np.where(late, 2, np.nan), high=np.where(late, np.nan, 2))
    with pytest.warns(jg.SingularFitWarning, match="do not determine Intercept, x, sigma"):
        fit = jg.glm("Surv(low, high, type='interval2') ~ x", data, "lognormal")
    assert fit.loglik == pytest.approx(jg.glm("I(y > 0.5) ~ x", data, "binomial", link="probit").loglik)
