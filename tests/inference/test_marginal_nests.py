"""Marginal means where one fixed factor is nested in another. Expected values are from emmeans 2.0.4."""

import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg

BOTH = ["estimate", "se"]


@pytest.fixture(scope="module")
def cars():
    """Each `engine` has one number of cylinders, and there are 2, 3 and 2 of them. It is a pair of `cyl` and `carb`."""
    data = load("mtcars").query("carb not in (3, 8)")
    engine = "c" + data.cyl.astype(int).astype(str) + "k" + data.carb.astype(int).astype(str)
    return data.assign(engine=engine, small=1 * (data.cyl == 4)).astype(
        dict.fromkeys(["cyl", "carb", "am"], "category")
    )


@pytest.fixture(scope="module")
def engines(cars):
    return jg.lm("mpg ~ cyl + engine + am + wt", cars)


@pytest.mark.quick
@pytest.mark.parametrize("terms", ["cyl + engine", "engine + cyl", "cyl / engine", "cyl * engine", "cyl + cyl:carb"])
def test_means_are_averaged_within_each_nest_however_it_is_written(cars, terms):
    fit = jg.lm(f"mpg ~ {terms} + am + wt", cars)
    means = jg.emmeans(fit, "cyl")
    # m <- lm(mpg ~ cyl + engine + am + wt, d); emmeans(m, "cyl"); pairs(.); emmeans(m, "am")
    assert_allclose(means.table[BOTH].T, [[24.4249573, 19.5840680, 17.8126678], [1.23882783, 1.28051458, 1.25741055]])
    assert_allclose(means.pairs().p_value, [0.0306721526, 0.0145822171, 0.6029265680], rtol=1e-6)
    assert_allclose(jg.emmeans(fit, "am").table[BOTH].T, [[19.6562704, 21.5581916], [1.01319088, 1.23986330]])
    assert list(means.table.df) == [19] * 3
    assert means.notes[0].startswith(f"Nested factors: {'carb' if 'carb' in terms else 'engine'} in cyl.")
    assert not any("interaction" in note for note in means.notes)


@pytest.mark.parametrize(
    ("specs", "weights", "expected"),
    [
        ("am", "proportional", [[19.8634623, 21.7653835], [0.980041704, 1.214231481]]),
        ("am", "cells", [[18.6446525, 23.3904634], [1.06426065, 1.33432990]]),
        ("cyl", "proportional", [[24.8167681, 19.7023530, 16.8099080], [1.38594998, 1.09530415, 1.50985881]]),
    ],
)
def test_weights_come_from_each_nest(engines, specs, weights, expected):
    assert_allclose(jg.emmeans(engines, specs, weights=weights).table[BOTH].T, expected)


def test_a_nested_factor_has_a_mean_for_each_level_that_occurs(cars, engines):
    expected = [24.8698419, 23.9800727, 21.1392125, 19.6586717, 17.9543199, 19.0226242, 16.6027114]
    own = jg.emmeans(engines, "engine").table
    assert_allclose(own.estimate, expected)
    assert list(own.index) == sorted(set(cars.engine))
    reused = jg.emmeans(jg.lm("mpg ~ cyl / carb + am + wt", cars), "carb")
    assert_allclose(reused.table.estimate, expected)
    assert list(reused.pairs().index[:2]) == ["1 4 - 2 4", "1 4 - 1 6"]
    with pytest.raises(jg.InputError, match="nested in another"):
        reused.contrast(interaction="pairwise")


def test_each_nest_is_a_family_of_its_own_size(engines):
    means = jg.emmeans(engines, "~ engine | cyl")
    pairs = means.pairs()
    # pairs(emmeans(m, ~ engine | cyl))
    assert_allclose(pairs.p_value, [0.621238821, 0.841080242, 0.693350946, 0.866224176, 0.304924864], rtol=1e-6)
    assert pairs.index[-1] == ("8", "c8k2 - c8k4") and "Adjustment: tukey, for 2 to 3 means." in pairs.notes
    assert list(means.letters(alpha=0.5).letters) == ["a", "a", "a", "a", "a", "b", "a"]
    (ax,) = means.plot_contrasts().axes
    assert [label.get_text() for label in ax.get_yticklabels()] == list(pairs.index.get_level_values("contrast"))
    assert_allclose(np.concatenate([line.get_xdata() for line in ax.lines[:3]]), pairs.estimate)
    with pytest.raises(jg.InputError, match="choose one nest with at="):
        means.contrast("trt.vs.ctrl", ref="c6k4")
    six = jg.emmeans(engines, "~ engine | cyl", at={"cyl": 6}).contrast("trt.vs.ctrl", ref="c6k4")
    assert_allclose(six.estimate, [1.480540818, -1.704351764])
    with pytest.raises(jg.InputError, match="engine is nested"):
        jg.emmeans(engines, "~ cyl | engine").pairs()
    one_alone = jg.emmeans(engines, "~ engine | cyl", at={"engine": ["c4k1", "c8k2", "c8k4"]})
    assert_allclose(one_alone.pairs().p_value, [0.304924864], rtol=1e-6)
    assert list(one_alone.letters().letters) == ["a"] * 3


def test_at_chooses_among_the_nests(engines):
    eight = jg.emmeans(engines, "1", at={"cyl": 8}).table
    assert_allclose(eight[BOTH], [[17.8126678, 1.25741055]])
    assert_allclose(jg.emmeans(engines, "1", at={"engine": "c6k6"}).table.estimate, 17.9543199)
    assert jg.emmeans(engines, "am", at={"cyl": 4, "engine": "c8k2"}).table.estimate.isna().all()


def test_nests_within_nests_and_within_a_column_of_0_and_1(cars):
    # emmeans(lm(mpg ~ small + cyl + engine + am, d), "am")
    table = jg.emmeans(jg.lm("mpg ~ small + cyl + engine + am", cars), "am").table
    assert_allclose(table[BOTH].T, [[20.0455707, 24.0363270], [0.996431547, 0.966863534]])
    # emmeans(lm(Days ~ Sex / Age / Lrn, quine), "Sex"), and likewise "Eth" for Days ~ Eth * Age + Eth:Age:Lrn
    table = jg.emmeans(jg.lm("Days ~ Sex / Age / Lrn", load("quine")), "Sex").table
    assert_allclose(table[BOTH].T, [[13.6091681, 18.5933442], [2.38034556, 2.02335896]])
    table = jg.emmeans(jg.lm("Days ~ Eth * Age + Eth:Age:Lrn", load("quine")), "Eth").table
    assert_allclose(table[BOTH].T, [[19.4661745, 14.1260621], [1.85155480, 1.79267731]])


def test_probabilities_are_averaged_within_nests():
    fit = jg.glm("Sex ~ Age / Lrn", load("quine"), "multinomial")
    # emmeans(nnet::multinom(Sex ~ Age / Lrn, quine), ~ Age | Sex)
    table = jg.emmeans(fit, "Age").table.loc["F"]
    assert_allclose(table.estimate, [0.335526314, 0.705376345, 0.416666666, 0.575757575], rtol=1e-6)
    assert_allclose(table.se, [0.0952199540, 0.0708628001, 0.0621372571, 0.0860339591], rtol=1e-5)
    cells = jg.emmeans(fit, "~ Sex | Lrn").table.estimate
    assert_allclose(cells.groupby(["Lrn", "Age"], observed=True).sum(), np.ones(7))
    assert_allclose(cells["AL", "F3", "F"], 0.575757575, rtol=1e-6)
    lines = fit.plot_fitted("Age").axes[0].lines
    assert_allclose(lines[0].get_ydata(), table.estimate)


def test_crossed_factors_are_left_alone(cars):
    assert jg.emmeans(jg.lm("mpg ~ cyl * carb", cars), "cyl").table.estimate.isna().all()
    # Both levels of am occur with every cyl, so they can be averaged over it.
    written_as_nested, crossed = (jg.emmeans(jg.lm(f"mpg ~ cyl {sign} am", cars), "am") for sign in "/*")
    pd.testing.assert_frame_equal(written_as_nested.table, crossed.table)


def test_a_nest_without_rows_spoils_a_mean_but_not_a_contrast_that_is_free_of_it(cars):
    fit = jg.lm("mpg ~ cyl * factor(vs) + cyl:factor(vs):carb + am", cars)
    means = jg.emmeans(fit, "am")
    assert means.table.estimate.isna().all()
    assert_allclose(means.pairs().estimate, -fit.coef["am[T.1]"])


def test_fitted_values_are_drawn_in_their_own_nests(engines):
    (ax,) = engines.plot_fitted("engine", by="cyl", points=False).axes
    drawn = np.array([line.get_ydata() for line in ax.lines])
    assert list(np.isfinite(drawn).sum(1)) == [2, 3, 2]
    assert_allclose(np.nansum(drawn, 0), jg.emmeans(engines, "engine").table.estimate)
    (ax,) = engines.plot_fitted("wt", by="cyl", points=False).axes
    x, y = ax.lines[1].get_data()
    assert_allclose(y[0], jg.emmeans(engines, "cyl", at={"wt": x[0]}).table.estimate["6"])
