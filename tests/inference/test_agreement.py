"""One quantity has one estimate, error, number of degrees of freedom and interval, whichever call gives it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxglm as jg

LEVEL = 0.9
ROBUST = {
    "own": None,
    "HC3": {"cov": "HC3"},
    "clustered": {"cluster": "g"},
    "two-way": {"cluster": ["g", "h"]},
    "CR2": {"cov": "CR2", "cluster": "g"},
}
ANY, NO_CR2, NESTED = list(ROBUST), ["own", "HC3", "clustered", "two-way"], ["own", "clustered"]
MODELS = {
    "lm": (lambda data: jg.lm("y ~ f + x", data, weights="w"), ANY),
    "gamma": (lambda data: jg.glm("exp(y) ~ f + x", data, "gamma", link="log"), ANY),
    "poisson": (lambda data: jg.glm("count ~ f + x", data, "poisson"), ANY),
    "zero-inflated": (
        lambda data: jg.glm("count ~ f + x", data, jg.families.zero_inflated("poisson"), submodels={"zi": "~ w"}),
        NO_CR2,
    ),
    "lmer": (lambda data: jg.lmer("y ~ f + x + (1 | g)", data), [*NESTED, "CR2"]),
    "glmer": (lambda data: jg.glmer("count ~ f + x + (1 | g)", data, "poisson"), NESTED),
}


@cache
def fitted(model):
    random, n = np.random.default_rng(0), 240
    g, h, x = random.integers(0, 14, n), random.integers(0, 12, n), random.normal(size=n)
    is_b = random.random(n) < np.linspace(0.1, 0.9, 14)[g]
    eta = 1 + 0.4 * is_b + 0.3 * x + random.normal(0, 0.5, 14)[g] + random.normal(0, 0.3, 12)[h] * (1 + is_b)
    data = {"g": g, "h": h, "x": x, "f": np.where(is_b, "b", "a"), "w": random.uniform(1, 2, n)}
    data |= {"y": random.normal(eta, 0.5), "count": random.poisson(np.exp(eta)) * (random.random(n) > 0.2)}
    return MODELS[model][0](pd.DataFrame(data))


@pytest.mark.parametrize(("model", "errors"), [(model, errors) for model in MODELS for errors in MODELS[model][1]])
def test_every_route_to_a_quantity_agrees(model, errors):
    fit = fitted(model) if errors == "own" else fitted(model).robust(**ROBUST[errors])
    table, columns = fit.coef_table(level=LEVEL), ["estimate", "se", "df", "lower", "upper"]
    assert table[columns].notna().all(axis=None)
    assert_allclose(table.upper - table.estimate, stats.t.ppf((1 + LEVEL) / 2, table["df"]) * table.se)

    means = jg.emmeans(fit, "f", at={"x": 0}, level=LEVEL)
    routes = {
        "f[T.b]": [
            means.contrast("trt.vs.ctrl"),
            jg.slopes(fit, "f", type="link", level=LEVEL),
            jg.hypothesis(fit, "f[T.b]", level=LEVEL).table,
        ],
        "x": [jg.slopes(fit, "x", type="link", level=LEVEL), jg.hypothesis(fit, "x", level=LEVEL).table],
        "Intercept": [
            means.table,
            fit.predict({"f": "a", "x": 0, "w": 1}, "link", random=False, interval="confidence", level=LEVEL),
        ],
    }
    for name, results in routes.items():
        for result in results:
            shared = [column for column in columns if column in result]
            assert_allclose(result[shared].iloc[0], table.loc[name, shared], rtol=1e-6)

    # A mean that is no single coefficient.
    new = {"f": "b", "x": 1.5, "w": 1}
    predicted = fit.predict(new, "link", random=False, interval="confidence", level=LEVEL)
    for result in (
        jg.emmeans(fit, "f", at={"x": 1.5}, level=LEVEL).table[1:],
        jg.hypothesis(fit, "Intercept + f[T.b] + 1.5 * x", level=LEVEL).table,
    ):
        assert_allclose(result[predicted.columns], predicted, rtol=1e-6)
