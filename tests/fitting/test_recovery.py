"""Every family and link recovers the parameters that its own sampler was given, with and without random effects."""

import jax
import numpy as np
import pandas as pd
import pytest
from simulated import table

import jaxglm as jg
from jaxglm.families import hurdle, resolve, zero_inflated, zero_truncated

N_ROWS, N_GROUPS, TRIALS = 3000, 100, 8.0
PROBABILITY_LINKS = ("logit", "probit", "cloglog", "cauchit")
# The family, its links, a typical mean, and raw values of its extra parameters.
FAMILIES = [
    ("gaussian", ("identity", "log", "inverse"), 3.0, (-0.5,)),
    ("binomial", (*PROBABILITY_LINKS, "log"), 0.3, ()),
    ("poisson", ("log", "identity", "sqrt"), 4.0, ()),
    ("gamma", ("inverse", "log", "identity"), 3.0, (1.5,)),
    ("inverse_gaussian", ("inverse_squared", "log"), 2.0, (-2.5,)),
    ("nbinom2", ("log",), 4.0, (1.0,)),
    ("nbinom1", ("log",), 4.0, (0.0,)),
    ("beta", ("logit",), 0.3, (2.5,)),
    ("betabinomial", ("logit",), 0.3, (2.0,)),
    ("tweedie", ("log",), 2.0, (0.0, 0.0)),
    ("student", ("identity",), 3.0, (-0.5, 1.5)),
    ("ordinal", ("logit", "probit"), None, (-1.0, 0.0, 0.0)),
    (zero_inflated("nbinom2"), ("log",), 6.0, (1.5, -1.0)),
    (hurdle("poisson"), ("log",), 3.0, (-1.0,)),
    (zero_truncated("poisson"), ("log",), 2.0, ()),
]
CASES = [
    pytest.param(family, mean, raw, mixed, id=f"{family.name}-{link}-{'glmer' if mixed else 'glm'}")
    for name, links, mean, raw in FAMILIES
    for link in links
    for family in [resolve(name, link).with_levels(4)]
    for mixed in [False, True][: 1 + (link == links[0])]
]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("family", "mean", "raw", "mixed"), CASES)
def test_parameters_are_recovered(family, mean, raw, mixed):
    rng = np.random.default_rng(0)
    x, g = rng.uniform(-1, 1, N_ROWS), np.arange(N_ROWS) % N_GROUPS
    with jax.enable_x64(True):
        centre = float(family.link.forward(mean)) if mean else 0.0
        slope = 0.5 if family.link.unitless else 0.2 * centre
        sd = mixed * (0.6 if family.link.unitless else 0.15 * centre)
        eta = centre + slope * x + sd * rng.standard_normal(N_GROUPS)[g]
        y = np.asarray(jax.jit(family.draw)(jax.random.key(1), eta, raw, TRIALS if family.uses_trials else None))
        extras = family.natural(raw)
    data = pd.DataFrame({"y": y, "x": x, "g": g})
    formula = f"cbind(y, {TRIALS} - y) ~ x" if family.uses_trials else "y ~ x"
    fit = jg.glmer(f"{formula} + (1 | g)", data, family) if mixed else jg.glm(formula, data, family)
    assert (np.abs(fit.coef - [centre, slope][family.ordinal :]) < 4 * fit.se).all()
    assert fit.se["x"] < abs(slope) / 5
    for name, value in extras.items():
        np.testing.assert_allclose(fit.family_params[name], value, rtol=0.25, atol=0.2 * family.ordinal)
    if mixed:
        assert fit.varcorr["g"].iloc[0, 0] ** 0.5 == pytest.approx(sd, rel=0.25)


@pytest.mark.quick
def test_a_density_written_by_hand_gives_the_built_in_fit():
    by_hand = jg.Family(lambda y, mu: y * jax.numpy.log(mu) - mu - jax.scipy.special.gammaln(y + 1), link="log")
    own, built_in = (jg.glmer("poisson ~ x + (1 | g)", table(), family) for family in (by_hand, "poisson"))
    assert own.loglik == pytest.approx(built_in.loglik, abs=1e-8)
    np.testing.assert_allclose(own.se, built_in.se, rtol=1e-6)
