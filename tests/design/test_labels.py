"""Labels as people type them, in every library."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxglm as jg
from jaxglm.design import as_table, build, recipe_from_json, recipe_to_json
from jaxglm.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

TYPED = [" the\u0301", "th\u00e9", "b\u00a0", "\ufeffb", "a\t\0", None]
COLUMNS = {
    "text": lambda: {"f": TYPED},
    "objects": lambda: pd.DataFrame({"f": pd.Series(TYPED, dtype=object)}),
    "polars": lambda: pl.DataFrame({"f": TYPED}),
    "polars categorical": lambda: pl.DataFrame([pl.Series("f", TYPED, pl.Categorical)]),
    "arrow": lambda: pa.table({"f": TYPED}),
}


@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
def test_spaces_and_spellings_of_an_accent_make_no_level(make):
    factor = as_table(make()).column("f")
    assert (factor.levels, factor.codes.tolist()) == (("a", "b", "th\u00e9"), [2, 2, 1, 1, 0, -1])


def test_a_merged_category_keeps_the_place_of_its_proper_spelling():
    column = pd.Categorical([" low", "high ", "low", "mid"], [" low", "mid", "low", "high "], ordered=True)
    factor = as_table({"f": column}).column("f")
    assert (factor.levels, factor.codes.tolist(), factor.ordered) == (("mid", "low", "high"), [1, 2, 1, 0], True)


def test_new_data_and_the_formulas_own_text_are_tidied_too():
    formula = "~ relevel(f, 'the\u0301 ') + I(f == ' a') + interaction(f, g, sep = ' ')"
    design = build(formula, {"f": TYPED, "g": ["x"] * 6})
    assert design.fixed.names[-1].endswith("[T.th\u00e9 x]")
    assert design.recipe.apply({"f": [" a"], "g": ["x "]}).fixed.dense().tolist() == [[1, 1, 0, 1, 0, 0]]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (["Oak", "oak", "ash"], "letter case.*'Oak', 'oak'"),
        (["A1", "\uff21\uff11", "B1"], "width.*'A1', '\uff21\uff11'"),
        (["Inc.", "Inc", "Ltd"], "full stop.*'Inc', 'Inc.'"),
        (["oak", "ash", "?"], r"holds '\?', which counts as a label"),
        (["oak", "n/a", " "], "holds '', 'n/a'"),
        (["2024-01-05", "2024-01-12", "2024-02-01"], "dates as text"),
        (["5/1/24", "12/1/24", "1/2/24"], "dates as text"),
        (["5 Jan 2024", "Jan 12, 2024", "2024-02-01 10:00"], "dates as text"),
    ],
)
def test_doubtful_text_gets_one_warning_whose_advice_works(labels, words):
    table = as_table({"f": labels, "c": pd.Categorical(labels)})
    build("~ factor(f) + c + (1 | c)", table)
    with pytest.warns(UserWarning, match=words) as said:
        build("~ f", table)
        build("~ 0 + f", table)
    assert len(said) == 1 and "factor(f)" in str(said[0].message)


def test_groups_responses_and_clusters_are_vetted_too():
    data = {"f": ["Yes", "yes", "No"], "x": [1, 2, 3]}
    for read in (lambda: build("x ~ (1 | f)", data), lambda: build("f ~ x", data)):
        with pytest.warns(UserWarning, match="'Yes', 'yes'"):
            read()
    for cluster in ("f", data["f"]):
        with pytest.warns(UserWarning, match="'Yes', 'yes'"):
            build("x ~ 1", data).labels("cluster", cluster)


def test_sound_text_gets_no_warning():
    data = {"sign": ["+", "-", "+"], "dose": ["none", "May", "ND"], "day": ["2024-01-05", "2024-01-12", "2024-01-05"]}
    build("~ sign + dose + (1 | day)", data)
    build("y ~ f", {"y": [1, 2, None], "f": ["a", "b", "?"]})  # the mark is in a row that is not used


def test_a_zoned_label_is_the_same_in_every_library_and_zone():
    times = pd.date_range("2024-03-30", periods=3, tz="Europe/Paris")
    frame = pd.DataFrame({"day": times})
    tables = [frame, pl.from_pandas(frame), pa.table(frame), frame.assign(day=times.tz_convert("Asia/Tokyo"))]
    for fitted in tables:
        recipe = build("~ (1 | day)", fitted).recipe
        assert [recipe.apply(new).random[0].factor.codes.tolist() for new in tables] == [[0, 1, 2]] * 4
    assert as_table(tables[1]).factor("day").levels[2] == "2024-04-01 00:00:00+02:00"


def test_times_that_had_a_zone_need_one_in_new_data():
    zoned = pd.DataFrame({"day": pd.date_range("2024-03-30", periods=3, tz="Europe/Paris")})
    naive = as_table(zoned.assign(day=zoned.day.dt.tz_localize(None)))
    stored = recipe_to_json(build("~ day", as_table(zoned).take([0, 2])).recipe)
    assert stored["constants"] == {"zone of day": {"name": "Europe/Paris"}}  # as the saved format has it
    for new in (naive, naive.take([1])):
        with pytest.raises(InputError, match="had the time zone Europe/Paris"):
            recipe_from_json(stored).apply(new)


def test_a_binomial_response_has_two_levels():
    data = {"y": ["No", "Yes", "Declined", "No", "Yes", "No", "Yes"], "x": [0, 0, 0, 0, 1, 1, 1]}
    with pytest.raises(InputError, match=r"""'Declined', 'No', 'Yes'.*I\(y == "Yes"\)"""):
        jg.glm("y ~ x", data, "binomial")
    with pytest.raises(InputError, match="has 1: 'Yes'"):
        jg.glm("y ~ 1", {"y": ["Yes"] * 3}, "binomial")
    assert jg.glm('I(y == "Yes") ~ x', data, "binomial").coef.tolist() == pytest.approx(np.log([1 / 3, 6]))


def test_an_ordinal_response_is_not_text():
    data = {"y": ["low", "mid", "high", "mid", "high", "high"]}
    with pytest.raises(InputError, match=r"'high', 'low', 'mid'.*factor\(y, levels"):
        jg.glm("y ~ 1", data, "ordinal")
    with pytest.warns(UserWarning, match="'high', 'low', 'mid'"):
        jg.glm("factor(y) ~ 1", data, "ordinal")
    fit = jg.glm("factor(y, levels = c('low', 'mid', 'high')) ~ 1", data, "ordinal")
    assert fit.family_params["thresholds"] == pytest.approx([np.log(1 / 5), 0], abs=1e-6)
