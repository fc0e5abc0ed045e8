"""Coefficients at their joint mode with the effects, as in a gam or a glmer by REML."""

import numpy as np
import pytest

import jaxglm as jg
from jaxglm.fitting.joint_mode import misplacements


def rare_counts(n_groups, size=3, intercept=-1.0):
    rng, g = np.random.default_rng(0), np.arange(n_groups).repeat(size)
    x, z = rng.normal(size=len(g)), rng.uniform(size=len(g))
    return {
        "y": rng.poisson(np.exp(intercept + x + np.sin(6 * z) + rng.normal(size=n_groups)[g])),
        "x": x,
        "z": z,
        "g": g,
    }


def test_the_warning_gives_the_distance_from_the_maximum_likelihood_fit():
    data, formula = rare_counts(300), "y ~ x + ns(z, df=4) + (1 | g)"
    with pytest.warns(UserWarning, match=r"Intercept is about 1\.\d standard errors too high. Leave out reml=True"):
        joint = jg.glmer(formula, data, "poisson", reml=True)
    distances = (jg.glmer(formula, data, "poisson", nagq=1).coef - joint.coef) / joint.se
    found = misplacements(joint.likelihood.setup, joint.likelihood.solution)
    np.testing.assert_allclose(list(found.values()), distances, atol=0.1)


def test_a_gam_warns_unless_its_levels_are_well_known_or_the_caller_accepts_it():
    formula = "y ~ x + s(z, bs='cr') + (1 | g)"
    with pytest.warns(UserWarning, match="As in mgcv.*Intercept is about 2.. standard errors too high"):
        fit = jg.gam(formula, rare_counts(300), "poisson")
    assert fit.converged and "joint mode" in str(fit.summary())
    accepted = jg.gam(formula, rare_counts(300), "poisson", nagq=1)
    np.testing.assert_array_equal(accepted.coef, fit.coef)
    assert not accepted.diagnostics.messages
    assert not jg.gam(formula, rare_counts(300, intercept=3.0), "poisson").diagnostics.messages
