import numpy as np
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
