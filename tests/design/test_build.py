"""Rows, responses, random terms and new data."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from jaxglm.design import build, recipe_from_json, recipe_to_json
from jaxglm.design import factor as factor_module
from jaxglm.errors import InputError


@pytest.fixture
def data():
    return pd.DataFrame(
        {
            "y": [3.0, 1, 4, 1, 5, 9],
            "dose": [1.0, 2, 4, 8, 16, 32],
            "gap": [1.0, np.nan, 2, 3, np.nan, 4],
            "soil": ["clay", "bog", "sand", "clay", "sand", "sand"],
            "farm": [1, 1, 11, 11, 2, 2],
            "plot": [11, 1, 1, 1, 11, 11],
            "w": [1.0, 2, 0, 1, 1, 3],
        },
        index=list("aabcde"),
    )


def reloaded(recipe, **options):
    return recipe_from_json(json.loads(json.dumps(recipe_to_json(recipe))), **options)


def test_rows_go_before_levels_and_after_transforms(data):
    design = build("y ~ scale(dose) + gap + soil + (1 | farm)", data, weights="w", offset=np.arange(6))
    assert (design.rows.tolist(), design.missing_rows.tolist(), design.n_rows) == ([0, 3, 5], [1, 4], 3)
    assert design.fixed.names == ("Intercept", "scale(dose)", "gap", "soil[T.sand]")
    np.testing.assert_allclose(design.fixed.dense()[:, 1], ((data.dose - 10.5) / data.dose.std()).iloc[[0, 3, 5]])
    assert (design.weights.tolist(), design.offset.tolist()) == ([1, 1, 3], [0, 3, 5])
    assert design.response.values.tolist() == [3, 1, 9]
    assert design.recipe.variables == ("y", "dose", "gap", "soil", "farm", "w")


def test_a_removed_variable_removes_no_rows(data):
    design = build("y ~ . - gap - plot", data)
    assert (design.rows, str(design.recipe.formula)) == (None, "y ~ dose + soil + farm + w")


def test_subset(data):
    design = build("y ~ gap + (1 | farm)", data, subset=np.array([0, 1, 5]))
    assert (design.rows.tolist(), design.missing_rows.tolist()) == ([0, 5], [1])
    assert design.random[0].factor.levels == ("1", "2")
    assert build("y ~ dose", data, subset=np.arange(6)).rows is None


def test_a_series_of_weights_follows_its_labels(data):
    data = data.reset_index(drop=True)
    assert build("y ~ 1", data, weights=data.dose[::-1]).weights.tolist() == data.dose.tolist()


def test_responses(data):
    def response(text, **options):
        found = build(f"{text} ~ 1", data, **options).response
        return found.values.tolist(), found.levels

    assert response("y > 3") == ([0, 0, 1, 0, 1, 1], None)
    assert response("soil") == ([1, 0, 2, 1, 2, 2], ("bog", "clay", "sand"))
    assert response("soil", subset=[0, 2]) == ([0, 1], ("clay", "sand"))
    assert response("factor(plot)", subset=[0, 4]) == ([1, 1], ("1", "11"))
    assert response("cbind(y, 10 - y)", subset=[0, 1]) == ([[3, 7], [1, 9]], None)
    assert build("~ dose", data).response is None


def test_random_terms(data):
    formula = "y ~ (dose || farm/plot) + cs(0 + soil | plot:farm) + mine(1 | farm)"
    terms = build(formula, data, functions={"mine": object()}).random
    assert [(term.group, term.structure) for term in terms] == [
        ("farm", "diag"),
        ("farm:plot", "diag"),
        ("farm:plot", "cs"),
        ("farm", "mine"),
    ]
    assert terms[0].factor is terms[3].factor and terms[1].factor is terms[2].factor
    assert terms[1].factor.levels == ("1:1", "1:11", "2:11", "11:1")
    assert terms[1].factor.codes.tolist() == [1, 0, 3, 3, 2, 2]
    assert terms[0].matrix.names == ("Intercept", "dose")
    assert terms[2].matrix.names == ("soil[bog]", "soil[clay]", "soil[sand]")


def test_submodels_share_the_rows(data):
    design = build("y ~ dose", data[["y", "dose", "gap"]], submodels={"zi": "~ . + gap", "theta": "~ 1"})
    assert design.submodels["zi"].names == ("Intercept", "dose", "gap")
    assert design.submodels["theta"].dense().shape == (4, 1) == (design.n_rows, 1)
    assert reloaded(design.recipe).apply({"dose": 2, "gap": 5}).submodels["zi"].dense().tolist() == [[1, 2, 5]]


def test_contrast_names_and_matrices(data):
    def names(contrasts):
        return build("y ~ soil + factor(plot)", data, contrasts=contrasts).fixed.names[1:]

    assert names("sum") == ("soil[S.bog]", "soil[S.clay]", "factor(plot)[S.1]")
    assert names({"soil": "poly", "plot": "helmert"}) == ("soil[.L]", "soil[.Q]", "factor(plot)[H.11]")
    assert names({"factor(plot)": "contr.sum", "factor(farm)": "sum"})[2] == "factor(plot)[S.1]"
    design = build("y ~ soil", data, contrasts={"soil": [[-1], [0], [2.5]]})
    assert reloaded(design.recipe).apply(data).fixed.dense()[:, 1].tolist() == [0, -1, 2.5, 0, 2.5, 2.5]


def test_a_column_named_intercept_keeps_a_name_of_its_own():
    assert build("~ Intercept", {"Intercept": [1, 2]}).fixed.names == ("Intercept", "`Intercept`")


def test_own_functions(data):
    functions = {"powers": lambda x, n: np.vander(x, n), "first": lambda f: [s[0] for s in f], "unused": len}
    design = build("y ~ 0 + powers(dose, n = 2) + first(soil)", data, functions=functions)
    assert design.fixed.names[1:3] == ("powers(dose, n = 2)[2]", "first(soil)[b]")
    with pytest.raises(InputError, match="first, powers; pass functions="):
        reloaded(design.recipe)
    new = reloaded(design.recipe, functions=functions).apply({"dose": [7], "soil": ["silt"]})
    assert new.fixed.dense().tolist() == [[7, 1, 0, 0, 1]]


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ log(dsoe)", {}, r"'dsoe'. Did you mean dose\?"),
        ("y ~ . - dsoe", {}, "Did you mean dose"),
        ("y ~ (1 | fram)", {}, "Did you mean farm"),
        ("y ~ log(T)", {}, "no column 'T'"),
        ("y ~ sqr(dose)", {}, "Did you mean sqrt"),
        ("y ~ log(dose - 1)", {}, r"log\(dose - 1\) is infinite in 1 row \(index a\), first where dose = 1"),
        ("y ~ sqrt(dose - 3)", {}, "not defined in 2 rows"),
        ("y ~ offset(log(w))", {}, "infinite"),
        ("y ~ poly(1/w, 2)", {}, "infinite"),
        ("y ~ gap", {"missing": "raise"}, r"gap is missing in 2 rows \(index a, d\)"),
        ("y ~ 1", {"missing": "omit"}, "'omit'"),
        ("y ~ 1", {"weights": [1, 1, -1, 1, 1, 1]}, "weights is negative"),
        ("y ~ 1", {"weights": np.full(6, np.inf)}, "weights is infinite"),
        ("y ~ 1", {"weights": np.zeros(6)}, "weight of 0"),
        ("y ~ 1", {"weights": "soil"}, "'soil' must be numeric"),
        ("y ~ 1", {"offset": [1, 2]}, "6 rows"),
        ("y ~ soil", {"subset": [0, 3]}, "soil has only one level"),
        ("y ~ log(soil)", {}, r"log\(soil\).*needs numbers"),
        ("y ~ I(soil > 'bog')", {}, "ordered"),
        ("y ~ poly(farm, 3)", {}, "distinct values, 3"),
        ("y ~ poly(dose, 1e9)", {}, "from 1 to 50"),
        ("y ~ poly(dose, power = 2)", {}, "unexpected keyword argument 'power'"),
        ("y ~ ns(dose, 1e9)", {}, "from 1 to 500"),
        ("y ~ " + " + ".join(f"bs(dose + {k}, 500)" for k in range(99)), {}, "at least 10,500 columns"),
        ("y ~ I(dose %in% 1:1e12)", {}, "10,000"),
        ("y ~ scale(dose * 0)", {}, "all the same"),
        ("y ~ relevel(soil, 'peat')", {}, "'peat' is not one of the levels"),
        ("y ~ y + dose", {}, "also on the right"),
        ("y ~ log(.)", {}, "cannot be used inside"),
        ("y ~ f(dose)", {"functions": {"f": lambda x: x[:2]}}, r"shape \(2,\)"),
        ("y ~ soil", {"contrasts": "deviation"}, "'deviation'"),
        ("y ~ soil", {"contrasts": {"siol": "sum"}}, "Did you mean soil"),
        ("y ~ farm", {"contrasts": {"farm": "sum"}}, r"factor\(farm\)"),
        ("y ~ soil", {"contrasts": {"soil": np.eye(2)}}, "3 rows"),
        ("y ~ 1", {"submodels": {"zi": "~ offset(w)"}}, r"offset\(w\)"),
        ("y ~ 1", {"submodels": {"zi": "y ~ w"}}, "one-sided"),
    ],
)
def test_bad_input_is_named(data, formula, options, words):
    with pytest.raises(InputError, match=words):
        build(formula, data, **options)


def test_gaps_that_are_meant_are_no_error(data):
    assert build("y ~ ifelse(dose > 3, sqrt(dose - 3), NA)", data).missing_rows.tolist() == [0, 1]
    assert build("y ~ log(w)", data, weights="w").n_rows == 5


@pytest.mark.parametrize("prepare", [lambda recipe: recipe, reloaded, lambda r: pickle.loads(pickle.dumps(r))])
def test_groups_on_new_data(data, prepare):
    recipe = prepare(build("y ~ dose + (1 | farm/plot)", data).recipe)
    new = {"dose": [1, 2, 3, 4, 5], "farm": [11.0, 2.0, 5.0, np.nan, 1.0], "plot": ["1", "1", "1", "1", "11"]}
    design = recipe.apply(new, new_levels=True)
    assert design.rows.tolist() == [0, 1, 2, 4]
    assert [term.factor.codes.tolist() for term in design.random] == [[2, 1, -1, 0], [3, -1, -1, 1]]
    with pytest.raises(InputError, match="farm has levels that the fit never saw: '5'.*new_levels=True"):
        recipe.apply(new)
    assert recipe.apply({"dose": [1]}, random=False).random == ()
    assert recipe.apply(data.head(0)).fixed.times([1, 2]).shape == (0,)


def test_combinations_that_read_alike_stay_apart():
    data = {"a": ["p:q", "p"], "b": ["r", "q:r"]}
    recipe = reloaded(build("~ (1 | a:b)", data).recipe)
    assert recipe.apply(data).random[0].factor.codes.tolist() == [1, 0]


def test_fixed_part_on_new_data(data):
    data["wet"] = data.dose > 3
    recipe = build("y ~ soil + factor(farm) + wet + log(dose) + (0 + factor(dose) | plot)", data).recipe
    predictors = {"soil": ("bog", "clay", "sand"), "farm": ("1", "2", "11"), "wet": ("False", "True"), "dose": None}
    assert recipe.predictors() == predictors
    new = {"soil": pd.Categorical(["sand"], ["peat", "sand"]), "farm": ["11"], "wet": ["True"], "dose": [1]}
    assert recipe.apply(new, random=False).fixed.dense().tolist() == [[1, 0, 1, 0, 1, 1, 0]]
    for change, words in [({"soil": ["peat"]}, "soil.*'peat'"), ({"dose": ["low"]}, "'dose'"), ({"wet": [2]}, "'wet'")]:
        with pytest.raises(InputError, match=words):
            recipe.apply(new | change, random=False)


def test_offset_weights_and_response_on_new_data(data):
    recipe = build("soil ~ offset(2 * y)", data, offset="dose", weights="w").recipe
    new = {"y": [1, 2], "dose": [10, 20], "w": [0, 2], "soil": ["bog", "sand"]}
    assert (recipe.apply(new).offset.tolist(), recipe.apply(new).weights.tolist()) == ([12, 24], [0, 2])
    assert recipe.apply({"y": 1, "dose": 1}).weights is None
    assert recipe.apply(new, response=True).response.values.tolist() == [2]
    with_array = build("y ~ 1", data, offset=np.ones(6)).recipe
    with pytest.raises(InputError, match="offset='that_column'"):
        with_array.apply(new)
    assert with_array.apply(new, offset=[3, 4]).offset.tolist() == [3, 4]


def test_a_damaged_recipe_is_refused(data):
    stored = recipe_to_json(build("y ~ poly(dose, 2) + soil + (1 | farm:plot)", data).recipe)
    needed = stored.keys() - {"first", "copies", "columns", "expressions", "smooths"}  # older files lack these
    damaged = [{key: value for key, value in stored.items() if key != lost} for lost in needed]
    damaged += [stored | {key: 3} for key in stored]
    damaged += [stored | {key: {}} for key in ("constants", "codings", "widths", "groups", "column_levels")]
    damaged += [stored | {"groups": {"farm:plot": {"parts": [["1"], ["1"]], "codes": [[0], [5]]}}}, [], None]
    for recipe in damaged:
        with pytest.raises(InputError, match="damaged"):
            recipe_from_json(recipe)


def peak_memory(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(pd.__version__ < "3", reason="without copy-on-write a snapshot is a copy")
def test_numeric_columns_are_not_copied():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 10))).add_prefix("x")
    first = build("x0 ~ x1", data)  # an earlier fit refers to the same memory
    assert peak_memory(lambda: build("x0 ~ .", data)) < first.response.values.nbytes / 4


def test_wide_factors_cost_no_square_matrix():
    data = pd.DataFrame({"f": np.arange(20_000) % 5000, "g": np.arange(20_000)})

    def refused():
        with pytest.raises(InputError, match=r"100,000,000 columns.*factor\(f\):factor\(g\).*\(1 \| g\)"):
            build("~ 0 + factor(f):factor(g)", data)

    assert peak_memory(refused) < 1e7
    assert peak_memory(lambda: build("~ factor(f)", data, contrasts="helmert").fixed.times(np.ones(5000))) < 1e7


def test_group_labels_are_not_made_until_read(monkeypatch):
    made = []
    monkeypatch.setattr(factor_module, "label_of", lambda value: made.append(value) or str(value))
    rows = np.arange(1000)
    term = build("~ (1 | a/b)", {"a": rows % 100, "b": [f"b{row % 7}" for row in rows]}).random[1]
    assert (len(term.factor.levels), made) == (700, [])
    assert term.factor.levels[1] == "0:b1"


@pytest.mark.parametrize("effects", ["0 + t", "t", "factor(t)"])
def test_ar1_needs_a_column_for_each_time(effects):
    data = {"y": range(6), "t": [1, 2, 3] * 2, "g": list("aaabbb")}
    with pytest.raises(InputError, match=r"write ar1\(0 \+ factor\(t\) \| g\)"):
        build(f"y ~ ar1({effects} | g)", data, over_steps=["ar1"])
