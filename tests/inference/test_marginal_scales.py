import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose
from scipy import optimize, special

import jaxglm as jg

Y = np.random.default_rng(0).uniform(0.2, 0.6, 30) + np.arange(30) % 3 / 10
DATA = pd.DataFrame({"y": Y, "f": np.tile(list("abc"), 10), "area": 1 + np.arange(30) % 4})
TRANSFORMS = {
    "log(y + 1/2)": lambda y: np.log(y + 0.5),
    "log(y - 0.1)": lambda y: np.log(y - 0.1),
    "log(1 - y)": lambda y: np.log(1 - y),
    "log(y, 10)": np.log10,
    "log(base = 3, 2 * y)": lambda y: np.log(2 * y) / np.log(3),
    "100 * np.log2(y / 1000)": lambda y: 100 * np.log2(y / 1000),
    "-log10(y)": lambda y: -np.log10(y),
    "log(y + min(y) / 2)": lambda y: np.log(y + Y.min() / 2),
    "scale(y)": lambda y: (y - Y.mean()) / Y.std(ddof=1),
    "scale(log(y))": lambda y: (np.log(y) - np.log(Y).mean()) / np.log(Y).std(ddof=1),
    "(y - mean(y)) / sd(y)": lambda y: (y - Y.mean()) / Y.std(ddof=1),
    "1/y": lambda y: 1 / y,
    "I(1 / (y - 2))": lambda y: 1 / (y - 2),
    "(y^0.3 - 1) / 0.3": lambda y: (y**0.3 - 1) / 0.3,
    "np.power(y - 1, 2)": lambda y: (y - 1) ** 2,
    "2^y": lambda y: 2**y,
    "asin(sqrt(y))": lambda y: np.arcsin(np.sqrt(y)),
    "np.arcsinh(y)": np.arcsinh,
    "acos(y)": np.arccos,
    "qlogis(y)": special.logit,
    "qnorm(y)": special.ndtri,
    "log(y / (1 - y))": special.logit,
    "log((y + 0.5) / (1.5 - y))": lambda y: np.log((y + 0.5) / (1.5 - y)),
    "log1p(expm1(y))": lambda y: y,
    "atanh(tanh(atan(sinh(y))))": lambda y: np.arctan(np.sinh(y)),
    "acosh(1 + plogis(pnorm(exp(y))))": lambda y: np.arccosh(1 + special.expit(special.ndtr(np.exp(y)))),
}


@pytest.mark.parametrize("response", TRANSFORMS)
def test_a_transformed_response_is_undone_exactly(response):
    fit, forward = jg.lm(f"{response} ~ f", DATA), TRANSFORMS[response]
    link, back = (jg.emmeans(fit, "f", type=type).table for type in ("link", "response"))
    expected = [optimize.brentq(lambda y, z: forward(y) - z, 0.15, 0.95, (z,), 1e-14) for z in link.estimate]
    assert_allclose(back.estimate, expected, rtol=1e-8)
    assert (back.lower < back.upper).all()
    assert_allclose(np.sort(forward(back[["lower", "upper"]].to_numpy())), link[["lower", "upper"]], rtol=1e-8)
    slope = (forward(back.estimate + 1e-6) - forward(back.estimate - 1e-6)) / 2e-6
    assert_allclose(back.se * np.abs(slope), link.se, rtol=1e-6)


@pytest.mark.parametrize(
    "response", ["log(y, 10)", "-log10(y)", "100 * np.log2(y / 1000)", "scale(log(y))", "log(1/y)"]
)
def test_any_logarithm_gives_the_same_ratios(response):
    found, expected = (jg.emmeans(jg.lm(f"{r} ~ f", DATA), "f", type="response").pairs() for r in (response, "log(y)"))
    assert list(found.index) == ["a / b", "a / c", "b / c"]
    assert_allclose(found, expected, rtol=1e-8)


def test_a_logit_gives_odds_ratios():
    means = jg.emmeans(jg.lm("qlogis(y) ~ f", DATA), "f", type="response")
    odds = means.table.estimate / (1 - means.table.estimate)
    assert means.pairs().estimate["a / b"] == pytest.approx(odds["a"] / odds["b"])


def test_a_link_and_a_transform_are_both_undone():
    means = jg.emmeans(jg.glm("sqrt(y) ~ f", DATA, "gamma", link="log"), "f", type="response")
    expected = np.sqrt(DATA.y).groupby(DATA.f).mean() ** 2
    assert_allclose(means.table.estimate, expected, rtol=1e-6)
    assert means.pairs().estimate["a / b"] == pytest.approx(expected["a"] / expected["b"])
    whole = jg.emmeans(means.fit, "f", type="response", component="response")
    assert_allclose(whole.table[["estimate", "se"]], means.table[["estimate", "se"]])


@pytest.mark.parametrize(("inner", "values"), [("y/area", Y / DATA.area), ("pmax(y, 0.4)", DATA.y.clip(0.4))])
def test_a_measurement_inside_a_transform_is_the_response(inner, values):
    table = jg.emmeans(jg.lm(f"log({inner}) ~ f", DATA), "f", type="response").table
    assert_allclose(table.estimate, np.exp(np.log(values).groupby(DATA.f).mean()))
    assert table.heading.endswith(f"to {inner}")


@pytest.mark.parametrize(
    "response",
    ["sin(y)", "(y - 0.5)^2", "1/(y - 0.5)", "log(y + y^2)", "round(log(y), 1)", "log(y) - log(area)", "own(y)"],
)
def test_a_transform_without_an_inverse_is_refused(response):
    fit = jg.lm(f"{response} ~ f", DATA, functions={"own": np.log})
    with pytest.raises(jg.InputError, match="cannot undo"):
        jg.emmeans(fit, "f", type="response")
    assert fit.formula.response in jg.emmeans(fit, "f").table.heading


def test_an_odd_power_keeps_its_sign():
    table = jg.emmeans(jg.lm("(y - 0.5)^3 ~ f", DATA), "f", type="response").table
    assert_allclose(table.estimate, 0.5 + np.cbrt(((DATA.y - 0.5) ** 3).groupby(DATA.f).mean()))


def test_values_that_a_transform_cannot_take():
    data = pd.DataFrame({"x": np.arange(6.0), "z": [5.2, 3.7, 3.3, 1.8, 1.1, 0.1]})
    at = {"x": [4.9, 8]}  # the first interval holds 0, and the second lies below it
    roots = jg.emmeans(jg.lm("sqrt(y) ~ x", data.assign(y=data.z**2)), "x", at=at, type="response").table
    assert roots.lower.tolist() == [0, 0] and roots.estimate[8] == 0 and np.isnan(roots.se[8])
    inverses = jg.emmeans(jg.lm("1/y ~ x", data.assign(y=1 / data.z)), "x", at=at, type="response").table
    assert inverses.upper[4.9] == np.inf and inverses.loc[8, ["estimate", "se", "lower", "upper"]].isna().all()


def test_a_proportion_of_trials_is_no_transform():
    data = DATA.assign(k=np.round(20 * Y))
    table = jg.emmeans(jg.glm("k/20 ~ f", data, "binomial", weights=np.full(30, 20)), "f", type="response").table
    assert_allclose(table.estimate, data.k.groupby(data.f).mean() / 20)


def test_a_transform_inside_surv_is_undone_but_a_change_of_units_is_kept():
    fit = jg.glm("Surv(log(time), event=status) ~ sex", load("lung"), "gaussian")
    means = jg.emmeans(fit, "sex", type="response")
    # e <- emmeans(survreg(Surv(time, status) ~ sex, lung, dist = "lognormal"), "sex", type = "response"); pairs(e)
    assert_allclose(means.table[["estimate", "se"]].T, [[231.965047, 410.741058], [21.9200135, 52.0281004]], rtol=1e-6)
    assert_allclose(means.pairs()[["estimate", "se"]], [[0.5647476498, 0.0884840368]], rtol=1e-6)
    assert jg.slopes(fit).heading == "Average marginal effects on log(time)"
    years = jg.glm("Surv(time / 365.25, status) ~ sex", load("lung"), "lognormal")
    assert_allclose(jg.emmeans(years, "sex", type="response").table.estimate, means.table.estimate / 365.25, rtol=1e-6)


@pytest.mark.parametrize("ends", ["log(low), log(high)", "-log(high), -log(low)"])
def test_censored_ranges_are_drawn_on_the_scale_of_the_curve(ends):
    data = load("pr_checkups")
    fit = jg.glm(f"Surv({ends}, type='interval2') ~ dose", data, "gaussian")
    (ax,) = fit.plot_fitted(type="response").axes
    drawn = {line.get_marker(): line.get_ydata() for line in ax.lines}
    assert_allclose(drawn["^"], data.low[data.high.isna()])
    assert_allclose(drawn["v"], data.high[data.low.isna()])
    with pytest.raises(jg.InputError, match="cannot undo"):
        jg.emmeans(fit.update("Surv(log(low), high, type='interval2') ~ dose"), "1", type="response")
