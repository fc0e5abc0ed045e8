"""Fits on seeded random layouts against the dense oracle: the value, that it is a maximum, and the errors."""

import numpy as np
import oracle
import pandas as pd
import pytest

import jaxglm as jg
from jaxglm.model import layout, modes
from jaxglm.runtime import programs, tiles
from jaxglm.solve import stages

TERMS = {
    "(1 | inner)": ("us", "inner", ["one"]),
    "(x | inner)": ("us", "inner", ["one", "x"]),
    "(x + z | inner)": ("us", "inner", ["one", "x", "z"]),
    "(x || inner)": ("diag", "inner", ["one", "x"]),
    "cs(0 + t | inner)": ("cs", "inner", ["t0", "t1", "t2"]),
    "ar1(0 + t | inner)": ("ar1", "inner", ["t0", "t1", "t2"]),
    "(1 | outer)": ("us", "outer", ["one"]),
    "(1 | across)": ("us", "across", ["one"]),
    "(z | across)": ("us", "across", ["one", "z"]),
}
# Each setting sends a small table down the path that a large one takes, or the reverse.
SWITCHES = {
    "plain": [],
    "pairs": [(layout, "_FLOPS_PER_PAIR", 0), (layout, "_SMALL_COUPLING", 0)],
    "scoring": [(stages, "_CHEAP_HESSIAN", 0), (modes, "_COSTLY_BLOCK", 1)],
    "tiles": [(tiles, "TILE", 64), (tiles, "_UNTILED_ROWS", 64), (tiles, "_TANGENT_BUDGET", 0)],
}
CASES = [
    ("gaussian", "identity", ["(x | inner)", "(1 | outer)", "(z | across)"], "reml weights", "plain"),
    ("gaussian", "identity", ["(x | inner)", "(1 | outer)", "(z | across)"], "weights", "pairs"),
    ("gaussian", "identity", ["(x + z | inner)"], "reml", "tiles"),
    ("gaussian", "identity", ["cs(0 + t | inner)", "(1 | across)"], "reml", "scoring"),
    ("gaussian", "identity", ["ar1(0 + t | inner)"], "", "scoring"),
    ("gaussian", "identity", ["(x || inner)", "(1 | outer)"], "sigma weights", "plain"),
    ("poisson", "log", ["(x | inner)", "(1 | across)"], "weights", "pairs"),
    ("poisson", "log", ["ar1(0 + t | inner)"], "", "plain"),
    ("binomial", "cloglog", ["(1 | inner)", "(1 | across)"], "", "scoring"),
    ("binomial", "probit", ["(1 | inner)", "(1 | outer)"], "weights", "tiles"),
    ("gamma", "log", ["cs(0 + t | inner)"], "", "plain"),
    ("nbinom2", "log", ["(1 | inner)", "(1 | across)"], "theta", "scoring"),
]


def simulated(seed, family, link, terms):
    """A table, and each term's codes and columns. The sizes differ with the seed."""
    rng = np.random.default_rng(seed)
    n, n_inner = rng.integers(380, 440), rng.integers(30, 36)
    inner, t = rng.permutation(n) % n_inner, rng.integers(3, size=n)
    data = pd.DataFrame({"inner": inner, "outer": inner // 3, "across": rng.integers(rng.integers(12, 16), size=n)})
    data = data.assign(x=rng.normal(0.5, 1, n), z=rng.normal(size=n), w=rng.uniform(0.5, 2, n), t=pd.Categorical(t))
    columns = data.assign(one=1.0, t0=t == 0, t1=t == 1, t2=t == 2)
    parts = [(data[TERMS[term][1]].to_numpy(), columns[TERMS[term][2]].to_numpy(float)) for term in terms]
    eta = 0.2 + 0.3 * data.x.to_numpy() - 0.2 * data.z.to_numpy()
    for codes, z in parts:
        eta = eta + (z * rng.normal(0, 0.6, (codes.max() + 1, z.shape[1]))[codes]).sum(1)
    mu = oracle.INVERSE_LINKS[link](eta)
    draw = {
        "gaussian": lambda: rng.normal(mu, 0.7),
        "poisson": lambda: rng.poisson(mu),
        "binomial": lambda: rng.binomial(1, mu),
        "gamma": lambda: rng.gamma(4, mu / 4),
        "nbinom2": lambda: rng.poisson(rng.gamma(2, mu / 2)),
    }
    return data.assign(y=draw[family]()), parts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("seed", "case"), [*enumerate(CASES)], ids=[" ".join([c[0], *c[2], *c[3:]]) for c in CASES])
def test_a_fit_is_the_oracles_maximum(seed, case, monkeypatch):
    family, link, terms, options, switch = case
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    for setting in SWITCHES[switch]:
        monkeypatch.setattr(*setting)
    data, parts = simulated(seed, family, link, terms)
    formula, X = "y ~ x + z + " + " + ".join(terms), np.column_stack([np.ones(len(data)), data.x, data.z])
    weights, reml = "w" if "weights" in options else None, "reml" in options
    modelled = [name for name in ("sigma", "theta") if name in options]
    linear = family == "gaussian" and not modelled
    if linear:
        fit = jg.lmer(formula, data, reml, weights=weights)
    else:
        fit = jg.glmer(formula, data, family, link, dict.fromkeys(modelled, "~ x"), nagq=1, weights=weights)
    prior = data.w.to_numpy() if weights else 1.0
    dense = oracle.Dense(data.y.to_numpy(), X, parts, family, link, prior, dict.fromkeys(modelled, X[:, :2]))

    named = fit.delta(lambda p: dict(p))
    at, sizes = named.estimate.to_numpy(), [len(TERMS[term][2]) for term in terms]
    counts = [{"us": k * (k + 1) // 2, "diag": k, "cs": k + 1, "ar1": 2}[TERMS[t][0]] for t, k in zip(terms, sizes)]

    def unpack(values):
        beta, submodel, *spreads, shared = np.split(values, np.cumsum([3, 2 * len(modelled), *counts]))
        extras = dict(zip(fit.family_params, shared)) | dict.fromkeys(modelled, submodel)
        return beta, extras, [oracle.covariance(TERMS[t][0], v, k) for t, v, k in zip(terms, spreads, sizes)]

    def loglik(values):
        beta, extras, covariances = unpack(values)
        return dense.gaussian(beta, extras["sigma"], covariances, reml) if linear else dense.laplace(*unpack(values))

    assert fit.loglik == pytest.approx(loglik(at), abs=2e-6)
    errors = named.se.to_numpy()
    np.testing.assert_allclose(oracle.gradient(loglik, at, errors / 100) * errors, 0, atol=2e-3)
    if linear:
        variance = dense.marginal_variance(fit.sigma, unpack(at)[2])
        np.testing.assert_allclose(fit.vcov, np.linalg.inv(X.T @ np.linalg.solve(variance, X)), 1e-4, 1e-8)
    else:
        information = -oracle.hessian(loglik, at, errors / 30)
        np.testing.assert_allclose(errors, np.sqrt(np.diagonal(np.linalg.inv(information))), 2e-3)


def test_quadrature_reaches_the_exact_integral():
    data, parts = simulated(20, "binomial", "logit", ["(1 | inner)"])
    fit = jg.glmer("y ~ x + (1 | inner)", data, "binomial", nagq=25)
    dense = oracle.Dense(data.y.to_numpy(), np.column_stack([np.ones(len(data)), data.x]), parts, "binomial", "logit")
    assert fit.loglik == pytest.approx(dense.exact(fit.coef, {}, fit.varcorr["inner"].iloc[0, 0] ** 0.5), abs=1e-7)
