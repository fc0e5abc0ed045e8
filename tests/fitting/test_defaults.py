"""Defaults give the right number, and the advice in a message works on the fit that gave it."""

import re

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import digamma
from scipy.stats import gamma
from simulated import table

import jaxglm as jg


def test_a_weighted_gamma_fit_takes_its_weights_as_precisions():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=400), rng.integers(1, 6, 400)
    y = rng.gamma(1.6 * w, np.exp(0.5 * x) / (1.6 * w))
    fit = jg.glm("y ~ x", {"x": x, "y": y}, "gamma", "log", weights=w)
    mu = fit.fitted.to_numpy()
    shape = brentq(lambda a: w @ (np.log(a * w * y / mu) + 1 - y / mu - digamma(a * w)), 0.1, 10)  # MASS::gamma.shape
    assert fit.family_params["shape"] == pytest.approx(shape)
    assert fit.update(weights=1000 * w).family_params["shape"] == pytest.approx(shape / 1000)
    dispersion = fit.deviance / w.sum()  # as R's logLik
    assert fit.loglik == pytest.approx(w @ gamma.logpdf(y, 1 / dispersion, scale=mu * dispersion))
    assert np.mean(fit.simulate(200, seed=0).var(axis=1) * w / mu**2) == pytest.approx(1 / shape, rel=0.05)
    assert fit.residuals("quantile").std() == pytest.approx(1, abs=0.1)


def test_a_link_that_has_units():
    link = jg.Link(lambda eta: eta**3, jnp.cbrt, unitless=False)
    fits = [jg.glm(f"I({unit} * gamma) ~ x", table(), "gamma", link) for unit in (1, 1e9)]
    assert fits[1].converged
    assert_allclose(fits[1].coef, 1e3 * fits[0].coef, rtol=1e-6)


def test_a_scalar_offset_in_a_case_bootstrap_of_a_statistic():
    fit = jg.glm("poisson ~ x", table(), "poisson", offset=0.5)
    plain = fit.bootstrap(5, kind="case", seed=0)
    own = fit.bootstrap(5, kind="case", seed=0, statistic=lambda refit: refit.coef)
    assert_allclose(own.samples, plain.samples, atol=1e-6)


def sparse_binary(n_groups=300, size=2, sd=3.0, seed=0):
    rng, g = np.random.default_rng(seed), np.arange(n_groups * size) // size
    x = rng.normal(size=len(g))
    y = rng.logistic(size=len(g)) < -2 + x + rng.normal(0, sd, n_groups)[g]
    return pd.DataFrame({"y": y.astype(int), "x": x, "g": g, "site": g // 20, "day": rng.integers(8, size=len(g))})


@pytest.mark.filterwarnings("ignore::jaxglm.SingularFitWarning")
@pytest.mark.parametrize("others", ["", " + (1 | site)", " + (1 | day)"])
def test_the_default_is_close_to_the_exact_fit_and_stays_so_in_an_update(others):
    fit = jg.glmer(f"y ~ x + (1 | g){others}", sparse_binary(), "binomial")
    exact = fit.update(nagq=61)
    assert fit.nagq > 1
    assert "nagq=1" in str(fit.summary())
    assert (abs(fit.coef - exact.coef) < 0.05 * exact.se).all()
    assert fit.update(". ~ . - x").loglik == pytest.approx(exact.update(". ~ . - x").loglik, abs=0.05)
    assert fit.update(". ~ . + (1 | site:day)").loglik > fit.loglik - 0.05


def test_quadrature_beside_a_factor_without_variance_is_the_exact_fit():
    data = sparse_binary()
    one = jg.glmer("y ~ x + (1 | g)", data, "binomial", nagq=25)
    with pytest.warns(jg.SingularFitWarning):
        two = jg.glmer(
            "y ~ x + (1 | g) + (1 | copy)",
            pd.concat([data.assign(copy=i, g=data.g + 300 * i) for i in range(3)]),
            "binomial",
            nagq=25,
        )
    assert two.loglik == pytest.approx(3 * one.loglik)


def test_two_crossed_factors_of_small_groups_get_no_tests():
    rng, row = np.random.default_rng(0), np.arange(1800)
    a, b, x = row // 3, rng.permutation(row) // 3, rng.normal(size=1800)
    y = rng.logistic(size=1800) < x + rng.normal(0, 3, 600)[a] + rng.normal(0, 3, 600)[b]
    with pytest.warns(jg.ConvergenceWarning, match="pass nagq=1"):
        fit = jg.glmer("y ~ x + (1 | a) + (1 | b)", {"y": y, "x": x, "a": a, "b": b}, "binomial")
    assert fit.coef_table().p_value.isna().all()
    assert fit.update(nagq=1).coef_table().p_value.notna().all()


@pytest.mark.filterwarnings("ignore::jaxglm.SingularFitWarning")
def test_the_simpler_term_that_is_advised_can_be_fitted():
    data = table().assign(**{"Study site": np.arange(180) % 9})
    with pytest.warns(jg.SingularFitWarning) as caught:
        jg.lmer("gaussian ~ x + (x | `Study site`)", data)
    (term,) = re.findall(r"\(1 \| .*?\)", str(caught[0].message))
    assert list(jg.lmer(f"gaussian ~ x + {term}", data).varcorr) == ["Study site"]


def test_the_nodes_that_are_advised_are_accepted():
    data = sparse_binary(500, 4, 1.5).assign(y=lambda d: d.y * (d.g % 9 == 0))
    with pytest.warns(jg.SeparationWarning) as separated, pytest.warns(jg.SingularFitWarning) as singular:
        fit = jg.glmer("y ~ (1 | g) + (1 | day)", data, "binomial", nagq=1)
    messages = " ".join(str(warning.message) for warning in [*separated, *singular])
    assert "estimates are valid" not in messages
    with pytest.warns(jg.SingularFitWarning):
        assert fit.update(nagq=int(re.findall(r"nagq=(\d+)", messages)[0])).converged


@pytest.mark.filterwarnings("ignore:The chains mix poorly", "ignore:.*transitions diverged")
def test_a_users_structure_works_as_the_built_in_one(tmp_path):
    own = jg.Covariance(lambda theta, k: jnp.diag(theta), lambda k: np.ones(k))
    built_in = jg.lmer("gaussian ~ x + diag(x | g)", table())
    fit = jg.lmer("gaussian ~ x + own(x | g)", table(), functions={"own": own})
    fit.save(tmp_path / "fit")
    for copy in (fit, jg.load(tmp_path / "fit", functions={"own": own})):
        assert_allclose(copy.confint(), built_in.confint(), rtol=1e-3)
        assert_allclose(copy.coef_table(ddf="kenward-roger"), built_in.coef_table(ddf="kenward-roger"), rtol=1e-4)
    summaries = [model.sample_posterior(seed=0, progress=False).table for model in (fit, built_in)]
    assert_allclose(summaries[0]["mean"], summaries[1]["mean"], atol=0.05)


def test_new_timestamps_need_a_zone_if_the_fits_had_one():
    times = pd.date_range("2020-01-01", periods=180, freq="h", tz="Asia/Tokyo")
    fit = jg.lm("gaussian ~ when", table().assign(when=times))
    assert_allclose(fit.predict({"when": times.tz_convert("UTC")}), fit.fitted)
    with pytest.raises(jg.InputError, match="Asia/Tokyo"):
        fit.predict({"when": times.tz_localize(None)})


def counts_in_pairs():
    rng, row = np.random.default_rng(0), np.arange(1200)
    y = rng.poisson(np.exp(1 + rng.normal(0, 1.2, 600)[row // 2]))
    return {"y": y, "g": row // 2, "row": row, "h": row % 30}


def test_likelihoods_are_compared_with_nodes_where_only_the_estimates_do_without():
    data = counts_in_pairs()
    fit, exact = (jg.glmer("y ~ (1 | g)", data, "poisson", nagq=nagq) for nagq in ("auto", 50))
    assert fit.nagq == 1 and abs(fit.loglik - exact.loglik) > 0.5
    plain = jg.glm("y ~ 1", data, "poisson")
    statistic = pytest.approx(2 * (exact.loglik - plain.loglik), abs=0.01)
    assert jg.anova(plain, fit)["statistic"].iloc[1] == statistic
    assert jg.ranova(fit)["statistic"].iloc[1] == statistic
    assert jg.compare(plain, fit)["loglik"].max() == pytest.approx(exact.loglik, abs=0.01)
    laplace = fit.update(nagq=1)
    assert jg.anova(plain, laplace)["loglik"].iloc[1] == laplace.loglik
    for pair in [(plain, fit.update(reml=True)), (jg.gam("y ~ 1", data, "poisson"), fit)]:
        assert jg.compare(*pair)["loglik"].max() == pytest.approx(exact.loglik, abs=0.01)


def test_likelihoods_get_no_nodes_that_would_correct_a_factor_in_only_one_of_them():
    small = jg.glmer("y ~ (1 | g)", counts_in_pairs(), "poisson")
    big = small.update("y ~ (1 | g) + (1 | row)")
    assert jg.anova(small, big)["statistic"].iloc[1] == pytest.approx(2 * (big.loglik - small.loglik))
    assert big.loglik > small.loglik


@pytest.mark.filterwarnings("ignore::jaxglm.SingularFitWarning")
def test_ranova_checks_the_likelihoods_of_reductions_that_are_still_mixed():
    data = counts_in_pairs()
    table = jg.ranova(jg.glmer("y ~ (1 | g) + (1 | h)", data, "poisson"))
    exact = jg.glmer("y ~ (1 | g)", data, "poisson", nagq=50)
    assert table["loglik"]["(1 | h)"] == pytest.approx(exact.loglik, abs=0.01)
