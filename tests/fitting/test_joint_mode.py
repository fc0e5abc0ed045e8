"""Coefficients that are integrated out beside many small groups, as in a gam or a glmer by REML."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from jaxglm.fitting.joint_mode import misplacement
from jaxglm.fitting.maximise import evaluate

CURVED, SPLINE = "y ~ x + s(z, bs='cr') + (1 | g)", "y ~ x + ns(z, df=4) + (1 | g)"


def rare_counts(n_groups=300, size=3, intercept=-1.0):
    rng, g = np.random.default_rng(0), np.arange(n_groups).repeat(size)
    x, z = rng.normal(size=len(g)), rng.uniform(size=len(g))
    y = rng.poisson(np.exp(intercept + x + np.sin(6 * z) + rng.normal(size=n_groups)[g]))
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g})


@cache
def corrected():
    return jg.gam(CURVED, rare_counts(), "poisson")


def test_one_step_measures_the_distance_from_the_maximum():
    joint = jg.glmer(SPLINE, rare_counts(), "poisson", reml=True, nagq=1)
    gap = (jg.glmer(SPLINE, rare_counts(), "poisson", nagq=1).coef - joint.coef).to_numpy()
    distance = np.sqrt(gap @ np.linalg.solve(joint.vcov, gap))
    assert distance > 1
    assert misplacement(joint.likelihood.setup, joint.likelihood.solution) == pytest.approx(distance, rel=0.1)


def test_with_nodes_and_no_smooth_a_gam_by_ml_is_a_glmer():
    additive = jg.gam(SPLINE, rare_counts(), "poisson", reml=False, nagq=11)
    mixed = jg.glmer(SPLINE, rare_counts(), "poisson", nagq=11)
    np.testing.assert_allclose(additive.coef, mixed.coef, atol=1e-5)
    np.testing.assert_allclose(additive.varcorr["g"], mixed.varcorr["g"], rtol=1e-4)
    np.testing.assert_allclose(additive.se, mixed.se, rtol=1e-3)


def test_reml_keeps_the_coefficients_of_ml_and_raises_the_variance():
    restricted, plain = (jg.glmer(SPLINE, rare_counts(), "poisson", reml=reml) for reml in (True, False))
    assert restricted.nagq > 1 and "as glmmTMB does" in " ".join(str(restricted.summary()).split())
    assert (abs(restricted.coef - plain.coef) < 0.25 * plain.se).all()
    assert 1 < restricted.varcorr["g"].iloc[0, 0] / plain.varcorr["g"].iloc[0, 0] < 1.1


def test_a_gam_leaves_the_joint_mode_unless_its_levels_are_well_known_or_the_caller_keeps_it():
    fit, kept = corrected(), jg.gam(CURVED, rare_counts(), "poisson", nagq=1)
    assert fit.converged and fit.nagq > 1 and "as mgcv does" in " ".join(str(fit.summary()).split())
    assert kept.nagq == 1 and not kept.diagnostics.messages
    assert (kept.coef - fit.coef)["Intercept"] > 1.5 * fit.se["Intercept"]
    assert jg.gam(CURVED, rare_counts(intercept=3.0), "poisson").nagq == 1


def test_a_smooth_sd_beside_small_groups_is_not_too_small():
    rng, data = np.random.default_rng(1), rare_counts(400)
    sigma = np.exp(0.5 * np.cos(5 * data.z))
    data["y"] = data.x + rng.normal(0, 1.5, 400)[data.g] + rng.normal(0, sigma)
    fits = (jg.gam("y ~ x + (1 | g)", data, submodels={"sigma": "~ s(z, bs='cr')"}, nagq=n) for n in ("auto", 1))
    right, joint = (np.log(fit.predict(type="sigma") / sigma).mean() for fit in fits)
    assert abs(right) < 0.05 and joint < -0.15


def test_a_gamma_gam_with_small_groups_has_the_dispersion_of_its_likelihood():
    rng, data = np.random.default_rng(2), rare_counts()
    data["y"] = rng.gamma(3, np.exp(data.x + np.sin(6 * data.z) + rng.normal(size=300)[data.g]) / 3)
    fit, mixed = jg.gam(CURVED, data, "gamma", "log"), jg.glmer(SPLINE, data, "gamma", "log")
    assert fit.nagq > 1 and fit.dispersion == pytest.approx(1 / mixed.family_params["shape"], rel=0.03)


def test_the_gradient_and_the_hessian_are_those_of_the_criterion():
    problem, step = corrected().likelihood.problem, 1e-4
    x = corrected().likelihood.solution.x + 0.1 * np.asarray(problem.searched)
    at = evaluate(problem, x)
    for j in np.flatnonzero(problem.searched):
        below, above = (evaluate(problem, x + sign * step * (np.arange(len(x)) == j)) for sign in (-1, 1))
        assert (above.value - below.value) / (2 * step) == pytest.approx(at.gradient[j], rel=1e-4)
        bend = (above.gradient - below.gradient) / (2 * step)
        np.testing.assert_allclose(bend[problem.searched], at.curvature[j, problem.searched], rtol=1e-3, atol=1e-3)


def test_a_refit_ends_where_a_single_fit_does():
    fit = corrected()
    responses = fit.simulate(3, seed=1)
    singles = [fit.update(data=rare_counts().assign(y=y), nagq=fit.nagq).coef for _, y in responses.items()]
    np.testing.assert_allclose(fit.refit_many(responses, progress=False).coef, singles, atol=1e-4)


def test_the_estimate_is_differentiable():
    fit = jg.gam("y ~ s(z, bs='cr', k=5) + (1 | g)", rare_counts(20, 3, 0.5), "poisson", nagq=3)
    moves = np.arange(60) % 2

    def intercept(size):
        return jg.estimate(fit.model.replace(offset=size * moves)).beta[0]

    with jax.enable_x64(True):
        value, slope = map(float, jax.jvp(intercept, (0.0,), (1.0,)))
    below, above = (fit.update(offset=size * moves).coef["Intercept"] for size in (-0.01, 0.01))
    assert value == pytest.approx(fit.coef["Intercept"], abs=1e-5)
    assert slope == pytest.approx((above - below) / 0.02, rel=1e-4)


def test_fits_that_are_compared_share_their_nodes():
    kept = jg.gam(CURVED, rare_counts(), "poisson", nagq=1)
    table = jg.compare(kept, corrected())
    assert table["delta"].max() < 0.01 and abs(kept.aic - corrected().aic) > 2
    assert "share one quadrature" in str(table) and "share one quadrature" in str(jg.anova(kept, corrected()))


@pytest.mark.parametrize("nagq", ["auto", 1, 25])
def test_a_separated_level_leaves_the_other_numbers_as_they_are_without_its_rows(nagq):
    data = rare_counts().assign(f=np.random.default_rng(3).choice(["a", "b", "c"], 900))
    data.loc[data.f == "a", "y"] = 0
    rest = jg.gam(CURVED + " + f", data[data.f != "a"], "poisson", nagq=nagq)
    with pytest.warns(jg.SeparationWarning):
        fit, shuffled = (jg.gam(CURVED + " + f", rows, "poisson", nagq=nagq) for rows in (data, data[::-1]))
    assert fit.se["x"] == pytest.approx(rest.se["x"], rel=0.005)
    assert fit.n_params == pytest.approx(rest.n_params + 1, abs=0.3)
    assert shuffled.aic == pytest.approx(fit.aic, abs=0.05)  # its correction takes second differences


@pytest.mark.parametrize("nagq", ["auto", 1])
def test_a_submodel_at_its_limit_has_no_estimate_and_leaves_the_mean_its_tests(nagq):
    data = rare_counts().assign(y=lambda rows: rows.y + 1)
    plain = jg.gam(CURVED, data, "poisson", nagq=nagq)
    with pytest.warns(jg.SeparationWarning, match="zi:Intercept"):
        fit = jg.gam(CURVED, data, jg.families.zero_inflated("poisson"), submodels={"zi": "~ s(z, bs='cr')"}, nagq=nagq)
    assert fit.submodel_coef["zi"]["Intercept"] == -np.inf
    np.testing.assert_allclose(fit.se, plain.se, rtol=0.02)
    assert fit.smooth_table()["p_value"].isna().tolist() == [False, True]


def test_separated_groups_get_no_second_warning():
    data = rare_counts().assign(y=lambda rows: rows.g % 2)
    with pytest.warns(jg.SeparationWarning):
        assert len(jg.gam(CURVED, data, "binomial").diagnostics.messages) == 1


def test_related_levels_stay_at_the_joint_mode_with_a_warning():
    relmat = {"g": pd.DataFrame(0.8 * np.eye(300) + 0.2 * np.kron(np.eye(150), np.ones((2, 2))))}
    with pytest.warns(UserWarning) as caught:
        fit = jg.glmer(SPLINE, rare_counts(), "poisson", reml=True, relmat=relmat)
    assert fit.nagq == 1 and any("joint mode" in str(warning.message) for warning in caught)
    assert not fit.update(nagq=1).diagnostics.messages


def test_a_mean_over_the_groups_has_the_error_of_their_variance():
    def errors(fit):
        """Of the log of exp(Intercept + sd^2 / 2), by two ways."""
        mean = fit.predict({"x": [0.0]}, random="marginal", interval="confidence").iloc[0]
        return mean.iloc[1] / mean.iloc[0], fit.delta(
            lambda p: p["Intercept"] + p["sd(Intercept|g)"] ** 2 / 2
        ).se.item()

    fits = [jg.glmer("y ~ x + (1 | g)", rare_counts(), "poisson", reml=reml, nagq=11) for reml in (False, True)]
    by_ml, by_reml = map(errors, fits)
    np.testing.assert_allclose(by_reml, by_ml, rtol=0.02)
    joint = fits[1].update(nagq=1)
    predicted, by_delta = errors(joint)
    assert predicted == pytest.approx(by_delta) and predicted > 1.1 * joint.se["Intercept"]


def test_another_response_takes_the_nodes_that_the_first_did_not_need():
    fit = corrected()
    with pytest.warns(jg.SingularFitWarning):
        flat = fit.update(data=rare_counts().assign(y=np.tile([1, 2, 3], 300)))
    assert flat.nagq == 1
    np.testing.assert_allclose(flat.refit_many(rare_counts()[["y"]]).coef.iloc[0], fit.coef, atol=1e-6)
