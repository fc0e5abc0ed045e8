from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from datasets import load
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxglm as jg
from jaxglm.fitting.posterior.priors import Prior
from jaxglm.model.covariances import STRUCTURES

pytestmark = pytest.mark.filterwarnings("error::jaxglm.ConvergenceWarning", "ignore::jaxglm.SingularFitWarning")


def assert_matches_grid(posterior, name, values, log_density):
    """The share of draws below each exact quantile is right, to four Monte Carlo standard errors."""
    order = np.argsort(values, axis=None)
    values, weights = values.ravel()[order], special.softmax(log_density.ravel()[order])
    distinct, first = np.unique(values, return_index=True)
    mass = np.add.reduceat(weights, first)
    shares = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    quantiles = np.interp(shares, np.cumsum(mass) - mass / 2, distinct)
    found = (posterior.samples[name].to_numpy()[:, None] < quantiles).mean(0)
    assert (np.abs(found - shares) < 4 * np.sqrt(shares * (1 - shares) / posterior.table.ess[name])).all()


@pytest.fixture(scope="module")
def singular():
    return jg.lmer("Yield ~ 1 + (1 | Batch)", load("dyestuff2"))


@pytest.fixture(scope="module")
def posterior(singular):
    return singular.sample_posterior(4000)


@pytest.mark.quick
def test_a_singular_fit_has_the_exact_posterior(posterior):
    data = load("dyestuff2")
    y, means = data.Yield.to_numpy(), data.groupby("Batch", observed=True).Yield.transform("mean").to_numpy()
    axes = np.linspace(-3, 14, 121), np.linspace(-7, 3.5, 141), np.linspace(0.7, 2.2, 81)
    mu, log_sd, log_sigma = np.meshgrid(*axes, indexing="ij")
    sd, sigma = np.exp(log_sd), np.exp(log_sigma)
    between = sigma**2 + 5 * sd**2
    log_density = (
        -24 * log_sigma
        - ((y - means) ** 2).sum() / (2 * sigma**2)
        - 3 * np.log(between)
        - (((means - y.mean()) ** 2).sum() + 30 * (y.mean() - mu) ** 2) / (2 * between)
        + stats.norm.logpdf(mu, y.mean(), 5 * y.std())
        + sum(stats.t.logpdf(s, 3, scale=2.5 * y.std()) + np.log(s) for s in (sd, sigma))
    )
    for name, values in {"Intercept": mu, "sd(Intercept|Batch)": sd, "sigma": sigma}.items():
        assert_matches_grid(posterior, name, values, log_density)


def test_a_separated_fit_has_the_exact_posterior():
    x, y = np.arange(10.0) - 4.5, np.arange(10) > 4
    with pytest.warns(jg.SeparationWarning):
        fit = jg.glm("y ~ x + I(2 * x)", {"x": x, "y": y}, "binomial")
    a, b = np.meshgrid(np.linspace(-12, 12, 241), np.linspace(-1, 10, 331))
    log_density = special.log_expit(np.sign(x) * (a[..., None] + b[..., None] * x)).sum(-1)
    log_density += stats.norm.logpdf(a, 0, 5) + stats.norm.logpdf(b * x.std(), 0, 5)
    posterior = fit.sample_posterior(3000)
    assert_matches_grid(posterior, "x", b, log_density)
    assert_matches_grid(posterior, "Intercept", a, log_density)
    assert posterior.table.loc["I(2 * x)"].isna().all() and list(posterior.draws) == ["Intercept", "x"]


@pytest.mark.parametrize(("structure", "k"), [("us", 2), ("us", 4), ("diag", 2), ("cs", 3), ("ar1", 3)])
def test_priors_are_half_t_in_the_sds_and_uniform_in_the_correlations(structure, k):
    covariance, none = STRUCTURES[structure], np.zeros(0)
    prior = Prior(none, np.zeros((0, 0)), np.zeros((0, 0)), none, 1.0, 1.0, ((covariance, k),))
    n_sds, n_params = 1 if structure == "ar1" else k, covariance.size(k)

    def natural(u):
        root = covariance.factor(prior(u)[0], k)
        sds = (root**2).sum(1) ** 0.5
        cors = (root @ root.T / sds / sds[:, None])[np.triu_indices(k, 1)]
        return jax.numpy.append(sds[:n_sds], cors[: n_params - n_sds])

    with jax.enable_x64(True):
        at = jax.jit(jax.vmap(lambda u: (prior(u)[1], natural(u), jax.jacfwd(natural)(u))))
        log_density, values, jacobians = map(np.asarray, at(np.random.default_rng(0).normal(size=(6, n_params))))
    stated = stats.t.logpdf(values[:, :n_sds], 3, scale=2.5).sum(1) + np.linalg.slogdet(jacobians)[1]
    assert np.ptp(log_density - stated) < 1e-9


def test_the_result_is_consistent(singular, posterior):
    table = posterior.table
    assert list(table.index) == list(singular.confint().index) == list(posterior.priors.index)
    assert list(table) == ["mean", "median", "hpd_lower", "hpd_upper", "p_mcmc", "ess", "rhat"]
    assert posterior.draws["sigma"].shape == (4, 4000) and posterior.divergences == 0
    assert_array_equal(posterior.draws["sigma"].ravel(), posterior.samples.sigma)
    assert_allclose(
        ((posterior.samples >= table.hpd_lower) & (posterior.samples <= table.hpd_upper)).mean(), 0.95, 1e-3
    )
    assert table.hpd_lower["sd(Intercept|Batch)"] < 0.01 and np.isnan(table.p_mcmc["sigma"])
    assert "4 chains of 4000 draws" in repr(posterior)


def test_the_seed_alone_fixes_the_draws(singular, posterior, capsys):
    with ThreadPoolExecutor(1) as pool:
        again = singular.sample_posterior(4000, executor=pool)
    assert_array_equal(again.samples, posterior.samples)
    assert not np.isin(singular.sample_posterior(4000, seed=1, progress=True).samples, posterior.samples).any()
    assert "18000/18000" in capsys.readouterr().err


def test_a_bad_run_warns(singular):
    with pytest.warns(jg.ConvergenceWarning) as caught:
        posterior = singular.sample_posterior(40, target_accept=0.02)
    assert posterior.divergences > 0
    assert ["diverged" in str(caught[0].message), "mix poorly" in str(caught[1].message)] == [True, True]


def test_a_glmm_agrees_with_its_profile():
    fit = jg.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load("cbpp"), "binomial")
    table = fit.sample_posterior(500, 2).table.iloc[:4]
    assert (np.abs(table["median"] - fit.coef) < 0.3 * fit.se).all()
    assert (np.abs(table.hpd_upper - fit.confint().upper.iloc[:4]) < 0.6 * fit.se).all()


def test_an_ordinal_prior_ignores_a_predictors_origin():
    data = load("wine").assign(year=lambda d: 2000 + (d.temp == "warm"))
    fit = jg.glm("rating ~ year + contact", data, "ordinal")
    assert (np.abs(fit.sample_posterior(500, 2).table["median"].iloc[:2] - fit.coef) < 0.25 * fit.se).all()


@pytest.mark.parametrize(
    "options", [{"draws": 0}, {"chains": 1.5}, {"target_accept": 1.0}, {"level": 2}, {"seed": "a"}]
)
def test_bad_arguments(singular, options):
    with pytest.raises(jg.InputError, match=next(iter(options))):
        singular.sample_posterior(**options)


def test_a_quasi_family_has_no_posterior():
    with pytest.raises(jg.InputError, match="no likelihood"):
        jg.glm("breaks ~ wool", load("warpbreaks"), "quasipoisson").sample_posterior()
