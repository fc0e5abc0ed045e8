"""What the means average: with other weights, as slopes, and for a submodel, a mixture or ordinal levels."""

import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg
from jaxglm.inference.effects import reference_grid

LIMITS = ["estimate", "se", "lower", "upper"]


@pytest.fixture(scope="module")
def school():
    return jg.lm("Days ~ Age * Sex + Eth + Lrn", load("quine"))


@pytest.fixture(scope="module")
def papers():
    family = jg.families.zero_inflated("poisson")
    return jg.glm(
        "art ~ fem + mar + ment", load("biochemists"), family, submodels={"zi": "~ fem + ment + factor(kid5)"}
    )


def test_weights_are_r(school):
    # emmeans(m, ~ Age, weights = ); emmeans(m, ~ Eth, weights = "proportional", at = list(Age = c("F2", "F0")))
    found = [
        jg.emmeans(school, "Age", weights=weights).table.loc["F3", LIMITS] for weights in ("proportional", "cells")
    ]
    expected = [[22.9471519, 2.92274447, 17.16724708, 28.7270567], [19.6060606, 2.58089119, 14.50219142, 24.7099298]]
    assert_allclose(found, expected)
    some = jg.emmeans(school, "Eth", weights="proportional", at={"Age": ["F2", "F0"]}).table
    assert_allclose(some.estimate, [22.7793383, 14.4494658])


def test_cell_weights_give_the_weighted_means_of_the_fitted_values(monkeypatch):
    monkeypatch.setattr(reference_grid, "_RUN", 1)
    data = load("quine").assign(w=lambda d: np.arange(len(d)) % 4)
    fit = jg.lm("Days ~ Age * Sex + Eth + Lrn", data, weights="w")
    groups = [data.Lrn, data.Age]
    expected = (fit.fitted * data.w).groupby(groups, observed=False).sum() / data.w.groupby(
        groups, observed=False
    ).sum()
    for component in (None, "response"):
        found = jg.emmeans(fit, "Age", by="Lrn", weights="cells", component=component).table.estimate
        assert_allclose(found, expected)
        assert np.isnan(found["SL", "F3"])


def test_trends_in_a_mixed_model():
    # pairs(emtrends(lmer(...), ~ Diet, "Time", lmer.df = "kenward-roger"))
    fit = jg.lmer("weight ~ Time * Diet + (Time | Chick)", load("chickweight"))
    found = jg.emtrends(fit, "Diet", "Time", ddf="kenward-roger").pairs().loc["1 - 4", [*LIMITS, "df", "p_value"]]
    assert_allclose(found, [-3.254977297, 1.30531284, -6.73520569, 0.225251095, 45.6745028, 0.07437274134], rtol=1e-3)


def test_a_trend_is_in_the_column_or_in_its_transform():
    fit = jg.lm("mpg ~ log(hp) * factor(am) + wt", load("mtcars"))
    in_log = fit.coef["log(hp)"] + np.array([0, fit.coef["log(hp):factor(am)[T.1]"]])
    assert_allclose(jg.emtrends(fit, "am", "log(hp)", at={"hp": [60, 200]}).table.estimate, in_log, rtol=1e-8)
    found = jg.emtrends(fit, "~ am | hp", "hp", at={"hp": [60, 200]}).table.estimate
    assert_allclose(found, [*in_log / 60, *in_log / 200], rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_trend_that_the_data_lack_is_blank_in_any_units(unit):
    data = load("mtcars").assign(x=lambda d: unit * d.wt.where(d.cyl != 6, 3.0))
    fit = jg.lm("mpg ~ x * factor(cyl)", data)
    assert jg.emtrends(fit, "cyl", "x").table.estimate.isna().tolist() == [False, True, False]
    with pytest.warns(UserWarning, match="in some levels of by"):
        assert_allclose(jg.slopes(fit, "x", by="cyl")[LIMITS], jg.emtrends(fit, "cyl", "x").table[LIMITS], rtol=1e-6)


@pytest.mark.parametrize("robust", [False, True])
def test_single_cells_of_a_mixture_are_its_predictions(papers, robust):
    fit = papers.robust(cov="HC0") if robust else papers
    at = {"ment": [0, 20], "kid5": 1, "mar": "Married"}
    new = jg.emmeans(fit, ["fem", "ment"], at=at).cells.assign(kid5=1, mar="Married")
    for component, type in (("zi", "response"), ("response", "link")):
        found = jg.emmeans(fit, ["fem", "ment"], at=at, component=component, type=type).table
        assert_allclose(found[LIMITS], fit.predict(new, type=component, interval="confidence"), rtol=1e-8)
    trends = jg.emtrends(fit, ["fem", "ment"], "ment", at=at, component="response").table
    assert_allclose(trends, jg.slopes(fit, "ment", new, by=["ment", "fem"]), rtol=1e-5)
    assert_allclose(
        jg.emtrends(fit, "~ 1", "ment", component="zi").table[["estimate", "se"]],
        [[fit.submodel_coef["zi"]["ment"], fit.submodel_se["zi"]["ment"]]],
    )


def test_the_mean_of_a_mixture_is_averaged_on_its_own_scale(papers):
    cells = jg.emmeans(papers, ["mar", "factor(kid5)", "fem"], component="response")
    means = jg.emmeans(papers, "fem", component="response")
    difference = cells.contrast({"men - women": np.repeat([1, -1], 8) / 8})
    assert_allclose(means.pairs(), difference)
    assert_allclose(means.table.estimate, cells.table.estimate.groupby("fem", observed=True).mean())


def test_a_variable_outside_the_submodel_makes_no_difference(papers):
    means = jg.emmeans(papers, "mar", component="zi")
    assert means.pairs().p_value.isna().all() and means.letters().letters.tolist() == ["a", "a"]


def test_ordinal_probabilities():
    fit = jg.glm("rating ~ temp + contact", load("wine"), "ordinal")
    new = pd.DataFrame({"temp": ["cold", "warm"] * 2, "contact": ["no", "no", "yes", "yes"]})
    cells = jg.emmeans(fit, "~ rating | temp * contact", type="probs").table
    assert_allclose(cells[LIMITS], fit.predict(new, type="probs", interval="confidence"))
    means = jg.emmeans(fit, "temp", type="probs")
    expected = fit.predict(new, type="probs").groupby(new.temp).mean()
    assert_allclose(means.table.estimate.unstack("rating"), expected)
    changes = jg.slopes(fit, "temp", new, type="probs")
    assert_allclose(means.pairs(reverse=True), changes, rtol=1e-8)
    latent = jg.emmeans(fit, "temp")
    assert_allclose(latent.contrast({"cold": [1, 0]}), latent.table[:1])


def test_a_robust_covariance_reaches_the_correlations(school):
    fit = school.robust(cov="HC3")
    two = jg.emmeans(fit, "Age", at={"Age": ["F0", "F1", "F2"]})
    found = two.contrast("consec")
    matrix = np.diff(two.matrix, axis=0)
    covariance = matrix @ fit.vcov.to_numpy() @ matrix.T
    assert_allclose(found.se, np.sqrt(np.diag(covariance)))
    rng = np.random.default_rng(0)
    draws = rng.multivariate_normal([0, 0], covariance, 400_000) / found.se.to_numpy()
    largest = np.abs(draws).max(1) / np.sqrt(rng.chisquare(fit.df_resid, len(draws)) / fit.df_resid)
    assert_allclose(found.p_value, [(largest > t).mean() for t in found.statistic.abs()], atol=2e-3)


def test_spaces_and_factor_calls_in_a_formula():
    fit = jg.lm("angle ~ recipe * factor(temp)", load("cake"))
    expected = jg.emmeans(fit, "recipe", by="temp").table
    for specs in ("~ recipe | temp", "recipe|factor( temp )", "~ (recipe * temp) | factor(temp)"):
        pd.testing.assert_frame_equal(jg.emmeans(fit, specs).table, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: jg.emmeans(fit, "fem", component="disp"), "'zi', 'response'"),
        (lambda fit: jg.emmeans(fit, "fem", weights="flat"), "weights must be"),
        (lambda fit: jg.emmeans(fit, "fem", type="probs"), "type must be"),
        (lambda fit: jg.emmeans(fit, "fem", component="zi", offset=0), "no part of the submodel"),
        (lambda fit: jg.emtrends(fit, "fem", "kid5"), "as levels"),
        (lambda fit: jg.emtrends(fit, "fem", "art"), "not one of the variables"),
        (lambda fit: jg.slopes(fit, by="fen"), "fem"),
    ],
)
def test_bad_arguments(papers, call, message):
    with pytest.raises(jg.InputError, match=message):
        call(papers)
