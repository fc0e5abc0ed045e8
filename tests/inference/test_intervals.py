import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxglm as jg

CUTOFF = stats.chi2.ppf(0.95, 1)
pytestmark = pytest.mark.filterwarnings("error::jaxglm.ConvergenceWarning", "error::RuntimeWarning")


@pytest.fixture(scope="module")
def slopes():
    return jg.lmer("Reaction ~ Days + (Days | Subject)", load("sleepstudy").query("Days < 4"))


@pytest.mark.quick
def test_random_slopes_match_lme4(slopes):
    # confint(lmer(Reaction ~ Days + (Days | Subject), subset(sleepstudy, Days < 4))), which interpolates
    expected = {
        "Intercept": [240.67847, 270.10624],
        "Days": [2.13701, 13.84035],
        "sd(Intercept|Subject)": [18.90304, 41.90997],
        "sd(Days|Subject)": [5.94874, 16.14171],
        "cor(Intercept,Days|Subject)": [-0.70300, 0.31052],
        "sigma": [11.36116, 18.08187],
    }
    table = slopes.confint()
    assert list(table.index) == list(expected)
    assert_allclose(table, list(expected.values()), atol=2e-4)


def test_a_subset_comes_in_the_order_asked(slopes):
    wanted = ["sigma", "Days"]
    pd.testing.assert_frame_equal(slopes.confint(parm=wanted), slopes.confint().loc[wanted])


def test_profile_table_rises_through_the_estimate_and_agrees_with_confint(slopes):
    profile = slopes.profile()
    assert_allclose(profile.confint(0.9), slopes.confint(0.9), rtol=1e-4)
    widest = slopes.confint(0.99)
    for name, curve in profile.table.groupby("parameter"):
        assert curve.zeta.is_monotonic_increasing and curve.value.is_monotonic_increasing
        assert curve.value[curve.zeta == 0].item() == profile.estimates[name]
        assert_allclose(curve.value.iloc[[0, -1]], widest.loc[name], rtol=1e-4, atol=1e-4)


def test_wald_respects_ranges_and_agrees_with_the_standard_errors(slopes):
    table = slopes.confint(0.999999, "Wald")
    assert_allclose(table.upper.iloc[:2], slopes.coef + stats.norm.isf(5e-7) * slopes.se)
    assert (table.lower.filter(regex="sd|sigma") > 0).all()
    assert (table.filter(like="cor", axis=0).abs() < 1).all(axis=None)


def test_a_variance_of_zero():
    with pytest.warns(jg.SingularFitWarning):
        fit = jg.lmer("Yield ~ 1 + (1 | Batch)", load("dyestuff2"))
    # confint(lmer(Yield ~ 1 + (1 | Batch), Dyestuff2))
    lower, upper = fit.confint().loc["sd(Intercept|Batch)"]
    assert lower == 0 and upper == pytest.approx(2.08404, abs=2e-5)
    assert fit.confint(method="wald").loc["sd(Intercept|Batch)"].isna().all()
    assert fit.profile("sd(Intercept|Batch)").table.iloc[0, 1:].tolist() == [0, 0]


def dense_deviance(y, x, n_groups):
    """Of y ~ x + (x | g), balanced, in (intercept, slope, sd, sd, cor, sigma)."""
    z, y = np.stack([np.ones_like(x), x], axis=1), y.reshape(n_groups, -1)

    def deviance(p):
        covariance = np.outer(p[2:4], p[2:4]) * [[1, p[4]], [p[4], 1]]
        v, r = z @ covariance @ z.T + p[5] ** 2 * np.eye(len(x)), y - z @ p[:2]
        return n_groups * np.linalg.slogdet(v)[1] + (r.T * np.linalg.solve(v, r.T)).sum()

    return deviance


@pytest.mark.filterwarnings("ignore::jaxglm.SingularFitWarning")
@pytest.mark.parametrize(
    ("seed", "sds"), [(0, (0, 0)), (1, (1, 0)), (2, (0, 0.5)), (3, (0.7, 0.3)), (4, (2, 0.4)), (5, (0.4, 1))]
)
def test_ends_near_boundaries_solve_a_dense_likelihood(seed, sds):
    random, x, n_groups = np.random.default_rng(seed), np.arange(4.0), 18
    effects = random.normal(size=(n_groups, 2)) @ [[1, 0.6], [0, 0.8]] * sds
    y = (effects[:, :1] + effects[:, 1:] * x + random.normal(size=(n_groups, 4))).ravel()
    data = {"y": y, "x": np.tile(x, n_groups), "g": np.repeat(np.arange(n_groups), 4)}
    table = jg.lmer("y ~ x + (x | g)", data).confint().to_numpy()
    deviance, ranges = dense_deviance(y, x, n_groups), [(-9, 9), (-9, 9), (0, 9), (0, 9), (-1, 1), (0.1, 9)]

    def least(bounds):
        starts = ([0, 0, 0.5, 0.3, cor, 1] for cor in (-0.7, 0.7))
        return min(optimize.minimize(deviance, s, bounds=bounds, tol=1e-12).fun for s in starts)

    best = least(ranges)
    for (j, side), end in np.ndenumerate(table):
        rise = least([(end, end) if i == j else pair for i, pair in enumerate(ranges)]) - best
        assert rise < CUTOFF if end == ranges[j][side] else rise == pytest.approx(CUTOFF, abs=2e-3)


def test_an_uncentred_slope_has_the_intervals_of_a_centred_one(slopes):
    data = load("sleepstudy").query("Days < 4").eval("Days = Days + 2000")
    shifted, rows = jg.lmer("Reaction ~ Days + (Days | Subject)", data).confint(), ["Days", "sd(Days|Subject)", "sigma"]
    assert_allclose(shifted.loc[rows], slopes.confint(parm=rows), rtol=1e-5)
    assert -1 < shifted.lower["cor(Intercept,Days|Subject)"] < shifted.upper["cor(Intercept,Days|Subject)"] < -0.9999


@pytest.mark.filterwarnings("ignore::jaxglm.SingularFitWarning")
def test_compound_symmetry_stops_at_its_least_correlation():
    random = np.random.default_rng(3)
    effects = 2 * random.normal(size=(12, 3))
    y = np.repeat((effects - effects.mean(1, keepdims=True)).ravel(), 2) + random.normal(size=72)
    data = {"y": y, "f": np.tile(list("aabbcc"), 12), "g": np.repeat(np.arange(12), 6)}
    lower, upper = jg.lmer("y ~ 1 + cs(0 + f | g)", data).confint().loc["cor(f[a],f[b]|g)"]
    assert lower == -0.5 and -0.5 < upper < 0


@pytest.mark.parametrize(
    ("data", "formula", "options", "name", "expected"),
    [
        # confint(glm(...)) and confint(glm.nb(...)) in R 4.5, which interpolate
        ("trees", "Volume ~ log(Girth) + log(Height)", {"family": "gamma", "link": "log"}, 2, [0.736424, 1.528267]),
        ("trees", "Volume ~ Girth", {}, 1, [4.581007, 5.550706]),
        ("warpbreaks", "breaks ~ wool + tension", {"family": "quasipoisson"}, 1, [-0.415584, 0.002116]),
        ("warpbreaks", "breaks ~ wool + tension", {"family": "nbinom2"}, 1, [-0.385166, 0.012709]),
    ],
)
def test_dispersions_follow_r(data, formula, options, name, expected):
    assert_allclose(jg.glm(formula, load(data), **options).confint().iloc[name], expected, atol=3e-6)


def test_submodel_coefficients_match_glmmtmb():
    family = jg.families.zero_inflated("poisson")
    fit = jg.glm("count ~ mined", load("salamander_counts"), family, submodels={"zi": "~ mined"})
    # confint(glmmTMB(count ~ mined, ziformula = ~ mined, family = poisson), method = "uniroot")
    assert_allclose(fit.confint().loc["zi:mined[T.no]"], [-2.31261, -1.44409], atol=5e-5)


def test_ordinal_thresholds_without_predictors_are_binomial_logits():
    rating = load("wine").rating
    fit = jg.glm("rating ~ 1", {"rating": rating}, "ordinal")
    below = jg.glm("y ~ 1", {"y": rating.cat.codes <= 1}, "binomial")
    for method in ("profile", "wald"):
        assert_allclose(
            fit.confint(method=method).loc["threshold(2|3)"], below.confint(0.95, method).iloc[0], atol=1e-5
        )


def test_lm_is_exact_with_nan_for_an_aliased_column():
    fit = jg.lm("Volume ~ Girth + I(2 * Girth)", load("trees"))
    table = fit.confint()
    assert_allclose(table.loc["Girth"], fit.coef["Girth"] + stats.t.ppf([0.025, 0.975], 29) * fit.se["Girth"])
    assert_allclose(table.loc["sigma"], fit.sigma * np.sqrt(29 / stats.chi2.ppf([0.975, 0.025], 29)))
    assert table.loc["I(2 * Girth)"].isna().all()
    assert_allclose(fit.profile().confint(), table)
    assert set(fit.profile().table.parameter) == {"Intercept", "Girth", "sigma"}


@pytest.mark.parametrize("firth", [False, True])
@pytest.mark.filterwarnings("ignore::jaxglm.SeparationWarning")
def test_separation_leaves_one_end_finite_and_firth_both(firth):
    x, y = np.arange(10.0), np.arange(10) > 4
    fit = jg.glm("y ~ x", {"x": x, "y": y}, "binomial", firth=firth)
    lower, upper = fit.confint().loc["x"]

    def deviance(slope):
        def at(intercept):
            eta, design = intercept + slope * (x - 4.5), np.stack([np.ones(10), x])
            penalty = np.linalg.slogdet(design * special.expit(eta) * special.expit(-eta) @ design.T)[1]
            return -2 * special.log_expit(np.where(y, eta, -eta)).sum() - firth * penalty

        return optimize.minimize_scalar(at, bounds=(-1, 1)).fun

    best = deviance(fit.coef["x"]) if firth else 0
    assert deviance(lower) - best == pytest.approx(CUTOFF, abs=1e-4)
    assert deviance(upper) - best == pytest.approx(CUTOFF, abs=1e-4) if firth else upper == np.inf


def test_theta_at_infinity_has_a_finite_lower_end():
    data = load("hard_glm_nbinom_theta_infinite")
    fit = jg.glm("y ~ x", data, "nbinom2")
    theta, upper = fit.confint().loc["theta"]

    def minus_loglik(b):
        return -stats.nbinom.logpmf(data.y, theta, theta / (theta + np.exp(b[0] + b[1] * data.x))).sum()

    assert upper == np.inf
    assert 2 * (fit.loglik + optimize.minimize(minus_loglik, fit.coef).fun) == pytest.approx(CUTOFF, abs=1e-4)


def test_a_nuisance_parameter_comes_back_from_infinity():
    y = np.array([0, 2, 2, 3, 3, 4, 4, 5.0])
    fit = jg.glm("y ~ 1", {"y": y}, "nbinom1")
    assert fit.family_params["alpha"] < 1e-9 and fit.confint().lower["alpha"] == 0
    for mu in np.exp(fit.confint().loc["Intercept"]):
        best = optimize.minimize_scalar(
            lambda alpha, mu=mu: -stats.nbinom.logpmf(y, mu / alpha, 1 / (1 + alpha)).sum(), bounds=(1e-6, 9)
        )
        assert 2 * (fit.loglik + best.fun) == pytest.approx(CUTOFF, abs=1e-3)


def test_a_profile_follows_the_edge_where_a_risk_reaches_one():
    data = load("hard_glm_log_binomial_start")
    fit = jg.glm("y ~ x + z", data, "binomial", "log")
    slope, design = fit.confint().upper["x"], np.stack([np.ones(len(data)), data.z], axis=1)

    def minus_loglik(b):
        eta = np.minimum(design @ b + slope * data.x, -1e-12)
        return -np.where(data.y, eta, np.log(-np.expm1(eta))).sum()

    edge = optimize.LinearConstraint(design, ub=-slope * data.x)
    best = optimize.minimize(minus_loglik, [-3, 0], constraints=edge, tol=1e-12)
    assert 2 * (fit.loglik + best.fun) == pytest.approx(CUTOFF, abs=1e-3)


def test_an_unconverged_fit_has_no_profile():
    with pytest.warns(jg.ConvergenceWarning):
        fit = jg.glm("breaks ~ wool + tension", load("warpbreaks"), "nbinom2", max_iter=1)
    with pytest.raises(jg.InputError, match="did not converge"):
        fit.confint()


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"level": 95}, "level"),
        ({"method": "hpd"}, "hpd"),
        ({"parm": "Day"}, "Days"),
        ({"method": "boot", "n": 9}, "500"),
    ],
)
def test_bad_arguments(slopes, options, word):
    with pytest.raises(jg.InputError, match=word):
        slopes.confint(**options)
