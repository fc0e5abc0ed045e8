"""The model matrix against R's `model.matrix`, as stored by model_matrix.R."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxglm.design import build, parse, recipe_from_json, recipe_to_json

STORED = json.loads(Path(__file__).with_name("model_matrix.json").read_text(encoding="utf-8"))
each_case = pytest.mark.parametrize("case", STORED["cases"], ids=lambda case: case["formula"])
pytestmark = pytest.mark.quick


def table(name):
    data = pd.DataFrame(STORED[name])
    data["a"] = pd.Categorical(data.a, ["a2", "a1", "a3"])
    data["c"] = pd.Categorical(data.c)
    data["o"] = pd.Categorical(data.o, ["lo", "mid", "hi", "top", "max"], ordered=True)
    return data


DATA, NEW = table("data"), table("new")


def design_of(case):
    return build(case["formula"], DATA, contrasts=case.get("contrasts"))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


@each_case
def test_columns_rows_and_terms_are_those_of_r(case):
    design = design_of(case)
    assert_close(design.fixed.dense().T, case["columns"])
    assert design.fixed.assign.tolist() == case["assign"]
    assert (list(range(len(DATA))) if design.rows is None else design.rows.tolist()) == case["rows"]
    spelt_by_us = [parse(f"~ {label}").terms[0].label for label in case["terms"]]
    assert [term.label for term in design.fixed.terms] == spelt_by_us
    if "offset" in case:
        assert_close(design.offset, case["offset"])


@pytest.mark.parametrize(
    "case",
    [case for case in STORED["cases"] if not re.search(r"C\(|cbind|::|\(x > 0\)$|e-2|Inf", case["formula"])],
    ids=lambda case: case["formula"],
)
def test_names_are_those_of_r_in_python_spelling(case):
    names = [re.sub(r"\[(?:T\.)?(.*?)\](?=:|$)", r"\1", name) for name in design_of(case).fixed.names]
    r_names = [re.sub("(TRUE|FALSE)(?=:|$)", lambda word: word[1].title(), name) for name in case["names"]]
    if "contrasts" in case:  # R numbers sum and Helmert columns, where we name their levels
        assert len(set(names)) == len(r_names)
    else:
        assert names == [name.replace("(Intercept)", "Intercept") for name in r_names]


@each_case
def test_a_saved_recipe_redoes_the_matrix(case):
    design = design_of(case)
    stored = json.loads(json.dumps(recipe_to_json(design.recipe), allow_nan=False))
    recipe = recipe_from_json(stored)
    assert recipe_to_json(recipe) == stored
    assert recipe.predictors() == design.recipe.predictors()
    last = case["rows"][-1]
    # One row alone has no spread and one level of each factor, so nothing can be learnt afresh from it.
    alone = recipe.apply({name: [DATA[name][last]] for name in recipe.variables} or DATA.iloc[[last]]).fixed
    assert alone.names == design.fixed.names
    assert_close(alone.dense()[0], design.fixed.dense()[-1])
    np.testing.assert_array_equal(recipe.apply(DATA).fixed.dense(), design.fixed.dense())
    if "new_columns" in case:
        assert_close(recipe.apply(NEW).fixed.dense().T, case["new_columns"])


@each_case
def test_lazy_forms_agree_with_the_dense_matrix(case):
    matrix = design_of(case).fixed
    dense, rng = matrix.dense(), np.random.default_rng(0)
    n, p = dense.shape
    coef = rng.normal(size=(p, 3))
    assert_close(matrix.times(coef), dense @ coef)
    assert_close(matrix.times(coef[:, 0]), dense @ coef[:, 0])

    columns = rng.permutation(p)[: p // 2 + 1]
    out = np.full((p + 1, n + 2), 7.0)
    matrix.write(out, columns)
    np.testing.assert_array_equal(out[: len(columns), :n], dense[:, columns].T)
    assert (out[len(columns) :] == 7).all() and (out[:, n:] == 7).all()

    blocks = matrix.wide_blocks(2)
    all_factors = [i + 1 for i, term in enumerate(matrix.terms) if all(matrix.is_factor[v] for v in term.variables)]
    wide = [i for i in all_factors if (matrix.assign == i).sum() >= 2]
    assert [matrix.assign[block.columns.start] for block in blocks] == wide
    for block in blocks:
        assert block.codes.dtype == np.int32
        assert_close(block.coding[block.codes], dense[:, block.columns])
