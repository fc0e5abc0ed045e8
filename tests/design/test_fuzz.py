"""Random formulas end in a design that new data and a saved recipe reproduce, or in an `InputError`."""

import json
import random
import re
import warnings

import numpy as np
import pandas as pd
import pytest

from jaxglm.design import build, recipe_from_json, recipe_to_json
from jaxglm.errors import InputError

# A word in capitals is replaced by one of its rule's choices. The first few are sound, and are taken more often.
GRAMMAR = {
    "LEFT": "y; Surv(t, STATUS); Surv(NUM, NUM + 9, type='interval2'); Surv(t - 1, t, STATUS); cbind(n, k = n, NUM); f;"
    " Surv(ANY, ANY, type=TYPE); Surv(ANY, ANY, ANY, type=TYPE); Surv(ANY); Surv(); cbind(ANY, ANY); ANY",
    "TYPE": "'left'; 'interval'; 'interval2'; 'counting'; 'right'; ANY",
    "STATUS": "d; d + 1; x > 0; event = d; n; ANY",
    "RIGHT": "TERM; TERM + TERM; TERM + TERM + TERM; 0 + TERM; TERM - TERM; TERM * TERM; (TERM + TERM)^2; . + TERM",
    "TERM": "NUM; BAR; SMOOTH; FIELD; f; SMOOTH; ANY; offset(ANY)",
    "BAR": "(EFFECTS | GROUP); (EFFECTS | p | GROUP); (EFFECTS || GROUP); diag(EFFECTS | p | GROUP);"
    " ar1(0 + factor(n) | GROUP); (EFFECTS | ANY | GROUP); ar1(EFFECTS | p | GROUP); (EFFECTS || p | GROUP)",
    "FIELD": "matern(1 | NUM + NUM, nu = 1.5); matern(EFFECTS | NUM); matern(EFFECTS || x + z); matern(1 | x, 2.5);"
    " matern(EFFECTS | ANY + ANY, nu = ANY); matern(BAR); matern(1 | p | x); matern(nu = 1, 1 | x); matern()",
    "SMOOTH": "s(NUM, k = 5, OPTION); te(x, z, k = 3, OPTION); s(GROUP, bs = 're'); s(x, g, bs = 'fs', k = 4);"
    " ti(NUM, NUM, OPTION); s(ANY, ANY, OPTION); s(ANY, OPTION, OPTION); s(ANY, g, bs = 're'); te(ANY); s()",
    "OPTION": "by = f; bs = 'cr'; by = NUM; bs = 'ps'; bs = 'cc'; m = 1; fx = TRUE; by = ANY; k = ANY; m = ANY;"
    " bs = ANY; bs = 'fs'; bs = 're'; d = ANY; fx = ANY",
    "EFFECTS": "1; NUM; 0 + f; 0 + NUM; 0; TERM",
    "GROUP": "g; f; g:f; factor(n); g/f; n; ANY",
    "NUM": "x; z; t; log(t); gap; n; pmin(x, 1); ifelse(x > 1, NA, x)",
    "ANY": "NUM; f; g; x > 0; poly(x, 2); 1; 0; -1; 2.5; 1e300; NA; Inf; TRUE; NULL; 'a'; c(3, 4); c(); .; absent;"
    " same; empty; log(x); x/0; x * 1e300; `a b`; f:g; TERM; LEFT",
}
RULES = {name: [choice.strip() for choice in choices.split(";")] for name, choices in GRAMMAR.items()}


def written(text, rng):
    def choice(match):
        choices = RULES[match[0]]
        return written(rng.choice(choices if match[0] == "ANY" or rng.random() < 0.3 else choices[:4]), rng)

    return re.sub(rf"\b({'|'.join(RULES)})\b", choice, text)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 4)), columns=["y", "x", "z", "a b"])
    counts = {"n": rng.integers(0, 6, 40), "d": rng.integers(0, 2, 40), "t": 1 + rng.exponential(size=40)}
    labels = {"f": rng.choice(list("ab"), 40), "g": rng.choice(list("pqrst"), 40)}
    return table.assign(**counts, **labels, gap=table.z.where(table.y < 1), same=1.0, empty=np.nan)


def numbers(design):
    matrices = [design.fixed, *design.submodels.values(), *(term.matrix for term in design.random)]
    codes = [term.factor.codes for term in design.random]
    return np.column_stack([design.response.values, *codes, *design.columns.values(), *(m.dense() for m in matrices)])


def check(seed, data):
    """Whether the formulas of this seed gave a design."""
    rng = random.Random(seed)
    formula, options = written("LEFT ~ RIGHT", rng), {"smooths": True, "over_steps": ["ar1"]}
    choices = {
        "submodels": {"sigma": written("~ RIGHT", rng)},
        "columns": [written("ANY", rng)],
        "variables": [written("ANY", rng)],
        "copies": ["b"],
        "first": "a",
        "select": True,
    }
    options |= {name: value for name, value in choices.items() if rng.random() < 0.2}
    print(formula, options)  # shown if the test fails
    try:
        design = build(formula, data, **options)
    except InputError:
        return False
    again = recipe_from_json(json.loads(json.dumps(recipe_to_json(design.recipe), allow_nan=False)))
    np.testing.assert_allclose(numbers(again.apply(data, response=True)), numbers(design), atol=1e-9)
    return True


def test_a_formula_gives_a_design_or_an_input_error(data):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        n_built = sum(check(seed, data) for seed in range(600))
    assert 150 < n_built < 450
