"""Values given a row each match the table by one rule, and the caller's later edits reach none of them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxglm as jg
from jaxglm.design import as_table, build, recipe_from_json, recipe_to_json, sources
from jaxglm.errors import InputError

WHOLE = pd.DataFrame({"y": [1.0, 2, np.nan, 4, 5], "v": [10.0, 20, 30, 40, 50]})
MOVED = WHOLE.iloc[[3, 0, 2, 4, 1]]
READERS = {
    "weights": lambda data, given: build("y ~ 1", data, weights=given).weights.tolist(),
    "offset": lambda data, given: build("y ~ 1", data, offset=given).offset.tolist(),
    "trials": lambda data, given: (design := build("y ~ 1", data)).kept(design.argument("trials", given)).tolist(),
    "cluster": lambda data, given: list(map(float, build("y ~ 1", data).labels("cluster", given).to_pandas())),
}
each_role = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@each_role
@pytest.mark.parametrize(
    ("data", "given"),
    [
        (MOVED, WHOLE.v),
        (MOVED, MOVED.v),
        (MOVED.dropna(), WHOLE.v),
        (MOVED.rename(str), WHOLE.v.rename(str)),
        (MOVED.rename(str), MOVED.v.reset_index(drop=True)),
        (MOVED.reset_index(drop=True), MOVED.v.rename(str)),
        (MOVED.set_axis([0, 0, 1, 1, 2]), MOVED.v.set_axis([0, 0, 1, 1, 2])),
        (MOVED, MOVED.v.to_numpy()),
        (MOVED, pl.Series(MOVED.v.to_numpy())),
        (MOVED, pa.array(MOVED.v.to_numpy())),
        ({"y": MOVED.y.to_numpy()}, MOVED.v),
        ({"y": MOVED.y}, WHOLE.v),
        (pl.from_pandas(MOVED), MOVED.v),
        (pa.table(MOVED), MOVED.v),
    ],
)
def test_labels_align_where_both_sides_have_them(read, data, given):
    assert read(data, given) == [40, 10, 50, 20]


@each_role
@pytest.mark.parametrize(
    ("data", "given", "words"),
    [
        (MOVED, WHOLE.v.rename(str), "no row labelled 3.*to_numpy"),
        (MOVED, WHOLE.v.set_axis([1, 1, 2, 3, 4]), "repeats some row labels"),
        (MOVED.set_axis([0, 1, 2, 0, 1]), WHOLE.v, "by label or by position"),
        (MOVED, [1, 2], "the table has 5 rows"),
    ],
)
def test_labels_that_do_not_match_are_refused(read, data, given, words):
    with pytest.raises(InputError, match=words):
        read(data, given)


def test_labels_may_cover_only_the_rows_used():
    for given in (WHOLE.dropna().v, MOVED.dropna().v.to_numpy()):
        assert READERS["cluster"](MOVED, given) == [40, 10, 50, 20]


def test_a_dict_has_the_order_and_labels_of_its_first_series():
    table = as_table({"a": MOVED.v, "b": WHOLE.v, "c": MOVED.v.to_numpy(), "d": WHOLE.v[1:]})
    assert table.index.equals(MOVED.index)
    assert [table.column(name).tolist() for name in "abc"] == [[40, 10, 30, 50, 20]] * 3
    np.testing.assert_array_equal(table.column("d"), [40, np.nan, 30, 50, 20])


def test_a_table_of_contrasts_aligns_and_names_the_coefficients():
    data, matrix = {"f": list("abc")}, pd.DataFrame({"ab": [0, -1, 1], "c": [2, -1, -1]}, list("cab"))
    design = build("~ f", data, contrasts={"f": matrix})
    for fixed in (design.fixed, recipe_from_json(recipe_to_json(design.recipe)).apply(data).fixed):
        assert fixed.names == ("Intercept", "f[ab]", "f[c]")
        assert fixed.dense().tolist() == [[1, -1, -1], [1, 1, -1], [1, 0, 2]]
    for unlabelled in (matrix.reset_index(drop=True), pl.from_pandas(matrix)):
        fixed = build("~ f", data, contrasts={"f": unlabelled}).fixed
        assert fixed.names[1] == "f[ab]" and fixed.dense()[:, 1].tolist() == [0, -1, 1]
    for wrong, words in [(matrix.rename(str.upper), "'C', 'A', 'B'"), (matrix.set_axis(["k", "k"], axis=1), "differ")]:
        with pytest.raises(InputError, match=words):
            build("~ f", data, contrasts={"f": wrong})


SHARING = {
    "pandas": lambda columns: pd.DataFrame(columns, copy=False),
    "arrow-backed pandas": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "categorical": lambda c: pd.DataFrame(c | {"g": pd.Categorical.from_codes(c["g"], list("abc"))}, copy=False),
    "arrow dictionary": lambda c: pa.table(c | {"g": pa.DictionaryArray.from_arrays(c["g"], list("abc"))}).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "dict": dict,
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("make", SHARING.values(), ids=SHARING)
def test_edits_to_shared_arrays_do_not_reach_a_design(make, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(sources, "_SMALL_TABLE", 0)
    columns = {"y": np.arange(3.0), "x": np.arange(3), "g": np.arange(3, dtype=np.int8), "later": np.arange(3.0)}
    design = build("y ~ x + (1 | g)", make(columns))
    for name in list(columns)[: 4 - is_large]:  # a large table copies a column when a model first reads it
        columns[name][:] = 1
    again = build("y ~ later + x + (1 | g)", design.table)
    columns["later"][:] = 1
    assert design.response.values.tolist() == again.random[0].factor.codes.tolist() == [0, 1, 2]
    assert again.fixed.dense()[:, 1:].T.tolist() == [[0, 1, 2]] * 2
    assert design.table.factor("x").codes.tolist() == [0, 1, 2]


@pytest.mark.parametrize("wrap", [np.asarray, lambda w: pd.Series(w, copy=False), pl.Series, pa.array])
def test_edits_to_arguments_do_not_reach_a_refit(wrap):
    weights, contrasts = np.arange(1.0, 7), {"f": [[1.0], [-1.0]]}
    data = {"y": [1.0, 4, 2, 8, 5, 7], "f": list("ababab")}
    fit = jg.lm("y ~ f", data, weights=wrap(weights), offset=wrap(weights), contrasts=contrasts)
    weights[:3], contrasts["f"][0][0] = 100, 5
    pd.testing.assert_series_equal(fit.update().coef, fit.coef)
