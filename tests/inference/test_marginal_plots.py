import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from datasets import load
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose

import jaxglm as jg


@pytest.fixture(scope="module")
def cakes():
    return jg.lm("log(angle) ~ recipe * factor(temp) + replicate", load("cake").astype({"replicate": int}))


def assert_legend_is_clear(figure):
    figure.draw_without_rendering()
    (box,) = [ax.get_legend().get_window_extent() for ax in figure.axes if ax.get_legend()]
    assert not any(box.overlaps(ax.bbox) for ax in figure.axes) and box.x1 <= figure.bbox.x1


def test_the_means_are_drawn_as_tabled_in_ordered_colours(cakes):
    means = jg.emmeans(cakes, "recipe", by="temp", type="response", at={"temp": [225, 175, 195]})
    figure = means.plot()
    (ax,) = figure.axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["175", "195", "225"]
    for temp, line, bars in zip(["175", "195", "225"], ax.lines, ax.collections, strict=True):
        assert_allclose(line.get_ydata(), means.table.estimate[temp])
        assert_allclose(np.array(bars.get_segments())[..., 1], means.table.loc[temp, ["lower", "upper"]])
    assert (np.diff([np.dot(to_rgb(line.get_color()), [0.3, 0.6, 0.1]) for line in ax.lines]) > 0).all()
    assert_legend_is_clear(figure)


def test_further_variables_get_panels_on_one_scale(cakes):
    means = jg.emmeans(cakes, ["replicate", "recipe", "temp"], at={"replicate": np.arange(1, 16, 0.5)})
    figure = means.plot()
    (low, high), *others = {ax.get_ylim() for ax in figure.axes}
    assert len(figure.axes) == 6 and not others and low < means.table.lower.min() < means.table.upper.max() < high
    assert_legend_is_clear(figure)
    with pytest.raises(jg.InputError, match="leave out ax="):
        means.plot(figure.axes[0])


def test_contrasts_are_drawn_with_their_adjusted_intervals(cakes):
    means = jg.emmeans(cakes, "temp", by="recipe", type="response")
    figure, table = means.plot_contrasts("trt.vs.ctrl", ref=225), means.contrast("trt.vs.ctrl", ref=225)
    (ax,) = figure.axes
    assert ax.get_xscale() == "log" and ax.get_yticklabels()[0].get_text() == "175 / 225"
    assert_allclose(np.vstack([bars.get_segments() for bars in ax.collections])[..., 0], table[["lower", "upper"]])
    assert_legend_is_clear(figure)


def test_names_are_text_and_blank_means_are_left_out():
    data = load("warpbreaks").iloc[9:].rename(columns={"wool": "$w^$"})
    means = jg.emmeans(jg.lm("breaks ~ `$w^$` * tension", data), "~ tension | `$w^$`")
    for figure in (means.plot(), means.plot_contrasts()):
        assert_legend_is_clear(figure)
        assert "A missing point" in figure.axes[0].texts[0].get_text().replace("\n", " ")


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_stay_dates_in_tables_contrasts_notes_and_plots(zone):
    days = pd.date_range("2020-01-01", periods=21, tz=zone)
    data = pd.DataFrame({"day": days, "f": list("abc") * 7, "y": np.sin(np.arange(21))})
    fit = jg.lm("y ~ day + f", data)
    means = jg.emmeans(fit, "day", at={"day": days[::10]})
    assert list(means.table.index) == list(days[::10])
    assert means.contrast("trt.vs.ctrl", ref=days[10]).index[0].startswith("2020-01-01")
    typed = jg.emmeans(fit, "day", at={"day": ["2020-01-01", pd.Timestamp("2020-01-11"), days[20]]})
    pd.testing.assert_frame_equal(typed.table, means.table)
    with pytest.raises(jg.InputError, match="day holds dates"):
        jg.emmeans(fit, "1", at={"day": "1/2/2020"})
    change = jg.slopes(fit, {"day": ("2020-01-01", "2020-01-11")})
    assert change.index[0].startswith("day[2020-01-11")
    assert_allclose(change["estimate"], 10 * fit.coef["day"])
    assert "At day = 2020-01-11" in str(jg.emmeans(fit, "f").table)
    (ax,) = means.plot().axes
    assert type(ax.xaxis.get_major_formatter()).__name__ == "ConciseDateFormatter"
    assert_allclose(ax.lines[0].get_xdata(), ax.convert_xunits([day.timestamp() / 86400 for day in days[::10]]))
    (ax,) = jg.emmeans(fit, "f", by="day", at={"day": days[::10]}).plot().axes
    assert ax.get_legend().get_texts()[0].get_text().startswith("2020-01-01")


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + hours"])
def test_a_mean_that_reads_the_weights_is_taken_at_their_mean(formula):
    rate = jg.Family(
        logpdf=lambda y, mu, weights: y * jnp.log(mu) - mu * weights, link="log", mean=lambda mu, weights: mu * weights
    )
    data = pd.DataFrame({"y": [3, 9, 4, 14, 8, 21], "x": np.arange(6.0), "hours": [2.0, 6, 2, 5, 3, 6]})
    fit = jg.glm(formula, data, rate, weights="hours")
    expected = fit.predict(pd.DataFrame({"x": [0.0, 5.0], "hours": 4.0}), interval="confidence")
    table = jg.emmeans(fit, "x", at={"x": [0, 5]}, component="response").table
    assert_allclose(table[["estimate", "se"]], expected[["estimate", "se"]])
    assert "weights = 4" in str(table) or "hours = 4" in str(table)
    assert_allclose(fit.plot_fitted("x").axes[0].lines[0].get_ydata()[[0, -1]], expected["estimate"])


def test_a_number_with_two_values_is_labelled_and_drawn_as_two_levels():
    fit = jg.lm("mpg ~ am * wt + vs", load("mtcars").astype({"am": float, "vs": float}))
    means = jg.emmeans(fit, "am", by="vs")
    assert [row[:3] for row in means.table.to_csv().splitlines()[1:]] == ["0,0", "0,1", "1,0", "1,1"]
    assert means.pairs().loc[(1.0, "0 - 1"), "estimate"] == means.pairs().loc[(1, "0 - 1"), "estimate"]
    assert list(jg.emmeans(fit, "wt", at={"wt": [2, 2.5]}).table.index) == [2, 2.5]

    (ax,) = fit.plot_fitted().axes
    assert ax.get_xlabel() == "wt" and [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1"]
    (ax,) = fit.plot_fitted("am", by=False, points=False).axes
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1"] and ax.lines[0].get_linestyle() == "None"
    assert_allclose(ax.lines[0].get_data(), [[0, 1], jg.emmeans(fit, "am").table.estimate])
