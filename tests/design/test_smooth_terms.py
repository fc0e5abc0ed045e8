"""Smooths as terms of a formula. The bases themselves are tested beside them."""

import json

import numpy as np
import pandas as pd
import pytest

from jaxglm.design import build, parse, recipe_from_json, recipe_to_json
from jaxglm.errors import InputError


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 4)), columns=list("yxzw"))
    return table.assign(f=rng.choice(list("ab"), 600), g=rng.choice(list("pqrst"), 600), z=table.z.where(table.y < 2))


def reloaded(recipe, **options):
    return recipe_from_json(json.loads(json.dumps(recipe_to_json(recipe))), **options)


def test_smooths_are_the_last_columns(data):
    matrix = build("y ~ s(x, k=5, by=f) + f + te(z, w, k=3)", data, smooths=True).fixed
    assert [(each.label, each.columns) for each in matrix.smooths] == [
        ("s(x):fa", slice(2, 6)),
        ("s(x):fb", slice(6, 10)),
        ("te(z,w)", slice(10, 18)),
    ]
    assert (matrix.n_parametric, len(matrix.names)) == (2, 18)
    assert matrix.assign.tolist() == [0, 1, *[2] * 4, *[3] * 4, *[4] * 8]
    dense, coef, chosen = matrix.dense(), np.arange(18.0), [17, 1, 3, 2, 4, 5]
    np.testing.assert_allclose(matrix.times(coef), dense @ coef, atol=1e-10)
    matrix.take(slice(5, 500)).write(out := np.zeros((6, 495)), chosen)
    np.testing.assert_allclose(out.T, dense[5:500, chosen], atol=1e-12)


def test_new_data_get_the_bases_of_the_fit(data):
    formula, submodels = "y ~ s(x) + s(g, bs='re')", {"sigma": "~ s(z, bs='cr') + s(w, g, bs='fs', k=4)"}
    design = build(formula, data, submodels=submodels, smooths=True)
    assert [term.matrix.names[0] for term in design.random] == ["Intercept", "sigma:s(w,g).1"]
    recipe = reloaded(design.recipe)
    assert recipe.predictors(everything=True) == {"x": None, "z": None}
    new = recipe.apply(data.iloc[design.rows[:7]])
    for pick in (lambda d: d.fixed, lambda d: d.submodels["sigma"], lambda d: d.random[1].matrix):
        np.testing.assert_allclose(pick(new).dense(), pick(design).dense()[:7], atol=1e-12)
    assert recipe.apply({"x": 0, "z": 0}, random=False).n_rows == 1


def test_update_and_a_submodels_dot_keep_smooths(data):
    assert parse("y ~ s(x, k=5) + s(z)").update(". ~ . - s(z) + f").text == "y ~ f + s(x, k = 5)"
    design = build("y ~ f + s(x) + s(g, bs='re')", data, submodels={"sigma": "~ ."}, smooths=True)
    assert design.submodels["sigma"].names == design.fixed.names
    assert len(design.random) == 1


def test_a_function_of_the_callers_named_s_is_no_smooth(data):
    own = {"functions": {"s": np.sin}}
    recipe = reloaded(build("y ~ s(x) + f", data, **own).recipe, **own)
    assert recipe.apply(data).fixed.names == ("Intercept", "s(x)", "f[T.b]")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(x)", {}, "use jg.gam"),
        ("y ~ x", {"submodels": {"sigma": "~ te(x, z)"}}, "use jg.gam"),
        ("y ~ s(x) * f", {"smooths": True}, "by = f"),
        ("y ~ (s(x) | g)", {"smooths": True}, "term of its own"),
        ("y ~ log(s(x))", {"smooths": True}, "term of its own"),
    ],
)
def test_refusals(data, formula, options, message):
    with pytest.raises(InputError, match=message):
        build(formula, data, **options)
