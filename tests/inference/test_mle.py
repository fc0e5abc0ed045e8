from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import binom, norm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxglm as jg

CUTOFF = stats.chi2.ppf(0.95, 1)
Y = np.random.default_rng(0).normal(size=20)
pytestmark = pytest.mark.filterwarnings("error::jaxglm.ConvergenceWarning", "error::RuntimeWarning")


@pytest.mark.quick
@pytest.mark.parametrize(("start", "x64"), [(0.5, False), (1e-9, True), (1 - 1e-9, False)])
def test_a_coin(start, x64):
    with jax.enable_x64(x64):
        fit = jg.mle(lambda p: binom.logpmf(8, 10, p["phi"]), start={"phi": start})
    assert_allclose([fit.params["phi"], fit.se["phi"]], [0.8, 0.016**0.5], rtol=1e-7)
    assert fit.aic == pytest.approx(2 - 2 * stats.binom.logpmf(8, 10, 0.8))
    assert_allclose(2 * (fit.loglik - stats.binom.logpmf(8, 10, fit.confint().iloc[0])), CUTOFF, rtol=1e-5)
    assert_allclose(fit.confint(method="wald").iloc[0], stats.norm.interval(0.95, 0.8, 0.016**0.5), rtol=1e-7)
    lrt = 2 * (8 * np.log(1.6) + 2 * np.log(0.4))
    assert_allclose(fit.test({"phi": 0.5}).statistic[["wald", "score", "lrt"]], [5.625, 3.6, lrt], rtol=1e-6)
    assert_allclose(fit.delta(lambda p: p["phi"] / (1 - p["phi"])).iloc[0, :2], [4, 10**0.5], rtol=1e-6)
    assert "0.12649" in repr(fit)


@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1e6), (0, 1e-9), (1e6, 1)])
def test_units_do_not_matter(shift, unit):
    fit = jg.mle(lambda p: norm.logpdf(shift + unit * Y, p["mu"], p["sd"]), {"mu": 1, "sd": 1})
    assert_allclose((fit.coef - [shift, 0]) / unit, [Y.mean(), Y.std()], rtol=1e-6)
    margin = Y.std() * np.sqrt(np.expm1(CUTOFF / 20))
    assert_allclose((fit.confint().loc["mu"] - shift) / unit, [Y.mean() - margin, Y.mean() + margin], rtol=1e-5)


def test_array_parameters_and_a_test_with_nuisance_parameters():
    x = np.linspace(0, 1, 20)
    fit = jg.mle(lambda p: norm.logpdf(Y, p["b"][0] + p["b"][1] * x, jnp.exp(p["s"])), {"b": [0, 0], "s": 0})
    assert list(fit.coef.index) == ["b[0]", "b[1]", "s"]
    assert_allclose(fit.params["b"], np.polyfit(x, Y, 1)[::-1])
    lrt = -20 * np.log1p(-(np.corrcoef(x, Y)[0, 1] ** 2))
    assert_allclose(fit.test({"b[1]": 0}, "LRT").loc["lrt"], [1, lrt, stats.chi2.sf(lrt, 1)])
    assert (fit.test({"b": 0}).df == 2).all()
    with pytest.raises(jg.InputError, match="b\\[1\\]"):
        fit.test({"c": 0})


def test_a_start_where_the_curvature_vanishes():
    def huber(r):
        return jnp.where(jnp.abs(r) < 5, r**2 / 2, 5 * jnp.abs(r) - 12.5)

    assert jg.mle(lambda p: -huber(Y - p["m"]), {"m": 50}).coef["m"] == pytest.approx(Y.mean())


@pytest.mark.parametrize("heads", [0, 10])
def test_a_maximum_on_a_bound(heads):
    with pytest.warns(jg.ConvergenceWarning, match="boundary"):
        fit = jg.mle(lambda p: binom.logpmf(heads, 10, p["phi"]), {"phi": 0.5}, bounds={"phi": (0, 1)})
    inner, table = np.exp(-CUTOFF / 20), fit.confint()
    assert fit.coef["phi"] == heads / 10 == table.iloc[0, heads // 10] and np.isnan(fit.se["phi"])
    assert table.iloc[0, 1 - heads // 10] == pytest.approx(inner if heads else 1 - inner, rel=1e-5)
    assert_allclose(fit.test({"phi": 0.5}).statistic, [np.nan, 10, 20 * np.log(2)], rtol=1e-6)


@pytest.mark.parametrize("spread", [1, 1.7])
def test_profiles_along_an_undeclared_edge(spread):
    effect, se = spread * np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])
    with pytest.warns(jg.ConvergenceWarning, match="boundary") if spread == 1 else nullcontext():
        fit = jg.mle(lambda p: norm.logpdf(effect, p["mu"], jnp.hypot(se, jnp.sqrt(p["v"]))), {"mu": 0, "v": 10})
    table = fit.confint()
    assert table.lower["v"] == 0 and fit.boundary == ("v",) * (spread == 1)
    for mu in table.loc["mu"]:
        best = optimize.minimize_scalar(
            lambda v, mu=mu: -stats.norm.logpdf(effect, mu, np.sqrt(se**2 + v)).sum(), bounds=(0, 1e3)
        )
        assert 2 * (fit.loglik + best.fun) == pytest.approx(CUTOFF, abs=1e-4)


def test_a_maximum_at_infinity():
    with pytest.warns(jg.ConvergenceWarning, match="boundary"):
        fit = jg.mle(lambda p: 10 * jax.nn.log_sigmoid(p["a"]), {"a": 0})
    assert fit.coef["a"] == np.inf
    assert_allclose(fit.confint().iloc[0], [-np.log(np.expm1(CUTOFF / 20)), np.inf], rtol=1e-5)


def test_parameters_that_are_not_identified():
    with pytest.warns(jg.ConvergenceWarning, match="flat along a, b"):
        fit = jg.mle(lambda p: norm.logpdf(Y, p["a"] + p["b"], p["sd"]), {"a": 0, "b": 1, "sd": 1})
    assert_allclose(fit.se, [np.nan, np.nan, Y.std() / 40**0.5], rtol=1e-6)
    assert fit.confint(parm="a").iloc[0].tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize(
    "loglik",
    [
        lambda p: 10 * jnp.log(p["p"]),
        lambda p: jnp.log(p["p"]) @ np.array([3.0, 5.0]) + 0 * jnp.log(1 - p["p"].sum()),
    ],
    ids=["no maximum", "shared edge"],
)
def test_failure_is_loud(loglik):
    with pytest.warns(jg.ConvergenceWarning, match="did not converge"):
        fit = jg.mle(loglik, {"p": [0.2, 0.2]})
    assert not fit.converged and fit.se.isna().all()
    with pytest.raises(jg.InputError, match="did not converge"):
        fit.confint()


def test_the_callers_data_stay_theirs():
    y = Y.copy()
    with jax.enable_x64(False):
        fit = jg.mle(lambda p: norm.logpdf(y, p["mu"]), {"mu": 0})
        assert jax.jit(lambda a: (a * y).sum())(1.0) == pytest.approx(Y.sum(), rel=1e-5)
    y += 1
    assert fit.confint().iloc[0].mean() == pytest.approx(Y.mean(), rel=1e-6)


@pytest.mark.parametrize(
    ("loglik", "start", "options", "word"),
    [
        (lambda p: jnp.log(p["a"]), {"a": -1}, {}, "a = -1"),
        (lambda p: np.exp(p["a"]), {"a": 0}, {}, "jax.numpy"),
        (lambda p: p["b"], {"a": 0}, {}, "'b'"),
        (lambda p: p["a"], [0], {}, "start"),
        (lambda p: p["a"], {"a": "one"}, {}, "finite numbers"),
        (lambda p: p["a"], {"a": 2}, {"bounds": {"a": (None, 1)}}, "bounds"),
        (lambda p: p["a"], {"a": [1, 2]}, {"bounds": {"a": ([0, 0], None)}}, "pair of numbers"),
    ],
)
def test_bad_input(loglik, start, options, word):
    with pytest.raises(jg.InputError, match=word):
        jg.mle(loglik, start, **options)
