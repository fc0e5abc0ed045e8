"""Curves with many local minima end at the values that made their data, from starts that say almost nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxglm.fitting.curves.guesses import guesses
from jaxglm.fitting.response import read_response
from jaxglm.fitting.specification import Specification

X = np.linspace(0, 100, 250)
NOISE = 0.02 * np.sin(np.arange(250.0) ** 2)


def found(text, y, start, x=X):
    data = {"x": x, "y": y + NOISE}
    specification = Specification.of_curve("nls", f"y ~ {text}", "gaussian", data, start=start)
    design = specification.design_on(data, None)
    return guesses(design, read_response(design, specification.family), start)[0]


@pytest.mark.parametrize(
    ("peaks", "places"),
    [
        ([(5, 9, 1.1), (7, 18, 3.7), (1.3, 30, 1), (7, 55, 2.5), (4, 74, 4.5)], [40, 45, 50, 55, 60]),
        ([(2.6, 15, 5), (7, 33, 5), (4.4, 43, 1.4), (2, 51, 1.9), (7, 79, 2.3)], [3, 64, 20, 75, 92]),
        ([(3.5, 35, 2.2), (5.5, 46, 4), (5.4, 55, 1.2), (5.6, 72, 1.7), (6, 79, 2.8)], [900, 700, 500, 300, 100]),
    ],
)
def test_five_peaks_are_found_and_named_in_the_order_of_their_starts(peaks, places):
    text = " + ".join(f"a{j} * exp(-(x - m{j})^2 / (2 * w{j}^2))" for j in range(5)) + " + b + c * x"
    y = sum(a * np.exp(-((X - m) ** 2) / (2 * w**2)) for a, m, w in peaks) + 1 + 0.01 * X
    start = {f"{name}{j}": value for j in range(5) for name, value in zip("amw", (1, places[j], 10))}
    values = found(text, y, start | {"b": 0, "c": 0})
    assert_allclose(values[:15].reshape(5, 3), np.array(peaks)[np.argsort(np.argsort(places))], atol=0.05)


@pytest.mark.parametrize("x", [X, 100 * np.sort(np.arange(250) * 0.6180339887 % 1) ** 1.5])
def test_two_waves_are_found_and_not_their_aliases(x):
    y = 2 + np.sin(0.37 * x + 1) + 0.6 * np.sin(2 * np.pi * x / 2.9 + 0.5)
    start = {"b": 1, "a": 1, "w": 0.01, "p": 1, "a2": 1, "period": 300, "p2": 1}
    values = found("b + a * sin(w * x + p) + a2 * sin(2 * pi * x / period + p2)", y, start, x)
    assert_allclose(sorted([values[2], 2 * np.pi / values[5]]), [0.37, 2 * np.pi / 2.9], atol=1e-3)


def test_a_start_at_a_wave_too_fast_for_the_rows_is_respected():
    values = found("a * sin(w * x + p)", np.sin(14 * X + 1), {"a": 1, "w": 14.005, "p": 1})
    assert_allclose(values, [1, 14, 1], atol=0.01)


def test_corners_are_found_from_starts_beyond_the_data():
    y = 1 + 0.08 * np.maximum(X - 34.1, 0) - 0.1 * np.maximum(X - 58.9, 0)
    start = {"a": 1, "c": 1, "k": 480, "d": 1, "k2": 900}
    values = found("a + c * pmax(x - k, 0) + d * pmax(x - k2, 0)", y, start)
    assert_allclose(values[[2, 4]], [34.1, 58.9], atol=0.2)
