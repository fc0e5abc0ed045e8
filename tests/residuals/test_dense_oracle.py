"""Each residual structure against its covariance matrix written out in NumPy, from the table and the named values."""

from functools import cache
from itertools import pairwise

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from jaxglm.fitting.naming import coefficient_maps, natural_values, parameters_of
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification
from jaxglm.model.arrays import criterion
from jaxglm.model.objectives import objective_of
from jaxglm.model.residuals.whitened import whitener_at
from jaxglm.runtime.programs import program


@cache
def table():
    """Shuffled rows with missed visits. Subjects nest in sites and arms, and raters cut across them."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(40).repeat(5), "t": np.tile([1, 2, 3, 4, 6], 40)})
    n = len(data)
    data = data.assign(arm=np.where(data.id % 2, "a", "b"), site=data.id % 7, rater=random.integers(6, size=n))
    data = data.assign(x=random.normal(size=n), w=random.uniform(0.5, 2, n), day=data.t + random.uniform(0, 0.9, n))
    data = data.assign(north=random.uniform(0, 4, n), plot=np.where(data.id < 20, 0, data.id))
    walk = random.normal(size=(40, 5)).cumsum(1).ravel() + random.normal(size=n) / 2
    effects = sum(2 * random.normal(size=40)[data[name]] for name in ("site", "rater"))
    return data.assign(y=data.x + walk + effects).sample(frac=0.85, random_state=1).reset_index(drop=True)


def apart(*columns):
    return np.sqrt(sum(np.subtract.outer(*[table()[name].to_numpy()] * 2) ** 2.0 for name in columns))


def same(name):
    return np.equal.outer(*[table()[name].to_numpy()] * 2)


def sds(p, prefix=lambda row: ""):
    ratios = np.array([p.get(f"{prefix(row)}sd_ratio({row.t})", 1.0) for row in table().itertuples()])
    return p["sigma"] ** 2 * np.outer(ratios, ratios)


def unstructured(p, prefix=lambda row: ""):
    rows = list(table().itertuples())
    pairs = [[p.get(f"{prefix(a)}rho({min(a.t, b.t)},{max(a.t, b.t)})", 1.0) for b in rows] for a in rows]
    return pairs * same("id") * sds(p, prefix)


def chained(p):
    """The log of each row's correlation with the first visit."""
    links = [p[f"rho({a},{b})"] for a, b in pairwise([1, 2, 3, 4, 6])]
    return np.log(np.cumprod([1, *links]))[table().t.clip(upper=5) - 1]


def log_linear(p):
    sigma = np.exp(p["sigma:Intercept"] + p["sigma:x"] * table().x.to_numpy())
    return np.outer(sigma, sigma)


def with_nugget(p, correlations):
    return p["sigma"] ** 2 * np.where(np.eye(len(correlations)), 1, (1 - p["nugget"]) * correlations)


STABLE = jg.Correlation(lambda u, power: jnp.exp(-(u ** (power / (1 + power)))), {"power": 2.0})
SIGMA = {"submodels": {"sigma": "~ x"}}
CASES = {
    "us": ("mmrm", "y ~ x + us(t | arm / id)", {"weights": "w"}, lambda p: unstructured(p, lambda row: f"{row.arm}:")),
    "toep": (
        *("mmrm", "y ~ x + toeph(t | id) + (1 | site)", {}),
        lambda p: np.array([1, *(p[f"rho({n})"] for n in range(1, 6))])[apart("t").astype(int)] * same("id") * sds(p),
    ),
    "ar1": (
        *("lmer", "y ~ x + (1 | id) + (1 | rater)", {"correlation": "ar1(t | id)", "weights": "w"}),
        lambda p: p["rho"] ** apart("t") * same("id") * p["sigma"] ** 2,
    ),
    "cs": (
        *("mmrm", "y ~ x + csh(t | id) + (1 | rater)", {}),
        lambda p: np.where(apart("t") > 0, p["rho"], 1) * same("id") * sds(p),
    ),
    "ad": (
        *("gls", "y ~ x", {"correlation": "ad(t | id)"}),
        lambda p: np.exp(-np.abs(np.subtract.outer(*[chained(p)] * 2))) * same("id") * p["sigma"] ** 2,
    ),
    "exp": (
        *("gls", "y ~ x", {"correlation": "exp(day | id)", "weights": "w", **SIGMA}),
        lambda p: np.exp(-apart("day") / p["range"]) * same("id") * log_linear(p),
    ),
    "gau": (
        *("gls", "y ~ x", {"correlation": "gau(day + north | plot, nugget=True)"}),
        lambda p: with_nugget(p, np.exp(-((apart("day", "north") / p["range"]) ** 2)) * same("plot")),
    ),
    "own": (
        *("gls", "y ~ x", {"correlation": "stable(day | id)", "functions": {"stable": STABLE}}),
        lambda p: np.exp(-((apart("day") / p["range"]) ** (1 - 1 / (1 + p["power"])))) * same("id") * p["sigma"] ** 2,
    ),
    "none": ("lmer", "y ~ x + (1 | site)", SIGMA, lambda p: np.diag(np.diagonal(log_linear(p)))),
}


def covariances(residual, p, options):
    """R, and each grouping factor's Z and variance."""
    roots = np.sqrt(table().w.to_numpy()) if "weights" in options else np.ones(len(table()))
    groups = {name: p[key] ** 2 for name in table() if (key := f"sd(Intercept|{name})") in p}
    terms = {name: (pd.get_dummies(table()[name]).to_numpy(float), variance) for name, variance in groups.items()}
    return residual(p) / np.outer(roots, roots), terms


def marginal(residual, p, options):
    r, terms = covariances(residual, p, options)
    return r + sum(variance * z @ z.T for z, variance in terms.values())


def restricted_loglik(v, beta=None):
    x, y, u = np.column_stack([np.ones(len(v)), table().x]), table().y.to_numpy(), np.linalg.inv(v)
    e = y - x @ (np.linalg.solve(x.T @ u @ x, x.T @ u @ y) if beta is None else beta)
    logdets = np.linalg.slogdet(v)[1] + np.linalg.slogdet(x.T @ u @ x)[1]
    return -((len(v) - 2) * np.log(2 * np.pi) + logdets + e @ u @ e) / 2


@program
def evaluated(problem, maps, x, *, exact):
    at, residuals = objective_of(problem).evaluate(x, exact), problem.residuals
    root = whitener_at(problem, x).colour(residuals.placed(jnp.eye(problem.n_rows)))
    theta = problem.split(x).theta[problem.residual_part]
    missed = residuals.standardised_theta(residuals.callers_theta(residuals.theta_of(residuals.natural(theta)))) - theta
    return at.value, natural_values(problem, maps, x), root, missed, (at.gradient, at.curvature()) if exact else None


@pytest.mark.parametrize("name", CASES)
def test_the_likelihood_and_the_draws_have_the_dense_covariance(name):
    kind, formula, options, residual = CASES[name]
    setup = Setup.build(Specification.of(kind, formula, "gaussian", reml=True, **options), table())
    problem, random, exact = setup.problem, np.random.default_rng(2), name in ("us", "ar1")
    x = random.uniform(0.1, 0.6, len(problem.free)) * problem.free
    x[len(x) - problem.residuals.n_params :] *= -1 if name in ("ar1", "cs") else 1

    def at(x):
        return evaluated(problem, coefficient_maps(setup), x, exact=exact)

    value, natural, root, missed, slopes = at(x)
    p = {row.name: natural[row.position] for row in parameters_of(setup)}
    expected = restricted_loglik(marginal(residual, p, options), [p["Intercept"], p["x"]])
    assert criterion(problem, setup.columns[0].root, value) == pytest.approx(expected, rel=1e-10)
    real = problem.residuals.groups >= 0
    rows = problem.residuals.rows[real]
    np.testing.assert_allclose(root[:, real].T @ root[:, real], residual(p)[np.ix_(rows, rows)], atol=1e-10)
    np.testing.assert_allclose(missed, 0, atol=1e-10)
    if exact:  # these two take their Hessians from sums, and not from the rows
        step = 1e-5 * random.normal(size=len(x)) * problem.free
        above, below = at(x + step), at(x - step)
        assert (above[0] - below[0]) / 2 == pytest.approx(slopes[0] @ step, rel=1e-6)
        np.testing.assert_allclose((above[-1][0] - below[-1][0]) / 2, slopes[1] @ step, rtol=1e-5, atol=1e-9)


def check_fit(kind, formula, options, residual):
    fit = getattr(jg, kind)(formula, table(), **options)
    p = reported(fit)
    (r, terms), v = covariances(residual, p, options), marginal(residual, p, options)
    x, u = np.column_stack([np.ones(len(v)), table().x]), np.linalg.inv(v)
    vcov = np.linalg.inv(x.T @ u @ x)
    assert fit.converged
    assert fit.loglik == pytest.approx(restricted_loglik(v), rel=1e-10)
    np.testing.assert_allclose(fit.coef, vcov @ x.T @ u @ table().y, rtol=1e-5)
    np.testing.assert_allclose(fit.vcov, vcov, rtol=1e-4)

    # Kenward and Roger's covariance, with V's derivatives and the observed information from differences.
    names, h = list(p)[2:], 1e-3

    def moved(*steps):
        return marginal(residual, p | {n: p[n] + h * s for n, s in zip(names, sum(steps))}, options)

    units = np.eye(len(names))
    slopes = np.array([(moved(e) - moved(-e)) / (2 * h) @ u @ x for e in units])
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [[sum(s * t * restricted_loglik(moved(s * a, t * b)) for s, t in signs) for a in units] for b in units]
    spread = np.linalg.inv(-np.array(hessian) / (4 * h**2))
    bias = np.einsum("ij,ira,rs,jsb->ab", spread, slopes, u - u @ x @ vcov @ x.T @ u, slopes, optimize=True)
    found = fit.coef_table(ddf="kenward-roger")
    np.testing.assert_allclose(found.se**2 - fit.se**2, np.diagonal(2 * vcov @ bias @ vcov), rtol=2e-3)
    changes = np.einsum("ab,rb,irc,ca->ia", vcov, u @ x, slopes, vcov)
    np.testing.assert_allclose(found["df"], 2 * np.diagonal(vcov) ** 2 / ((spread @ changes) * changes).sum(0), 2e-3)
    if not terms:
        return

    z = np.hstack([z for z, _ in terms.values()])
    prior = np.concatenate([[variance] * z.shape[1] for z, variance in terms.values()])
    posterior = np.linalg.inv(z.T @ np.linalg.solve(r, z) + np.diag(1 / prior))
    modes = prior * (z.T @ u @ (table().y - x @ fit.coef))
    np.testing.assert_allclose(np.vstack([fit.ranef()[name] for name in terms])[:, 0], modes, atol=1e-4)
    found = np.vstack([fit.ranef_sd()[name] for name in terms])[:, 0]
    np.testing.assert_allclose(found**2, np.diagonal(posterior), rtol=1e-6)
    left = x - z @ (prior[:, None] * z.T @ u @ x)
    variances = ((z @ posterior) * z).sum(1) + ((left @ vcov) * left).sum(1)
    np.testing.assert_allclose(fit.predict(table()[:9], interval="confidence").se ** 2, variances[:9], rtol=1e-4)


def reported(fit):
    found = {f"sd(Intercept|{name})": np.sqrt(matrix.iloc[0, 0]) for name, matrix in fit.varcorr.items()}
    found |= {f"sigma:{name}": value for name, value in fit.submodel_coef.get("sigma", {}).items()}
    return fit.coef.to_dict() | found | fit.family_params | fit.structure_params


def test_a_fit_with_a_factor_that_cuts_across_the_subjects():
    options = {"correlation": "ar1(t | id)", "weights": "w"}
    check_fit("lmer", "y ~ x + (1 | site) + (1 | rater)", options, CASES["ar1"][-1])
