from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg


def by_differences(fit, low, high, scale=1.0, **options):
    """The mean change in the prediction, and its SE from moving the coefficients along their covariance's root."""

    def effect(change):
        own, mean = fit.estimates, fit.estimates.predictors[""]
        beta, *steps, _ = np.split(change, np.cumsum([len(fit.beta), *map(np.size, own.raw_extras)]))
        extras = [value + step.reshape(value.shape) for value, step in zip(own.raw_extras, steps)]
        estimates = replace(
            own, predictors=own.predictors | {"": mean._replace(finite=fit.beta + beta)}, raw_extras=extras
        )
        moved = jg.Fit(fit.specification, fit.recipe, fit.likelihood, estimates)
        return (moved.predict(high, **options) - moved.predict(low, **options)).to_numpy().mean(0) / scale

    loadings = [(effect(1e-3 * axis) - effect(-1e-3 * axis)) / 2e-3 for axis in fit.cov_root.T]
    return effect(np.zeros(len(fit.cov_root))), np.linalg.norm(loadings, axis=0)


def derivative(fit, data, name, **options):
    step = 1e-4 * data[name].std()
    return by_differences(fit, *(data.assign(**{name: data[name] + s}) for s in (-step, step)), 2 * step, **options)


def test_a_linear_model_gives_its_coefficients():
    fit = jg.lm("mpg ~ wt + factor(cyl) + manual", load("mtcars").assign(manual=lambda d: d.am == 1))
    table = jg.slopes(fit)
    assert list(table.index) == ["wt", "cyl[T.6]", "cyl[T.8]", "manual[T.True]"]
    columns = ["estimate", "se", "df", "p_value"]
    assert_allclose(table[columns], fit.coef_table()[columns][1:], rtol=1e-7)


@pytest.mark.quick
def test_transforms_and_interactions():
    data = load("birthwt")
    fit = jg.glm("low ~ ns(age, 3) + log(lwt) * factor(race) + poly(ftv, 2)", data, "binomial")
    table = jg.slopes(fit)[["estimate", "se"]]
    for name in ("age", "lwt", "ftv"):
        assert_allclose(table.loc[name], derivative(fit, data, name), rtol=1e-5)
    first, second = fit.recipe.predictors()["race"][:2]
    expected = by_differences(fit, data.assign(race=first), data.assign(race=second))
    assert_allclose(table.loc[f"race[T.{second}]"], expected, rtol=1e-5)
    change = jg.slopes(fit, {"age": (20, 30)}, newdata=data.head(3)).loc["age[30 - 20]"]
    assert_allclose(change[:2], by_differences(fit, data[:3].assign(age=20), data[:3].assign(age=30)), rtol=1e-5)


def test_a_variable_acts_through_the_submodel_too():
    data = load("salamander_counts")
    fit = jg.glm("count ~ mined + cover", data, jg.families.zero_inflated("nbinom2"), submodels={"zi": "~ cover"})
    for type in ("response", "zi"):
        found = jg.slopes(fit, "cover", type=type)
        assert_allclose(found.iloc[0, :2], derivative(fit, data, "cover", type=type), rtol=1e-5)


def test_ordinal_levels():
    data = load("wine")
    fit = jg.glm("rating ~ temp + contact", data, "ordinal")
    expected = by_differences(fit, data.assign(temp="cold"), data.assign(temp="warm"), type="probs")
    assert_allclose(jg.slopes(fit, type="probs").loc["temp[T.warm]"].iloc[:, :2].T, expected, rtol=1e-5)


def test_mixed_model():
    data = load("cbpp").assign(time=lambda d: d.period.astype(int))
    fit = jg.glmer("cbind(incidence, size - incidence) ~ time + (1 | herd)", data, "binomial")
    for random in (True, False):
        assert_allclose(jg.slopes(fit, random=random).iloc[0, :2], derivative(fit, data, "time", random=random), 1e-5)
    estimate, se = derivative(fit, data, "time", random="marginal")
    found = jg.slopes(fit, random="marginal").iloc[0]
    assert found.estimate == pytest.approx(estimate, rel=1e-6)
    assert 1e-4 < abs(found.se / se - 1) < 0.2  # the variance's uncertainty counts too


def test_offsets_and_dropped_rows():
    data = load("mtcars").assign(wt=lambda d: d.wt.mask(d.index == 3))
    fit = jg.glm("carb ~ wt", data, "poisson", offset=np.log(data.hp))
    assert jg.slopes(fit).estimate["wt"] == pytest.approx(fit.coef["wt"] * fit.fitted.mean())


@pytest.mark.parametrize(
    ("formula", "reason"),
    [("mpg ~ wt + I(hp > 110)", "cuts it into levels"), ("mpg ~ wt + hp + twice", "not estimable")],
)
def test_an_effect_that_does_not_exist_is_nan(formula, reason):
    fit = jg.lm(formula, load("mtcars").assign(twice=lambda d: 2 * d.hp))
    with pytest.warns(UserWarning, match=reason):
        table = jg.slopes(fit)
    assert np.isnan(table.estimate["hp"]) and table.estimate["wt"] == pytest.approx(fit.coef["wt"])


def test_separation_leaves_no_wald_test():
    data = pd.DataFrame({"f": list("aaaabbbbcccc"), "y": [1, 0, 0, 1, 0, 0, 0, 0, 1, 1, 0, 1]})
    with pytest.warns(jg.SeparationWarning):
        table = jg.slopes(jg.glm("y ~ f", data, "binomial"))
    assert_allclose(table.estimate, [-0.5, 0.25], rtol=1e-6)
    assert_allclose(table.se, [np.nan, np.sqrt(1 / 16 + 3 / 64)], rtol=1e-5)


@pytest.mark.parametrize("random", [True, "marginal"])
def test_by_averages_over_each_levels_own_rows(random):
    data = load("cbpp").assign(time=lambda d: d.period.astype(int), large=lambda d: (d["size"] > 12).astype(object))
    data.loc[3, "large"] = None
    fit = jg.glmer("cbind(incidence, size - incidence) ~ time + (1 | herd)", data, "binomial")
    table = jg.slopes(fit, {"time": None}, random=random, by="large", weights="size").loc["time"]
    for label, rows in data.groupby("large"):
        expected = jg.slopes(fit, newdata=rows, random=random, weights="size")
        assert_allclose(table.loc[str(label)], expected.loc["time"], rtol=1e-6)


def test_by_with_levels_of_a_factor_and_of_the_response():
    data = load("wine")
    fit = jg.glm("rating ~ temp + contact", data, "ordinal")
    table = jg.slopes(fit, type="probs", by="contact")
    assert table.index.names == ["variable", "contact", "rating"]
    assert_allclose(table.xs("yes", level="contact"), jg.slopes(fit, None, data[data.contact == "yes"], "probs"))


def test_the_heading_names_a_transformed_response():
    assert jg.slopes(jg.lm("log(mpg) ~ wt", load("mtcars"))).heading.endswith("on log(mpg)")


def test_a_frequency_table_is_told_how_to_count_its_cases():
    counts = load("an_wine_counts")
    fit = jg.glm("ordered(rating) ~ temp + contact", counts, "ordinal", weights="n")
    plain, weighted = jg.slopes(fit), jg.slopes(fit, weights="n")
    assert "pass weights='n'" in plain.notes[-1] and not weighted.notes and "mean level" in plain.heading
    cases = jg.glm("ordered(rating) ~ temp + contact", counts.loc[counts.index.repeat(counts.n)], "ordinal")
    assert_allclose(weighted, jg.slopes(cases), rtol=1e-5)
