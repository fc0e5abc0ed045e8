"""Tables as people have them: every library and dtype gives the same design."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxglm.design import Factor, as_table, build
from jaxglm.errors import InputError

DAYS = [dt.date(1970, 1, 3), None, dt.date(1970, 1, 2)]
TIMES = [dt.datetime(1970, 1, 3), None, dt.datetime(1970, 1, 2)]
SPANS = [dt.timedelta(2), None, dt.timedelta(1)]
DECIMALS = [Decimal("2.0"), None, Decimal(1)]
LIBRARIES = {
    "pandas": pd.DataFrame,
    "arrow-backed pandas": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "nullable pandas": lambda columns: pd.DataFrame({name: pd.array(values) for name, values in columns.items()}),
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "arrow": pa.table,
    "record batch": pa.record_batch,
    "dict": dict,
}
each_library = pytest.mark.parametrize("make", LIBRARIES.values(), ids=LIBRARIES)


def values_of(factor):
    assert isinstance(factor, Factor) and factor.codes.dtype == np.int32
    return [None if code < 0 else factor.levels[code] for code in factor.codes]


@each_library
@pytest.mark.parametrize("values", [[2.0, None, 1.0], [2.0, np.nan, 1.0], [2, None, 1], DECIMALS, DAYS, TIMES, SPANS])
def test_numbers_and_times_in_days(make, values):
    table = as_table(make({"v": values}))
    assert table.column("v").dtype == np.float64
    np.testing.assert_array_equal(table.column("v"), [2, np.nan, 1])
    assert table.factor("v").codes.tolist() == [1, -1, 0]
    if values is not SPANS:
        assert table.factor("v").levels == (("1970-01-02", "1970-01-03") if values in (DAYS, TIMES) else ("1", "2"))


@each_library
def test_text_and_booleans(make):
    table = as_table(make({"s": ["apple", None, "Banana", "é"], "b": [True, False, None, True]}))
    assert table.column("s").levels == ("Banana", "apple", "é")
    assert values_of(table.column("s")) == ["apple", None, "Banana", "é"]
    assert values_of(table.column("b")) == ["True", "False", None, "True"]
    assert (table.names, table.n_rows, table.index.tolist()) == (("s", "b"), 4, [0, 1, 2, 3])
    assert as_table(table) is table
    part = table.take(np.array([3, 3, 0]))
    assert values_of(part.column("s")) == part.to_pandas(["s"]).s.tolist() == ["é", "é", "apple"]
    assert part.index.tolist() == [3, 3, 0]


@each_library
def test_every_library_gives_the_same_design(make):
    columns = {"y": [1.0, 2, 3, 4, 6], "x": [1, 4, None, 2, 3], "f": list("babab"), "g": [7, 7, 9, 9, 9]}
    columns["y"] = list(map(float, columns["y"]))
    design = build("y ~ x + f + (1 | g)", make(columns))
    assert design.fixed.names == ("Intercept", "x", "f[T.b]")
    assert design.fixed.dense().tolist() == [[1, 1, 1], [1, 4, 0], [1, 2, 0], [1, 3, 1]]
    assert values_of(design.random[0].factor) == ["7", "7", "9", "9"]


@pytest.mark.parametrize("library", ["polars", "arrow", "nullable pandas", "arrow-backed pandas"])
def test_large_identifiers_stay_distinct(library):
    data = LIBRARIES[library]({"id": [2**60, 2**60 + 1, None], "y": [1, 2, 3]})
    design = build("y ~ factor(id) + (1 | id)", data)
    assert design.random[0].factor.levels == (str(2**60), str(2**60 + 1))
    assert design.fixed.names[1] == f"factor(id)[T.{2**60 + 1}]"


@pytest.mark.parametrize(
    "dtype", ["int16", "uint8", "float16", "float32", "UInt8", "Float32", "int16[pyarrow]", "Sparse[int]", object]
)
def test_arithmetic_is_in_float64(dtype):
    data = pd.DataFrame({"x": pd.Series([250, 3]).astype(dtype)})
    assert build("~ 0 + I(x^4) + I(x - 15)", data).fixed.dense().tolist() == [[250**4, 235], [81, -12]]
    assert as_table(data).factor("x").levels == ("3", "250")


def test_other_pandas_dtypes():
    data = pd.DataFrame(
        {
            "zoned": pd.to_datetime(["1970-01-02 09:00", "1970-01-03 21:00"]).tz_localize("Asia/Tokyo"),
            "month": pd.period_range("1970-01", periods=2, freq="M"),
            "month objects": pd.period_range("1970-01", periods=2, freq="M").astype(object),
            "big-endian": np.array([2, 1], ">i4"),
            "narrow": np.float32([0.1, 0.2]),
            "mixed": [1.0, "1"],
            "bins": pd.cut([1, 5], [0, 2, 6]),
            "python": pd.array(["b", "a"], dtype="string[python]"),
            "objects": pd.Series(["b", None], dtype=object),
            7: [1, 2],
        }
    )
    table = as_table(data)
    assert table.column("zoned").tolist() == [1, 2.5]
    assert table.column("month").tolist() == table.column("month objects").tolist() == [0, 31]
    assert values_of(table.factor("big-endian")) == ["2", "1"]
    assert table.factor("narrow").levels == ("0.1", "0.2")
    assert table.factor("mixed").levels == ("1",)
    assert table.column("bins").levels == ("(0, 2]", "(2, 6]")
    assert table.column("python").levels == ("a", "b")
    assert values_of(table.column("objects")) == ["b", None]
    assert build("`7` ~ 1", data).response.values.tolist() == [1, 2]


def test_order_of_categories():
    values, order = ["lo", "hi", None], ["lo", "unused", "hi"]
    frame = pd.DataFrame({"f": pd.Categorical(values, order, ordered=True)})
    arrow = pa.Table.from_pandas(frame)
    for data in (frame, arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        factor = as_table(data).column("f")
        assert (factor.levels, factor.ordered, values_of(factor)) == (order, True, values)
    polars = as_table(pl.DataFrame([pl.Series("e", values, pl.Enum(order)), pl.Series("c", values, pl.Categorical)]))
    assert (polars.column("e").levels, polars.column("c").levels) == (order, ["hi", "lo"])
    assert values_of(polars.column("e")) == values_of(polars.column("c")) == values
    assert polars.to_pandas().e.cat.categories.tolist() == order


def test_a_level_that_first_occurs_late_in_a_long_table_is_kept():
    values = pd.Categorical(["a"] * 50_000 + [None, "c"], ["a", "b", "c"])
    assert build("~ f", {"f": values}).fixed.names == ("Intercept", "f[T.c]")


def test_later_changes_do_not_reach_the_snapshot():
    array = np.array([1.0, 2.0])
    frame, polars = pd.DataFrame({"x": array}), pl.DataFrame({"x": [1.0, 2.0]})
    tables = [as_table(data) for data in (frame, polars, {"x": array})]
    design = build("x ~ 1", frame, weights=array)
    frame.loc[0, "x"] = polars[0, "x"] = array[0] = 9.0
    for values in (*(table.column("x") for table in tables), design.response.values, design.weights):
        assert values.tolist() == [1, 2]
    assert not tables[0].column("x").flags.writeable


@each_library
@pytest.mark.parametrize("formula", ["v ~ 1", "y ~ v", "y ~ I(v)", "y ~ log(v)", "y ~ I(v^2)", "y ~ (v | y)"])
def test_numbers_read_as_text_are_refused(make, formula):
    with pytest.raises(InputError, match=r"'v' holds numbers stored as text.*'1,5', 'n/a'.*factor\(v\)"):
        build(formula, make({"y": [1, 2, 3, 4], "v": ["1,5", " 12", "n/a", "3.25"]}))


def test_labels_may_look_like_numbers():
    data = pd.DataFrame({"y": [1, 2, 3], "v": ["10", "9", "9"], "w": ["s1", "2", "s3"]})
    data["c"] = pd.Categorical(data.v)
    design = build("y ~ factor(v) + c + w + I(v == '9') + as.numeric(v) + (1 | v)", data)
    assert design.fixed.dense().tolist() == [[1, 0, 0, 1, 0, 0, 10], [1, 1, 1, 0, 0, 1, 9], [1, 1, 1, 0, 1, 1, 9]]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([1, 2], "not list"),
        ({"y": [1, 2], "x": [1]}, "'x': 1"),
        ({"y": [1, 2], "x": np.eye(2)}, "one-dimensional"),
        ({"y": [1, 2], "x": [1j, 2j]}, "'x' holds complex"),
        ({"y": [1, 2], "x": [[1], [2, 3]]}, "'x' holds lists"),
        (pl.DataFrame({"y": [1, 2], "x": [[1], [2, 3]]}), "'x' holds lists"),
        (pa.table({"y": [1, 2], "x": [[1], [2, 3]]}), "'x' holds lists"),
        (pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"]), "2 columns named 'x'"),
        ({"y": [1], "X": [1]}, r"no column 'x'. Did you mean X\?"),
        ({"y": [], "x": []}, "no rows"),
        ({"y": [1, 2], "x": [None, None]}, "x in 2"),
    ],
)
def test_unusable_tables(data, words):
    with pytest.raises(InputError, match=words):
        build("y ~ x", data)


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(["low", "high", None], dtype=pl.Enum(["low", "high"])),
        pa.array(["low", "high", None]).dictionary_encode(),
    ],
)
def test_a_column_in_a_dict_keeps_its_level_order(column):
    factor = as_table({"v": column}).column("v")
    assert list(factor.levels) == ["low", "high"] and values_of(factor) == ["low", "high", None]


def test_labels_that_cannot_be_sorted():
    with pytest.raises(InputError, match="'day' cannot be sorted"):
        build("~ (1 | day)", {"day": [DAYS[0], TIMES[2]]})


def test_rounding_to_large_units_gives_whole_labels():
    # round(c(100001, 240000, 690000), -5)
    design = build("~ (1 | round(x, -5))", {"x": [100_001, 240_000, 690_000]})
    assert design.random[0].factor.levels == ("100000", "200000", "700000")


def test_integers_of_128_bits():
    table = as_table(pl.DataFrame({"v": pl.Series([2**70, None, 2**70 + 1], dtype=pl.Int128)}))
    np.testing.assert_array_equal(table.column("v"), [2.0**70, np.nan, 2.0**70])
    assert len(table.factor("v").levels) == 2


def test_a_masked_weight_is_missing():
    design = build("y ~ 1", {"y": [1.0, 2.0, 3.0]}, weights=np.ma.array([1, 2, 3], mask=[False, True, False]))
    assert design.weights.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("breaks", "expected"),  # from R, with x <- 0:8
    [
        ("quantile(x)", "c(0, 2, 4, 6, 8)"),
        ("quantile(x, seq(0, 1, 1/3))", "c(0, 8/3, 16/3, 8)"),
        ("seq(from = 8, to = -1, by = -3)", "c(-1, 2, 5, 8)"),
        ("seq(0, 8, length.out = 3)", "c(0, 4, 8)"),
    ],
)
def test_breaks_from_sequences(breaks, expected):
    ours, theirs = (build(f"~ cut(x, {b}, include.lowest = TRUE)", {"x": range(9)}) for b in (breaks, expected))
    np.testing.assert_array_equal(ours.fixed.dense(), theirs.fixed.dense())


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ site", {}, "reset_index"),
        ("y ~ dose", {}, r"'\\ufeffdose'"),
        ("y ~ \u00e9", {}, r"'e\\u0301'"),
        ("y ~ 1", {"offset": "log(y)"}, r"offset\(log\(y\)\) in the formula"),
        ("y ~ 1", {"weights": "1/y"}, "pass the array"),
        ("y ~ 1", {"weights": [[1], [1, 2]]}, "one number for each row"),
        ("y ~ 1", {"weights": lambda data: data.y}, "not function"),
        ("y ~ C(y, Treatment(2))", {}, "relevel"),
    ],
)
def test_a_near_miss_shows_the_way_out(formula, options, words):
    data = pd.DataFrame({"y": [1.0, 2.0], "\ufeffdose": [1, 2], "e\u0301": [1, 2]}).rename_axis("site")
    with pytest.raises(InputError, match=words):
        build(formula, data, **options)
