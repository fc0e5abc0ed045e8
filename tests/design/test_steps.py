"""The times of `ar1`, and `.` in a submodel."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import multivariate_normal

import jaxglm as jg
from jaxglm.design import build, recipe_from_json, recipe_to_json
from jaxglm.errors import InputError


def series(times, formula="~ ar1(0 + t | g)"):
    return build(formula, {"t": times, "g": ["a"] * len(times)}, over_steps=["ar1"])


@pytest.mark.parametrize(
    ("time", "labels"),
    [("t", ["t1", "t2"]), ("factor(t)", ["Week 8", "Week 10"]), ("factor(t)", ["May", "June"]), ("C(t)", ["-1", "-2"])],
)
def test_text_gives_times_no_order(time, labels):
    with pytest.raises(InputError, match=r"t is text.*factor\(t, levels"):
        series(labels, f"~ ar1(0 + {time} | g)")
    ordered = series(labels, f"~ ar1(0 + factor(t, levels = c{tuple(labels)}) | g)")
    assert ordered.random[0].matrix.dense().tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("labels", [["t2", "t1"], ["Week 10", "Week 08"], ["2024-02-01", "2024-01-15"]])
def test_a_factor_of_text_that_sorts_as_time_is_taken(labels):
    assert series(labels, "~ ar1(0 + factor(t) | g)").random[0].matrix.dense().tolist() == [[0, 1], [1, 0]]


def test_a_polars_categorical_has_no_order():
    with pytest.warns(UserWarning, match="'June', 'May'.*an Enum"):
        build(
            "~ ar1(0 + t | g)",
            pl.DataFrame({"t": ["May", "June"], "g": 1}, {"t": pl.Categorical, "g": int}),
            over_steps=["ar1"],
        )


def test_levels_without_rows_are_steps_but_no_fixed_effects():
    times = pd.Categorical([1, 4], range(1, 5))
    design = series(times, "~ t + ar1(0 + t | g)")
    assert design.fixed.names == ("Intercept", "t[T.4]")
    assert design.random[0].matrix.dense().tolist() == [[1, 0, 0, 0], [0, 0, 0, 1]]
    recipe = recipe_from_json(recipe_to_json(series(times).recipe))
    assert recipe.apply({"t": 2, "g": "a"}).random[0].matrix.dense().tolist() == [[0, 1, 0, 0]]
    assert series(pd.Categorical([50, 52], range(200))).random[0].matrix.names == ("t[50]", "t[51]", "t[52]")


def test_a_single_series_with_gaps_has_the_normal_likelihood():
    times = np.delete(np.arange(16), [4, 5, 11])
    y = 3 * np.sin(times / 2.5) + np.random.default_rng(3).normal(0, 1.2, len(times))
    fit = jg.lmer("y ~ ar1(0 + t | g)", {"y": y, "t": pd.Categorical(times, range(16)), "g": [1] * 13}, reml=False)
    variance, next_to_it = fit.varcorr["g"].iloc[0, :2]
    covariance = variance * (next_to_it / variance) ** np.abs(times - times[:, None]) + fit.sigma**2 * np.eye(13)
    assert next_to_it > 0.3 * variance > 0.1
    assert fit.loglik == pytest.approx(multivariate_normal(np.full(13, fit.coef.item()), covariance).logpdf(y))


@pytest.mark.parametrize(
    ("main", "submodel", "expected"),
    [
        ("y ~ a*b + offset(c) + (1 | g)", "~ .", ("Intercept", "a", "b", "a:b")),
        ("y ~ log(a) + b", "~ . - b + c", ("Intercept", "log(a)", "c")),
        ("y ~ . - g", "~ .", ("Intercept", "a", "b", "c")),
        ("y ~ 0 + a", "~ .", ("a",)),
        ("y ~ (1 | g)", "~ .", ("Intercept",)),
    ],
)
def test_a_dot_in_a_submodel_is_the_main_formulas_fixed_terms(main, submodel, expected):
    data = dict.fromkeys("yabcg", [1.0, 2.0])
    assert build(main, data, submodels={"zi": submodel}).submodels["zi"].names == expected
