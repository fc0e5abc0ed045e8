"""Reading a curve, finding its start, and saying what the data do not determine."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from datasets import load

import jaxglm as jg
from jaxglm.fitting.curves.call import curve_family, read_curve
from jaxglm.fitting.curves.guesses import guesses
from jaxglm.fitting.curves.identification import unconverged_advice
from jaxglm.fitting.curves.least_squares import descend, linear_parameters, point_at
from jaxglm.fitting.response import read_response
from jaxglm.fitting.specification import Specification

ENZYME, CURVE = load("puromycin"), "rate ~ SSmicmen(conc, Vm, K)"
X = np.linspace(0, 30, 25)


def test_equal_curves_are_one_family_whatever_their_spacing_and_start():
    one = read_curve("rate ~ a*conc^b", ENZYME, "gaussian", {"a": 1, "b": 1}, None, None)
    other = read_curve("rate ~ a * conc ** b", ENZYME, "gaussian", {"a": 9, "b": 2}, None, None)
    assert one.family == other.family and hash(one.family) == hash(other.family)
    assert pickle.loads(pickle.dumps(one.family)) == one.family
    assert one.family != read_curve("rate ~ a * conc^-b", ENZYME, "gaussian", {"a": 1, "b": 1}, None, None).family


def test_parts_without_a_parameter_that_need_the_table_are_columns():
    text = 'rate ~ (mu + d * (state == "treated")) * (conc - mean(conc)) + SSlogis(log(conc), A, m, s) / pi'
    family = read_curve(text, ENZYME, "gaussian", {"mu": 1, "d": 0}, None, None).family
    assert family.means == ("mu", "d", "A", "m", "s")
    assert family.columns == ('state == "treated"', "conc", "mean(conc)", "I(pi)")


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("rate ~ 2 * conc", {}, "no parameters"),
        ("rate ~ a * conc / sigma", {"start": {"a": 1, "sigma": 1}}, "another name"),
        ("rate ~ a * conc + (1 | state)", {"start": {"a": 1}}, "random effect"),
        ("rate ~ SSmicmen(conc, Vm, K) ~ Vm | state", {}, "lme4"),
        ("rate ~ Vm[state] * conc", {"start": {"Vm": 1}}, r"~ 0 \+ group"),
        ("rate ~ SSlogis(conc, A, m)", {}, "scal"),
        ("rate ~ max(conc, a)", {"start": {"a": 1}}, "pmax"),
        ("rate ~ __import__(a)", {"start": {"a": 1}}, "not a known function"),
        ("rate ~ a * state", {"start": {"a": 1}}, "state must be numeric"),
        ("rate ~ a * conc", {"start": {"a": np.nan}}, "finite number"),
        (CURVE, {"submodels": {"top": "~ state"}}, "'top'"),
        (CURVE, {"submodels": {"K": "~ 0"}}, "no terms"),
        (CURVE, {"submodels": {"K": "~ (1 | state)"}}, "nlmer"),
        (CURVE, {"start": {"Vm": [1, 2, 3]}, "submodels": {"Vm": "~ state"}}, "3 values"),
        (CURVE, {"offset": "conc"}, "no offset"),
        (CURVE, {"family": "ordinal"}, "no single mean"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(formula, options, words):
    with pytest.raises(jg.InputError, match=words):
        jg.nls(formula, ENZYME, **options)


def test_the_search_recovers_from_a_start_whose_gradient_is_singular():
    y = 0.4 + 2 * np.exp(-0.5 * X) - 1.5 * np.exp(-0.1 * X)

    def residuals(p):
        fast, slow = np.exp(-p[3] * X), np.exp(-p[4] * X)
        slopes = np.column_stack([np.ones(len(X)), fast, slow, -p[1] * X * fast, -p[2] * X * slow])
        return y - slopes[:, :3] @ p[:3], slopes

    start = np.array([50.0, 0.0, 0.0, 3.0, 1.0])
    linear = linear_parameters(residuals, start)
    assert linear.tolist() == [True, True, True, False, False]
    with np.errstate(all="ignore"):
        end = descend(residuals, point_at(residuals, start, linear), linear, 1e-28)
    assert end.sound
    np.testing.assert_allclose(sorted(end.values[3:]), [0.1, 0.5], 1e-8)


@pytest.mark.parametrize(
    ("call", "values", "y"),
    [
        ("SSasympOff(x, a, b, c)", [5, -2, 1], 5 * (1 - np.exp(-np.exp(-2) * (X - 1)))),
        ("SSasympOrig(x, a, b)", [-5e4, -2], -5e4 * (1 - np.exp(-np.exp(-2) * X))),
        ("SSbiexp(x, a, b, c, d)", [3, -0.5, 1, -3], np.exp(-np.exp(-3) * X) + 3 * np.exp(-np.exp(-0.5) * X)),
        ("SSgompertz(x, a, b, c)", [7, 4, 0.8], 7 * np.exp(-4 * 0.8**X)),
        ("SSweibull(x, a, b, c, d)", [9, 6, -2, 0.9], 9 - 6 * np.exp(-np.exp(-2) * X**0.9)),
    ],
)
def test_a_self_starting_curve_finds_the_values_that_made_its_data(call, values, y):
    data = {"x": X, "y": y}
    specification = Specification.of_curve("nls", f"y ~ {call}", "gaussian", data)
    design = specification.design_on(data, None)
    np.testing.assert_allclose(guesses(design, read_response(design, specification.family), None)[0], values, 1e-7)


def test_a_curve_that_passes_through_infinity_has_the_derivatives_of_its_limit():
    curve = curve_family(
        "low + 1 / (1 + (ec50 / dose)^h)", ["low", "ec50", "h"], jg.families.gaussian(), {}
    ).traits.curve

    def at_no_dose(values):
        return curve(*values, 0.0)

    with jax.enable_x64():
        derivatives = jax.jit(lambda p: (at_no_dose(p), jax.grad(at_no_dose)(p), jax.hessian(at_no_dose)(p)))
        value, gradient, hessian = map(np.asarray, derivatives(np.array([2.0, 3.0, 0.7])))
    assert value == 2 and gradient.tolist() == [1, 0, 0] and not hessian.any()


def test_a_curve_that_runs_to_its_limit_reports_no_estimates():
    pairs = ENZYME[:22]
    line = pairs.assign(rate=100 * pairs.conc + np.resize([1.0, -1.0], len(pairs)))
    with pytest.warns(jg.ConvergenceWarning, match="do not determine Vm, K"):
        fit = jg.nls(CURVE, line)
    assert not fit.converged and not fit.separated
    assert fit.coef.isna().all() and fit.se.isna().all()
    assert "not determined" in fit.summary()
    assert {text.get_text() for text in fit.plot_coef(notes=False).axes[0].texts} == {"not determined"}


def test_units_row_order_and_missing_rows_change_nothing():
    fit = jg.nls(CURVE, ENZYME)
    other = pd.concat([ENZYME[::-1], ENZYME[:1].assign(conc=np.nan)], ignore_index=True)
    rescaled = fit.update(data=other.assign(conc=other.conc * 1e-9, rate=other.rate * 1e7))
    np.testing.assert_allclose(rescaled.coef, fit.coef * [1e7, 1e-9], 1e-7)
    np.testing.assert_allclose(rescaled.se, fit.se * [1e7, 1e-9], 1e-6)


def test_peaks_are_found_from_a_start_that_is_far_from_all_of_them():
    x, places = np.linspace(0, 100, 200), [14, 47, 88]
    data = {"x": x, "y": np.exp(-(((x[:, None] - places) / 2.5) ** 2)) @ [3, 1, 2] + 0.01 * np.sin(7 * x)}
    text = "y ~ " + " + ".join(f"a{j} * exp(-np.square((x - m{j}) / w{j}))" for j in range(3))
    start = {f"{name}{j}": value for j in range(3) for name, value in (("a", 1), ("m", 60 + 5 * j), ("w", 3))}
    specification = Specification.of_curve("nls", text, "gaussian", data, start=start)
    design = specification.design_on(data, None)
    values = guesses(design, read_response(design, specification.family), start)[0]
    np.testing.assert_allclose(np.sort(values[1::3]), places, atol=0.01)


def test_the_advice_for_a_broken_stick_names_its_corner():
    def advice(text):
        return unconverged_advice(curve_family(text, ["a", "k"], jg.families.gaussian(), {}).traits.curve)

    assert "corner at pmax(x - k, 0)" in advice("a * pmax(x - k, 0)")
    assert "corner at x < k" in advice("ifelse(x < k, a, a + x - k)")
    assert "corner" not in advice("a * pmax(x, 0)^k")
