"""Random terms in several formulas, over places and over listed levels; and the further columns of a design."""

import json

import numpy as np
import pandas as pd
import pytest

from jaxglm.design import build, parse, recipe_from_json, recipe_to_json
from jaxglm.errors import InputError


@pytest.fixture
def data():
    return pd.DataFrame(
        {
            "y": [3.0, 1, 4, 1, 5, 9],
            "x": [1.0, 2, 4, 8, 16, 32],
            "gap": [1.0, np.nan, 2, 3, 5, 4],
            "g": [1, 1, 11, 11, 2, 2],
            "h": list("ababab"),
            "east": [0.1, 0.1, 1 / 3, 2, 2, -5],
            "north": [7.0, 7, 7, 8, 9, 1e-9],
        }
    )


def reloaded(recipe, **options):
    return recipe_from_json(json.loads(json.dumps(recipe_to_json(recipe))), **options)


def described(design):
    return [(term.group, term.matrix.names, term.targets) for term in design.random]


def test_a_tag_joins_terms_and_the_means_effects_come_first(data):
    submodels = {"sigma": "~ (0 + h | g) + (x | p | g) + (1 | p | h)"}
    design = build("y ~ (1 | p | g) + (1 | h) + (0 + x | g)", data, submodels=submodels)
    assert described(design) == [
        ("g", ("x",), ("",)),
        ("h", ("Intercept",), ("",)),
        ("g", ("Intercept", "sigma:Intercept", "sigma:x"), ("", "sigma", "sigma")),
        ("g", ("sigma:h[a]", "sigma:h[b]"), ("sigma", "sigma")),
        ("h", ("sigma:Intercept",), ("sigma",)),
    ]
    assert [bar.target for bar in design.recipe.bars] == [""] * 3 + ["sigma"] * 3
    new = reloaded(design.recipe).apply(data.iloc[[4, 0]])
    assert described(new) == described(design)
    joined = new.random[2].matrix
    np.testing.assert_array_equal(joined.dense(), [[1, 1, 16], [1, 1, 1]])
    np.testing.assert_array_equal(joined.take(slice(1, 2)).times([1, 10, 100]), [111])
    assert new.random[2].factor.codes.tolist() == [1, 0]


def test_only_a_submodel_has_random_terms(data):
    recipe = build("y ~ x", data, submodels={"zi": "~ (0 + gap | g)"}).recipe
    assert described(recipe.apply(data)) == [("g", ("zi:gap",), ("zi",))]
    assert recipe.apply(data).missing_rows.tolist() == [1]
    assert recipe.apply(data[["x"]], random=False).random == ()


def test_copies_share_their_random_terms(data):
    design = build("y ~ x + (x | g) + cs(0 + h | h:g)", data, first="bus", copies=["car"])
    assert described(reloaded(design.recipe).apply(data)) == [
        ("g", ("bus:Intercept", "bus:x", "car:Intercept", "car:x"), ("", "", "car", "car")),
        ("h:g", ("bus:h[a]", "bus:h[b]"), ("", "")),
        ("h:g", ("car:h[a]", "car:h[b]"), ("car", "car")),
    ]
    assert design.submodels["car"].names == design.fixed.names == ("Intercept", "x")
    assert design.recipe.own_submodels == {}


def test_update_keeps_tags_and_fields():
    formula = parse("y ~ x + (1|p|a/b) + matern(1|u+v, nu=1.5)").update(". ~ . - x")
    assert formula.text == "y ~ (1 | p | a) + (1 | p | a:b) + matern(1 | u + v, nu = 1.5)"


def test_columns_and_variables_count_for_missing_rows_but_only_columns_to_predict(data):
    data = data.assign(**{"the cap": [9, 9, np.inf, 9, np.nan, 9]})
    design = build("y ~ x", data, columns=["the cap"], variables=["gap", "factor(g)"])
    assert design.missing_rows.tolist() == [1, 4]
    assert design.columns["the cap"].tolist() == [9, np.inf, 9, 9]
    assert design.variables["gap"].tolist() == [1, 2, 3, 4]
    assert design.variables["factor(g)"].codes.tolist() == [0, 2, 2, 1]
    recipe = reloaded(design.recipe)
    assert recipe.predictors(everything=True) == {"x": None, "the cap": None}
    new = recipe.apply({"x": [1, 2], "the cap": [None, 3]})
    assert (new.columns["the cap"].tolist(), new.variables) == ([3], {})
    assert recipe.apply(data, variables=True).variables["gap"].tolist() == [1, 2, 3, 4]


def test_a_column_may_be_an_expression_with_learnt_constants(data):
    recipe = reloaded(build("y ~ 1", data, columns=["x - mean(x)", "h == 'b'"]).recipe)
    columns = recipe.apply({"x": [11.0], "h": ["b"]}).columns
    assert [columns["x - mean(x)"].tolist(), columns["h == 'b'"].tolist()] == [[0.5], [1.0]]
    assert recipe.predictors(everything=True) == {"x": None, "h": ("a", "b")}


@pytest.mark.parametrize("axes", [["east", "north"], ["east"]])
def test_places_keep_their_coordinates(data, axes):
    design = build(f"y ~ matern(1 | {'+'.join(axes)}, nu=1.5) + (1 | {':'.join(axes)}:h)", data)
    term = design.random[0]
    assert (term.group, term.structure, term.nu, design.random[1].nu) == (" + ".join(axes), "us", 1.5, None)
    np.testing.assert_array_equal(term.factor.codes, np.unique(data[axes], axis=0, return_inverse=True)[1].ravel())
    np.testing.assert_array_equal(term.coordinates, data[axes])
    rows = pd.DataFrame({"east": [1 / 3, 50], "north": [7, 7]})
    new = reloaded(build(f"y ~ {term.label}", data).recipe).apply(rows).random[0]
    assert new.factor.codes.tolist() == [2, -1]
    np.testing.assert_array_equal(new.coordinates, rows[axes])


@pytest.mark.parametrize("listed", [[11, 5, 2, 1], [11.0, 5.0, 2.0, 1.0], ["11", "5.0", " 2", "1.0"]])
def test_listed_levels_keep_their_order_and_need_no_rows(data, listed):
    design = build("y ~ (1 | g)", data, levels={"g": pd.Index(listed)})
    assert design.random[0].factor.codes.tolist() == [3, 3, 0, 0, 2, 2]
    assert reloaded(design.recipe).apply({"g": [5.0]}).random[0].factor.codes.tolist() == [1]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (1 | g | h)", {}, r"nested groups write \(1 \| a/b\)"),
        ("y ~ (1 | p | g) + (x | p | g)", {}, "both have the effect Intercept"),
        ("y ~ (1 | p | g)", {"submodels": {"sigma": "~ diag(x | p | g)"}}, "same covariance structure"),
        ("y ~ x", {"submodels": {"sigma": "~ offset(x)"}}, "takes no offset"),
        ("y ~ offset(x)", {"copies": ["b"]}, "several predictors"),
        ("y ~ x", {"copies": ["b"], "submodels": {"b": "~ 1"}}, "follows the main formula"),
        ("y ~ x", {"columns": ["h"]}, "h must be numeric"),
        ("y ~ x", {"columns": ["chance"]}, "no column 'chance'"),
        ("y ~ matern(1 | east + h)", {}, "h must be numeric"),
        ("y ~ matern(1 | east:north)", {}, "sum of coordinates"),
        ("y ~ matern(1 | east, range=2)", {}, "only option is nu"),
        ("y ~ (1 | g)", {"levels": {"g": [1, 2]}}, "lacks: '11'"),
        ("y ~ (1 | g)", {"levels": {"g": [1, 2, 11, "1"]}}, "'1' more than once"),
    ],
)
def test_refusals(data, formula, options, message):
    with pytest.raises(InputError, match=message):
        build(formula, data, **options)
