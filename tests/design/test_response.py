"""Responses of several columns, and `Surv`."""

import json

import numpy as np
import pandas as pd
import pytest

from jaxglm.design import build, recipe_from_json, recipe_to_json
from jaxglm.errors import InputError

INF = np.inf


@pytest.fixture
def data():
    return pd.DataFrame(
        {
            "time": [2.0, 3, 5, 7],
            "dead": [1, 0, 1, 0],
            "coded": [2, 1, 2, 1],
            "entry": [0.0, 1, 4, 2],
            "low": [1.0, np.nan, 4, 6],
            "high": [1.0, 2, np.nan, 8],
            "day": pd.date_range("2020-01-01", periods=4),
            "state": ["dead", "alive", "dead", "alive"],
        }
    )


RIGHT = [[2, 2], [3, INF], [5, 5], [7, INF]]


@pytest.mark.parametrize(
    ("left", "form", "ends"),
    [
        ("Surv(time, dead)", "right", RIGHT),
        ("survival::Surv(time, coded)", "right", RIGHT),
        ("Surv(event = state == 'dead', time = time)", "right", RIGHT),
        ("Surv(entry, time, dead)", "counting", RIGHT),
        ("Surv(time)", "right", [[2, 2], [3, 3], [5, 5], [7, 7]]),
        ("Surv(pmin(time, 4), time < 4)", "right", [[2, 2], [3, 3], [4, INF], [4, INF]]),
        ("Surv(time, dead, type='left')", "left", [[2, 2], [-INF, 3], [5, 5], [-INF, 7]]),
        ("Surv(low, high, type='interval2')", "interval2", [[1, 1], [-INF, 2], [4, INF], [6, 8]]),
        (
            "Surv(ifelse(time < 3, NA, pmin(time, 6)), ifelse(time > 6, NA, pmax(time, 3)), type='interval2')",
            "interval2",
            [[-INF, 3], [3, 3], [5, 5], [6, INF]],
        ),
    ],
)
def test_each_form_gives_its_interval(data, left, form, ends):
    response = build(f"{left} ~ 1", data).response
    assert (response.censored, response.censoring, response.values[:, :2].tolist()) == (True, form, ends)
    assert response.values[:, 2].tolist() == (data.entry.tolist() if form == "counting" else [-INF] * 4)


def test_an_interval_with_codes(data):
    response = build("Surv(time, high, code, type='interval') ~ 1", data.assign(code=[0, 1, 2, 3])).response
    assert response.values[:, :2].tolist() == [[2, INF], [3, 3], [-INF, 5], [7, 8]]


def test_a_row_is_missing_only_if_both_ends_are(data):
    data.loc[3, ["low", "high"]] = np.nan
    assert build("Surv(low, high, type='interval2') ~ 1", data).missing_rows.tolist() == [3]
    assert build("Surv(low, high, type='interval2') ~ low", data).missing_rows.tolist() == [1, 3]
    assert build("Surv(time, low > 2) ~ 1", data).missing_rows.tolist() == [1, 3]


def test_new_data_keep_the_coding_of_the_status(data):
    recipe = recipe_from_json(json.loads(json.dumps(recipe_to_json(build("Surv(time, coded) ~ 1", data).recipe))))
    assert recipe.apply(data.iloc[[1]], response=True).response.values.tolist() == [[3, INF, -INF]]


def test_cbind_names_its_columns(data):
    response = build("cbind(died = dead, time, time - entry) ~ 1", data).response
    assert (response.names, response.censored) == (("died", "time", "time - entry"), False)
    assert response.values[1].tolist() == [0, 3, 2]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Surv(time, dead + (time > 4)) ~ 1", "status dead .* holds '0', '1', '2'"),
        ("Surv(time, state) ~ 1", 'state == "dead"'),
        ("Surv(day, dead) ~ 1", "day holds dates"),
        ("Surv(state, dead) ~ 1", "state must be numeric"),
        ("Surv(high, low, type='interval2') ~ 1", r"high is above low in 1 row \(index 3\)"),
        ("Surv(log(low - 2), high, type='interval2') ~ 1", "is not defined"),
        ("Surv(time, entry, dead) ~ 1", "entry time is not before entry"),
        ("Surv(time / 0, dead) ~ 1", "is infinite"),
        ("Surv(time, dead, type='mstate') ~ 1", "type must be one of"),
        ("Surv(time, type='interval2') ~ 1", "wrong arguments"),
        ("Surv(time, dead, origin=1) ~ 1", "no argument 'origin'"),
        ("log(Surv(time, dead)) ~ 1", "whole left side"),
    ],
)
def test_refusals(data, formula, message):
    with pytest.raises(InputError, match=message):
        build(formula, data)
