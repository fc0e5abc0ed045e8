"""Predictions, means and slopes where a model has more than one predictor, or its family reads columns."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxglm as jg
from jaxglm.inference.effects import normal_rules


@cache
def diary():
    formula, sigma = "mood ~ stress + (1|p|person)", "~ stress + (1|p|person)"
    return jg.glmer(formula, load("pr_diary"), "gaussian", submodels={"sigma": sigma}, nagq=1)


@cache
def work():
    return jg.glm("partic ~ hincome + children", load("pr_womenlf"), "multinomial")


@cache
def wine():
    return jg.glm("rating ~ temp", load("wine"), "ordinal", submodels={"thresholds": "~ contact"})


def test_a_submodels_effects_are_averaged_over_or_unknown():
    fit, new = diary(), pd.DataFrame({"stress": [-1.0, 2.0], "person": "someone else"})
    log_sd, variance = fit.submodel_coef["sigma"] @ np.array([[1, 1], new.stress]), fit.varcorr["person"].iloc[1, 1]
    assert_allclose(fit.predict(new[["stress"]], "sigma", "marginal"), np.exp(log_sd + variance / 2), 1e-8)
    typical, unseen = (fit.predict(new, "sigma", random, True, "confidence") for random in (False, True))
    assert_allclose(unseen.estimate, np.exp(log_sd))
    assert_allclose(unseen.se**2, typical.se**2 + np.exp(2 * log_sd) * variance)


def test_the_modes_of_both_predictors_carry_their_errors():
    fit, data = diary(), load("pr_diary")
    rows = data[data.person == "p01"]
    error, sd = (rows.mood - fit.predict(rows)).to_numpy(), fit.predict(rows, "sigma").to_numpy()
    # One person's curvature in the mean and the log SD, whose designs are both [1, stress] with a random intercept.
    weights = np.array([[1 / sd**2, 2 * error / sd**2], [2 * error / sd**2, 2 * error**2 / sd**2]])
    x = np.column_stack([np.ones(len(rows)), rows.stress])
    given = np.linalg.inv(weights.sum(2) + np.linalg.inv(fit.varcorr["person"]))
    loadings = (np.kron(np.eye(2), x[0]) - given @ (weights @ x).reshape(2, 4)) @ fit.cov_root[:4]
    expected = np.sqrt((loadings**2).sum(1) + np.diagonal(given)) * [1, sd[0]]
    found = [fit.predict(rows[:1], type, interval="confidence").se.item() for type in ("response", "sigma")]
    assert_allclose(found, expected, 1e-6)


def test_the_population_distribution_mixes_over_both_effects():
    fit, new = diary(), {"stress": [0.5]}
    points, masses = special.roots_hermitenorm(60)
    effects = np.linalg.cholesky(fit.varcorr["person"]) @ np.reshape(np.meshgrid(points, points), (2, -1))
    mean, log_sd = fit.coef @ [1, 0.5] + effects[0], fit.submodel_coef["sigma"] @ [1, 0.5] + effects[1]

    def above(y):
        return np.average(stats.norm.sf(y, mean, np.exp(log_sd)), weights=np.outer(masses, masses).ravel())

    assert_allclose(fit.predict(new, "survival", "marginal", at=[3, 7]), [[above(3), above(7)]], 1e-4)
    assert_allclose(above(fit.predict(new, "quantile", "marginal", p=0.9).item()), 0.1, 1e-4)
    # The limits for a new person are a little wider, since they include the errors of the coefficients.
    limits = fit.predict(new, random=False, interval="prediction").iloc[0]
    assert 0.022 < above(limits.upper) < 0.025 and 0.022 < 1 - above(limits.lower) < 0.025


def test_multinomial_means_and_trends_are_those_of_emmeans():
    # m <- nnet::multinom(partic ~ hincome + children, Womenlf); emmeans(m, ~ children | partic)
    table = jg.emmeans(work(), "children").table
    assert list(table.index.names) == ["partic", "children"]
    assert_allclose(table.estimate, [0.57773705, 0.09538084, 0.33398481, 0.71226481, 0.08827814, 0.19235434], 1e-5)
    assert_allclose(table.se, [0.05900640, 0.02185980, 0.05551012, 0.03369847, 0.03252972, 0.02937976], 1e-4)
    # emtrends(m, ~ children | partic, var = "hincome"), which takes a forward difference
    trends = jg.emtrends(work(), "children", "hincome", component="response").table
    assert_allclose(trends.estimate, [-0.02408, -0.008501, 0.018563, 0.005649, 0.005517, 0.002852], 5e-3)
    assert_allclose(trends.se, [0.006835, 0.002475, 0.005847, 0.004038, 0.002692, 0.003578], 5e-3)


def test_each_level_of_a_multinomial_has_its_log_odds():
    fit = work()
    odds, probabilities = fit.predict(type="link"), fit.predict()
    assert_allclose(odds, np.log(probabilities[["not.work", "parttime"]].div(probabilities["fulltime"], axis=0)))
    names = ["not.work:children[T.present]", "parttime:children[T.present]"]
    for table in (
        jg.emmeans(fit, "children", type="link").pairs(reverse=True),
        jg.slopes(fit, "children", type="link"),
    ):
        assert_allclose(table[["estimate", "se"]], np.column_stack([fit.coef[names], fit.se[names]]))
    terms = fit.predict(type="terms")
    assert_allclose(terms.filter(like="parttime:").sum(axis=1) + fit.coef["parttime:Intercept"], odds["parttime"])
    assert_allclose(jg.slopes(fit).estimate.groupby("variable").sum(), 0, atol=1e-12)
    assert len(fit.plot_fitted().axes[0].get_legend().texts) == 3
    for options in ({"interval": "prediction"}, {"type": "quantile"}):
        with pytest.raises(jg.InputError, match="type='probs'"):
            fit.predict(**options)


def test_the_other_levels_keep_their_errors_where_the_first_never_occurs():
    data = load("pr_womenlf").query("partic != 'fulltime' or children == 'absent'")
    with pytest.warns(jg.SeparationWarning):
        fit = work().update(data=data)
    found = fit.predict({"hincome": [15], "children": "present"}, interval="confidence")
    assert found.estimate.iloc[0] < 1e-6 and found.se.isna().tolist() == [True, False, False]
    assert_allclose(found.se.iloc[1], found.se.iloc[2], 1e-4)


def test_a_curves_slopes_go_through_its_columns_and_all_its_parameters():
    data = load("mtcars")
    fit = jg.nls("mpg ~ a * exp(-k * wt)", data, start={"a": 50, "k": 0.3})
    (a, k), x = fit.coef, data.wt.to_numpy()

    def with_error(value, *gradient):
        return [value, np.sqrt(gradient @ fit.vcov.to_numpy() @ gradient)]

    decay = np.exp(-k * x)
    slope = with_error(-a * k * decay.mean(), -k * decay.mean(), np.mean(a * decay * (k * x - 1)))
    assert_allclose(jg.slopes(fit).iloc[0][["estimate", "se"]], slope, 1e-6)
    at_three = np.exp(-3 * k)
    mean = jg.emmeans(fit, "wt", at={"wt": 3}).table.iloc[0]
    assert_allclose(mean[["estimate", "se", "df"]], [*with_error(a * at_three, at_three, -3 * a * at_three), 30])


def test_nominal_thresholds_reach_the_means():
    # m <- ordinal::clm(rating ~ temp, nominal = ~ contact, data = wine); emmeans(m, ~ contact | rating, mode = "prob")
    table = jg.emmeans(wine(), "contact", type="probs").table[:4]
    assert_allclose(table.estimate, [0.11565539, 0.02727471, 0.38209256, 0.21887043], 1e-5)
    assert_allclose(table.se, [0.05167194, 0.02660390, 0.07404743, 0.06204629], 1e-4)
    shift = np.mean([own.iloc[1] for own in wine().submodel_coef.values()])
    assert_allclose(jg.emmeans(wine(), "contact").pairs().estimate, shift)


def test_crossed_thresholds_have_no_probabilities():
    fit = wine()
    first, *others = fit.estimates.raw_extras
    estimates = replace(fit.estimates, raw_extras=[first + [0, 10], *others])
    with pytest.warns(UserWarning, match="thresholds cross on 1 of"):
        found = jg.Fit(fit.specification, fit.recipe, fit.likelihood, estimates).predict(
            {"temp": "cold", "contact": ["no", "yes"]}, "probs"
        )
    assert found.isna().sum(axis=1).tolist() == [0, 5]


def test_a_normal_quantile_has_the_errors_of_the_mean_and_of_sigma():
    fit, new = jg.lm("mpg ~ wt", load("mtcars")), pd.DataFrame({"wt": [2.0, 4.0, np.nan], "cut": [25.0, np.nan, 1.0]})
    mean, z = fit.predict(new, interval="confidence"), stats.norm.ppf(0.9)
    quantile = fit.predict(new, "quantile", interval="confidence", p=0.9)
    assert_allclose(quantile.estimate, mean.estimate + z * fit.sigma)
    assert_allclose(quantile.se, np.sqrt(mean.se**2 + z**2 * fit.sigma**2 / (2 * fit.df_resid)), 1e-5)
    assert_allclose(fit.predict(new, "survival", at="cut"), stats.norm.sf(new.cut, mean.estimate, fit.sigma))
    slope = jg.slopes(fit, newdata=new[:1], type="survival", at=25).estimate
    assert_allclose(slope, fit.coef["wt"] * stats.norm.pdf(25, mean.estimate[0], fit.sigma), 1e-4)


def test_terms_are_the_columns_times_their_coefficients():
    fit = jg.lm("mpg ~ wt + factor(cyl)", load("mtcars"))
    terms = fit.predict(type="terms")
    # predict(lm(mpg ~ wt + factor(cyl), mtcars), type = "terms")[c(1, 3), ], which is centred
    assert_allclose((terms - terms.mean()).iloc[[0, 2]], [[1.914552517, -0.668672641], [2.876236494, 3.586909761]])
    table = fit.predict({"wt": 2.0, "cyl": [4, 6]}, "terms", interval="confidence")
    assert_allclose(table.se, [2 * fit.se.iloc[1], 0, 2 * fit.se.iloc[1], fit.se.iloc[2]])
    assert_allclose(table.iloc[3][["lower", "upper"]], fit.coef_table().iloc[2][["lower", "upper"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "survival"}, "needs at="),
        ({"type": "quantile", "p": 50}, "between 0 and 1"),
        ({"type": "quantile", "p": ["wt"]}, "a list of numbers"),
        ({"p": 0.5}, "belongs to type='quantile'"),
        ({"component": "sigma"}, "belongs to type='terms'"),
        ({"type": "quantile", "interval": "prediction"}, "type='response'"),
    ],
)
def test_misplaced_arguments_are_refused(options, message):
    with pytest.raises(jg.InputError, match=message):
        jg.lm("mpg ~ wt", load("mtcars")).predict(**options)


@pytest.mark.parametrize(("dimensions", "tolerance"), [(3, 1e-9), (5, 1e-5), (9, 2e-3)])
def test_the_rules_in_many_dimensions_give_a_lognormal_mean(dimensions, tolerance):
    nodes, weights = normal_rules.within_budget(dimensions, 8192)
    assert_allclose(weights @ np.exp(nodes.sum(1) / np.sqrt(dimensions)), np.exp(0.5), tolerance)


def test_the_sd_of_a_visit_combines_its_ratio_with_the_submodel_and_has_the_errors_of_both():
    sleep = load("sleepstudy").query("Days % 3 == 0")
    sleep = sleep.assign(visit=pd.Categorical(sleep.Days), odd=sleep.Subject.astype(int) % 2)
    fit = jg.gls(
        "Reaction ~ visit", sleep, correlation="ar1h(visit | Subject)", submodels={"sigma": "~ odd"}, reml=False
    )
    rows = pd.DataFrame({"visit": pd.Categorical([0, 9], sleep.visit.cat.categories), "odd": 1})
    sd = fit.predict(rows, type="sigma", interval="confidence")
    # From the dense normal likelihood, maximised by SciPy in each visit's log SD, and its Hessian by differences.
    assert_allclose(sd[["estimate", "se"]], [[22.5094, 3.88453], [52.18518, 8.64403]], rtol=1e-4)
    assert np.isfinite(jg.slopes(fit, type="sigma").p_value).all()
    assert np.isfinite(fit.predict(rows, type="terms", component="sigma", interval="confidence").lower).all()
    mean, upper = fit.predict(rows), fit.predict(rows, type="quantile", p=stats.norm.cdf(1))
    assert_allclose(upper, mean + sd.estimate)
    change = jg.slopes(fit, {"visit": (0, 9)}, newdata=rows, type="quantile", p=stats.norm.cdf(1))
    assert_allclose(change.estimate, np.diff(upper))


def test_an_infinite_mean_has_no_error_and_no_slope():
    x = np.linspace(-1, 1, 60)
    data = pd.DataFrame({"x": x, "y": np.exp(x + 3 * np.random.default_rng(0).logistic(size=60))})
    fit = jg.glm("y ~ x", data, "loglogistic")
    with pytest.warns(UserWarning, match="mean is infinite"):
        mean, slope = fit.predict(interval="confidence"), jg.slopes(fit)
    assert np.isinf(mean.estimate).all() and mean.se.isna().all() and slope.estimate.isna().all()
