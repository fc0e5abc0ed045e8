"""Data that admit no answer, and densities that cannot be used."""

import jax.numpy as jnp
import numpy as np
import pytest
from simulated import table

import jaxglm as jg

DATA = table()


def test_a_slope_that_is_constant_within_groups_has_no_variance_to_report():
    with pytest.warns(jg.SingularFitWarning, match="do not determine the covariance of g"):
        fit = jg.lmer("gaussian ~ x + (arm | g)", DATA.assign(arm=DATA.g % 2))
    assert fit.varcorr["g"].isna().to_numpy().tolist() == [[False, True], [True, True]]
    assert np.isfinite(fit.se).all()


def test_a_variance_for_each_occasion_leaves_none_for_the_residual():
    data = DATA.assign(t=np.arange(180) % 3, g=np.arange(180) // 3)
    with pytest.warns(jg.SingularFitWarning, match="do not determine"):
        fit = jg.lmer("gaussian ~ x + diag(0 + factor(t) | g)", data)
    assert np.isnan(fit.sigma)
    assert np.isfinite(fit.coef_table().p_value).all()


def test_two_names_for_one_grouping_cannot_share_out_its_variance():
    with pytest.warns(jg.SingularFitWarning, match="g and twin"):
        fit = jg.lmer("gaussian ~ x + (1 | g) + (1 | twin)", DATA.assign(twin=DATA.g + 1))
    assert np.isnan(fit.varcorr["twin"].iloc[0, 0])
    np.testing.assert_allclose(fit.se, jg.lmer("gaussian ~ x + (1 | g)", DATA).se, rtol=1e-5)


@pytest.mark.parametrize("others", ["", " + (1 | g)"])
@pytest.mark.parametrize("seed", range(3))
def test_one_cage_for_each_treatment_leaves_treatments_without_errors(others, seed, tmp_path):
    data = DATA.assign(y=DATA.gaussian + np.random.default_rng(seed).normal(size=len(DATA)), cage=DATA.f)
    with pytest.warns(jg.SingularFitWarning, match="do not determine the covariance of cage"):
        fit = jg.lmer(f"y ~ x + f + (1 | cage){others}", data)
    plain = jg.lmer("y ~ x + f + (1 | g)", data) if others else jg.lm("y ~ x + f", data)
    np.testing.assert_allclose(fit.coef, plain.coef, rtol=1e-4)
    fit.save(tmp_path / "fit.jaxglm", data=False)
    for table_of in (fit.coef_table(), fit.coef_table(ddf="kr"), jg.load(tmp_path / "fit.jaxglm").coef_table()):
        assert table_of.p_value.dropna().index.tolist() == ["x"]
    assert fit.se.dropna().to_dict() == pytest.approx({"x": plain.se["x"]}, rel=1e-4)
    assert jg.anova(fit, type=2).p_value.isna().tolist() == [False, True]
    assert jg.emmeans(fit, "f").pairs().se.isna().all()


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_separation_in_a_mixed_model(family):
    with pytest.warns(jg.SeparationWarning, match=r"f\[T.c\]"):
        fit = jg.glmer("y ~ x + f + (1 | g)", DATA.assign(y=DATA[family] * (DATA.f != "c")), family)
    rest = jg.glmer(f"{family} ~ x + f + (1 | g)", DATA[DATA.f != "c"], family)
    assert fit.coef["f[T.c]"] == -np.inf
    assert np.isnan(fit.coef_table().p_value["f[T.c]"])
    np.testing.assert_allclose(fit.se[:3], rest.se, rtol=1e-4)


def test_a_dispersion_at_its_limit_gives_the_limiting_model():
    data = DATA.assign(y=np.round(np.exp(1 + DATA.x / 2 + DATA.g % 2)))
    wide, plain = (jg.glmer("y ~ x + (1 | g)", data, family) for family in ("nbinom2", "poisson"))
    assert wide.family_params["theta"] == np.inf
    np.testing.assert_allclose(wide.se, plain.se, rtol=1e-4)
    assert jg.glm("y ~ 1", {"y": [0, 2, 2, 3, 3, 4, 4, 5]}, "nbinom1").family_params["alpha"] == 0


def test_an_exact_fit_says_why_it_has_no_maximum():
    with pytest.warns(jg.ConvergenceWarning, match="fits the response exactly"):
        jg.lmer("y ~ x + (1 | g)", DATA.assign(y=DATA.x + np.sin(DATA.g)))


@pytest.mark.parametrize(
    ("logpdf", "message"),
    [
        (lambda y, mu: -((y - mu) ** 2) * jnp.ones(1), r"shape \(1,\)"),
        (lambda y, mu: None, "returned None"),
        (lambda y, mu: -np.square(y - mu), "jax.numpy"),
        (lambda y, mu: -((y - mu) ** 2) if y > 0 else 0.0, "jnp.where"),
        (lambda y, mu: jnp.log(y) - (y - mu) ** 2, r"is nan at row \d+ \(y = -.*mu = "),
    ],
)
def test_an_unusable_density(logpdf, message):
    with pytest.raises(jg.InputError, match=message):
        jg.glm("gaussian ~ x", DATA, jg.Family(logpdf))


def test_too_many_crossed_levels_are_refused():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=60_000), "a": np.arange(60_000) % 20_000, "b": rng.permutation(60_000) % 12_000}
    with pytest.raises(jg.InputError, match="limit is 10,000"):
        jg.lmer("y ~ (1 | a) + (1 | b)", data)


@pytest.mark.parametrize(
    ("option", "hint"), [("REML", "lmer, .* take reml="), ("nagq", "glmer"), ("wieghts", "weights")]
)
def test_an_option_of_another_function(option, hint):
    with pytest.raises(jg.InputError, match=hint):
        jg.lm("gaussian ~ x", DATA, **{option: 1})


def test_an_ordinal_response_that_a_predictor_sorts_perfectly():
    with pytest.warns(jg.SeparationWarning):
        assert jg.glm("y ~ x", DATA.assign(y=np.digitize(DATA.x, [-1, 0, 1])), "ordinal").coef["x"] == np.inf


def test_a_hurdle_says_nothing_of_the_counts_in_a_level_of_zeros():
    with pytest.warns(jg.SeparationWarning, match=r"f\[T.c\]"):
        fit = jg.glm("y ~ x + f", DATA.assign(y=DATA.poisson * (DATA.f != "c")), jg.families.hurdle("poisson"))
    assert fit.coef.isna().tolist() == fit.se.isna().tolist() == [False, False, False, True]


def test_a_density_that_is_never_finite_names_a_row_of_several_columns():
    family = jg.Family(lambda y, mu: jnp.log(y[0] - y[1]) - (y[0] - mu) ** 2, "identity", response_width=2)
    data = {"a": np.arange(9.0), "b": np.where(np.arange(9) == 5, 7.5, -1.0)}
    with pytest.raises(jg.InputError, match=r"at row 5 \(y = 5, 7.5, mu"):
        jg.glm("cbind(a, b) ~ 1", data, family)


def test_poisson_counts_of_any_size_take_theta_to_infinity_or_leave_it_moderate():
    """Far out, the derivatives in theta are rounding errors, which grow with the counts."""
    rng = np.random.default_rng(0)
    for log_mean in [0, 5, 8] * 30:
        x = rng.normal(size=180)
        fit = jg.glm("y ~ x", {"x": x, "y": rng.poisson(np.exp(log_mean + 0.3 * x))}, "nbinom2")
        assert fit.converged
        assert not 1e10 < fit.family_params["theta"] < np.inf
