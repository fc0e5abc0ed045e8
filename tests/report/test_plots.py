from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from datasets import load
from matplotlib import colors, dates, pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import jaxglm as jg
from jaxglm.display import figures, result_plots


def texts(figure):
    """Everything written on the figure, after it has been drawn."""
    assert figure._repr_png_().startswith(b"\x89PNG")
    return {text.get_text() for text in figure.findobj(Text)}


@pytest.fixture(scope="module")
def cars():
    return jg.lm("mpg ~ wt + hp", load("mtcars"))


@pytest.fixture(scope="module")
def sleep():
    return jg.lmer("Reaction ~ Days + (Days | Subject)", load("sleepstudy"))


@pytest.mark.quick
def test_diagnostics_show_the_residuals_and_leak_no_figure(cars):
    figure = cars.plot()
    assert {"Residuals vs fitted", "Normal Q-Q", "Scale-location", "Residuals vs leverage"} <= texts(figure)
    np.testing.assert_allclose(figure.axes[0].collections[0].get_offsets(), np.c_[cars.fitted, cars.residuals()])
    assert pyplot.get_fignums() == []


def test_show_hands_the_figure_to_pyplot(cars, monkeypatch):
    shown, figure = [], cars.plot_coef()
    pyplot.switch_backend("agg")
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    figure.show()
    pyplot.close(figure)
    assert shown == [figure]


def test_a_curve_holds_the_other_predictors(cars):
    for at, hp in ((None, load("mtcars").hp.mean()), ({"hp": 100}, 100)):
        wt, mpg = cars.plot_fitted("wt", at=at).axes[0].lines[0].get_data()
        np.testing.assert_allclose(mpg, cars.coef @ np.array([np.ones(len(wt)), wt, np.full(len(wt), hp)]))


def test_each_group_gets_its_own_line(sleep):
    _, *lines = sleep.plot_fitted().axes[0].lines
    intercepts = [line.get_ydata()[0] for line in lines]
    np.testing.assert_allclose(intercepts, np.sort(sleep.group_coef()["Subject"]["Intercept"]))


def test_ordinal_probabilities_sum_to_one():
    fit = jg.glm("rating ~ temp + contact", load("wine"), "ordinal")
    np.testing.assert_allclose(sum(line.get_ydata() for line in fit.plot_fitted().axes[0].lines), 1)


def test_caterpillar(sleep):
    ax = sleep.plot_ranef().axes[0]
    modes = sleep.ranef()["Subject"]["Intercept"].sort_values()
    assert [label.get_text() for label in ax.get_yticklabels()] == list(modes.index)
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends[:, 1] - modes, 1.959964 * sleep.ranef_sd()["Subject"]["Intercept"][modes.index])


def test_coefficient_intervals(cars):
    # confint(lm(mpg ~ wt + hp, mtcars))
    ends = np.array(cars.plot_coef().axes[0].collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends, [[-5.17191604, -2.58374544], [-0.05024078, -0.01330512]], rtol=1e-6)


def test_a_separated_coefficient_gets_no_point():
    with pytest.warns(jg.SeparationWarning):
        fit = jg.glm("am ~ I(wt < 2.3) + hp", load("mtcars"), "binomial")
    figure = fit.plot_coef(exponentiate=True)
    assert "separated: no estimate" in texts(figure) and np.isnan(figure.axes[0].lines[0].get_xdata()[0])


def test_names_show_as_typed():
    data = load("mtcars").rename(columns={"wt": "$x^$"}).assign(f=lambda d: np.where(d.am, "_a", "<b"))
    assert {r"\$x^\$", "_a", "<b"} <= texts(jg.lm("mpg ~ `$x^$` + f", data).plot_fitted())


def test_a_large_cloud_is_thinned_but_keeps_its_extremes():
    x, y = np.random.default_rng(0).normal(size=(2, 300_000))
    _, ax = figures.one_panel(None)
    figures.cloud(ax, x, y)
    points = ax.collections[0].get_offsets()
    assert len(points) < 12_000
    assert [*points.min(0), *points.max(0)] == [x.min(), y.min(), x.max(), y.max()]
    ranks = figures.spread_ranks(50_000, 300)
    assert len(ranks) <= 300 and {0, 1, 49_998, 49_999} <= set(ranks)


@pytest.mark.parametrize(
    "method, options, message",
    [
        ("plot_fitted", {"x": "weight"}, "no predictor 'weight'"),
        ("plot_fitted", {"by": "wt"}, "no other predictor"),
        ("plot_fitted", {"at": {"cyl": 4}}, "'cyl'"),
        ("plot_fitted", {"at": {"hp": [100, 200]}}, "add by='hp'"),
        ("plot_fitted", {"type": "probs"}, "type must be"),
        ("plot_fitted", {"component": "zi"}, "component must be"),
        ("plot_fitted", {"p": 0.9}, "belongs to type='quantile'"),
        ("plot_fitted", {"type": "quantile", "p": [0.1, 0.9]}, "one probability"),
        ("plot_fitted", {"x": 0}, "no predictor 0"),
        ("plot_coef", {"ax": [None, None]}, "single matplotlib Axes"),
        ("plot_residuals", {"x": "wtt"}, "Did you mean wt"),
        ("plot_residuals", {"by": "car"}, "no column"),
        ("plot_coef", {"level": 95}, "level"),
        ("plot_ranef", {}, "no random effects"),
    ],
)
def test_bad_arguments(cars, method, options, message):
    with pytest.raises(jg.InputError, match=message):
        getattr(cars, method)(**options)


def test_profile():
    table = pd.DataFrame({"parameter": ["a", "a", "b", "b"], "value": [2, 1, 3, 4], "zeta": [1, -1, -2, 2]})
    first, second = result_plots.plot_profile(SimpleNamespace(table=table)).axes
    assert first.lines[0].get_xydata().tolist() == [[1, -1], [2, 1]] and second.get_xlabel() == "b"


def test_null_distribution_with_a_far_statistic():
    samples = np.append(np.random.default_rng(0).chisquare(2, 99), np.nan)
    result = SimpleNamespace(statistic=500.0, df=2, samples=samples, p_value=0.01, mc_se=0.01, n_failed=1)
    figure = result_plots.plot_null(result)
    assert {"99 simulated", "Observed, 500 (off the scale)"} <= texts(figure)
    x, tail = figure.axes[1].lines[1].get_data()
    np.testing.assert_allclose(tail, stats.chi2.sf(x, 2))


def test_distributions_cope_with_constant_missing_and_wild_draws():
    samples = pd.DataFrame({"wild": [*np.linspace(0, 1, 199), 1e9], "constant": 0.0, "missing": np.nan})
    table = pd.DataFrame({"median": samples.median(), "hpd_lower": 0.0, "hpd_upper": 0.9})
    result = SimpleNamespace(samples=samples, estimate=samples.median(), table=table)
    for plot in (result_plots.plot_bootstrap, result_plots.plot_posterior):
        figure = plot(result)
        assert "no finite draws" in texts(figure) and figure.axes[0].get_xlim()[1] < 2


def test_power_curve():
    table = pd.DataFrame({"power": [0.9, 0.5], "lower": [0.8, 0.4], "upper": [1, 0.6]}, pd.Index([40, 10], name="n"))
    (ax,) = result_plots.plot_power(SimpleNamespace(term="x", table=table)).axes
    assert ax.lines[0].get_xydata().tolist() == [[10, 0.5], [40, 0.9]] and ax.get_xlabel() == "n"


def test_residual_check():
    values, table = pd.Series([0.9, np.nan, 0.2]), pd.DataFrame({"p_value": [0.5]}, ["uniformity"])
    figure = result_plots.plot_residual_check(SimpleNamespace(residuals=values, fitted=-values, table=table))
    assert figure.axes[0].collections[0].get_offsets().tolist() == [[0.25, 0.2], [0.75, 0.9]]
    assert "uniformity: p = 0.5" in texts(figure)


def test_the_quantile_plot_of_many_rows_keeps_its_line_and_its_outlier():
    y = np.random.default_rng(0).poisson(20, 50_000)
    y[123] = 55
    normal = jg.glm("y ~ 1", {"y": y}, "poisson").plot().axes[1]
    expected, found = normal.collections[0].get_offsets().T
    assert np.abs(found - expected)[np.abs(expected) < 3.5].max() < 0.15
    assert found[-1] > 6 and normal.texts[0].get_text() == "123"


def bars(ax):
    """The estimate and both limits of each marked mean, curve by curve."""
    ends = [np.array(c.get_segments())[..., 1] for c in ax.collections if hasattr(c, "get_segments")]
    return np.c_[np.concatenate([line.get_ydata() for line in ax.lines]), np.concatenate(ends)]


def caption(figure):
    return " ".join(figure.axes[0].texts[-1].get_text().split())


@pytest.fixture(scope="module")
def looms():
    return jg.lm("log(breaks) ~ wool + tension", load("warpbreaks"))


@pytest.fixture(scope="module")
def zeros():
    family = jg.families.zero_inflated("poisson")
    fit = jg.glm("count ~ mined + cover", load("salamander_counts"), family, submodels={"zi": "~ mined + DOY"})
    return fit.robust(cluster="site")


def test_other_factors_are_averaged_over_and_the_caption_says_so(looms):
    figure = looms.plot_fitted("tension", by=False)
    # The design is balanced, so a marginal mean is the mean of its 18 rows.
    means = np.log(load("warpbreaks").breaks).groupby(load("warpbreaks").tension, observed=True).mean().to_numpy()
    margin = stats.t.ppf(0.975, 50) * looms.sigma / np.sqrt(18)
    np.testing.assert_allclose(bars(figure.axes[0]), means[:, None] + [0, -margin, margin])
    assert caption(figure) == "Averaged over wool, weighted equally. Bars are 95% confidence intervals."
    (ax,) = looms.plot_fitted("tension", by=False, type="response").axes
    np.testing.assert_allclose(bars(ax), np.exp(means[:, None] + [0, -margin, margin]))
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], load("warpbreaks").breaks)
    assert ax.get_ylabel() == "breaks"


def test_a_band_has_the_degrees_of_freedom_of_emmeans(sleep):
    band = sleep.plot_fitted(by=False, points=False).axes[0].collections[0].get_paths()[0].vertices
    at_start = band[band[:, 0] == 0, 1]
    # lmerTest gives the intercept a standard error of 6.8246 on 17 degrees of freedom.
    np.testing.assert_allclose([at_start.min(), at_start.max()], 251.4051 + 14.3987 * np.array([-1, 1]), atol=2e-3)


@pytest.mark.parametrize(
    "options, asked",
    [
        ({}, {"component": "response"}),
        ({"type": "link"}, {}),
        ({"component": "zi"}, {"component": "zi", "type": "response"}),
    ],
)
def test_a_robust_mixture_is_drawn_as_emmeans_gives_it(zeros, options, asked):
    figure, table = zeros.plot_fitted("mined", **options), jg.emmeans(zeros, "mined", **asked).table
    np.testing.assert_allclose(bars(figure.axes[0]), table[["estimate", "lower", "upper"]])
    assert "clustered by site" in caption(figure) and ("cover = " in caption(figure)) == ("zi" not in options.values())
    assert len(figure.axes[0].collections) == 1 + (not options)  # the data are on the scale of the whole mean only


def test_a_submodels_coefficients_have_the_robust_errors(zeros):
    figure = zeros.plot_coef(component="zi")
    ends = np.array(figure.axes[0].collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(np.ptp(ends, axis=1), 2 * 1.959964 * zeros.submodel_se["zi"][1:], rtol=1e-6)
    assert "clustered by site" in caption(figure)
    assert {"cover", "zi:DOY"} <= texts(zeros.plot_coef(component="all"))


def test_points_lines_and_caption_are_optional(looms):
    (ax,) = looms.plot_fitted("tension", points=False, join=True, notes=False).axes
    assert [line.get_linestyle() for line in ax.lines] == ["-", "-"] and len(ax.collections) == 2 and not ax.texts
    assert looms.plot_fitted("tension").axes[0].lines[0].get_linestyle() == "None"


def test_the_legend_and_caption_are_clear_of_the_axes_and_within_the_figure(looms):
    for ax in (None, Figure().subplots()):
        figure = looms.plot_fitted("tension", ax=ax)
        figure.draw_without_rendering()
        (ax,) = figure.axes
        for box in (ax.get_legend().get_window_extent(), ax.texts[-1].get_window_extent()):
            assert not box.overlaps(ax.bbox.padded(-1)) and figure.bbox.contains(box.x1, box.y0)


def test_sizes_colours_and_dates():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=501, tz="Asia/Tokyo"), "y": rng.normal(size=501)})
    data["dose"] = pd.Categorical(
        rng.choice(["low", "mid", "high"], 501, p=[0.9, 0.07, 0.03]), ["low", "mid", "high"], True
    )
    fit = jg.lm("y ~ day + dose", data)
    (ax,) = fit.plot_fitted("day").axes
    assert len({points.get_sizes()[0] for points in ax.collections[:3]}) == 1
    assert (np.diff([sum(colors.to_rgb(line.get_color())) for line in ax.lines]) > 0).all()
    for own in (ax, fit.plot_residuals("day").axes[0]):
        assert isinstance(own.xaxis.get_major_formatter(), dates.ConciseDateFormatter)
    assert dates.num2date(ax.lines[0].get_xdata()[-1]).year == 2021
    assert caption(fit.plot_fitted("dose")).startswith("At day = 2020-09-07.")
    assert len(set(figures.colours(20))) == 20


def test_at_chooses_the_curves(cars):
    (ax,) = cars.plot_fitted("wt", by="hp", at={"hp": [200, 100]}).axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["100", "200"]
    wt, mpg = ax.lines[1].get_data()
    np.testing.assert_allclose(mpg, cars.coef["Intercept"] + cars.coef["wt"] * wt + cars.coef["hp"] * 200)


def test_a_variable_that_is_only_in_a_random_term(sleep):
    fit = sleep.update("~ . - Days")
    overall, *groups = fit.plot_fitted("Days").axes[0].lines
    np.testing.assert_allclose(overall.get_ydata(), fit.coef["Intercept"])
    assert len(groups) == 18


def test_residuals_against_a_column_and_by_group(cars, sleep):
    (ax,) = cars.plot_residuals("qsec").axes
    np.testing.assert_allclose(ax.collections[0].get_offsets(), np.c_[load("mtcars").qsec, cars.residuals()])
    by_subject = sleep.residuals().groupby(load("sleepstudy").Subject, observed=True)
    (ax,) = sleep.plot_residuals("Subject").axes
    medians = [line.get_ydata()[0] for line in ax.lines if line.get_color() == figures.ACCENT]
    np.testing.assert_allclose(medians, by_subject.median())
    axes = sleep.plot_residuals("Days", by="Subject").axes
    assert len(axes) == 18 and axes[0].get_title() == "Subject = 308"
    np.testing.assert_allclose(axes[0].collections[0].get_offsets()[:, 1], sleep.residuals()[:10])


def test_a_quantile_curve_is_that_of_the_fitted_distribution(cars):
    (ax,) = cars.plot_fitted("wt", at={"hp": 200}, type="quantile", p=0.9).axes
    wt, mpg = ax.lines[0].get_data()
    mean = cars.coef["Intercept"] + cars.coef["wt"] * wt + cars.coef["hp"] * 200
    np.testing.assert_allclose(mpg, stats.norm.ppf(0.9, mean, cars.sigma))
    assert ax.get_ylabel() == "mpg (0.9 quantile)"
