"""Tables for a paper: what survives pandas, what each format escapes, and fits side by side."""

import io
import pickle
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from datasets import load

import jaxglm as jg
from jaxglm.display.layout import Grid, Section
from jaxglm.display.markup import as_latex, as_markdown
from jaxglm.display.tables import Table

CARS = load("mtcars")


@pytest.fixture(scope="module")
def cars():
    return jg.lm("mpg ~ wt + hp", CARS)


@pytest.fixture(scope="module")
def zeros():
    family = jg.families.zero_inflated("poisson")
    return jg.glm("count ~ mined + cover", load("salamander_counts"), family, submodels={"zi": "~ mined + DOY"})


def rows(table):
    """The lines of a printed table, with cells apart by | in place of spaces."""
    return [re.sub(r"\s{2,}", "|", line.strip()) for line in str(table).splitlines()]


def parsed(page):
    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(page)
    return tags, "".join(texts)


def test_a_submodels_table_has_the_robust_errors(zeros):
    robust = zeros.robust(cov="HC0", cluster="site")
    table = robust.coef_table(component="zi")
    # glmmTMB's vcovHC(cluster = site, full = TRUE), times G / (G - 1)
    np.testing.assert_allclose(table["se"], [0.2784075, 0.3379976, 0.0600400], rtol=1e-3)
    assert "clustered by site" in str(table) and "0.27841" in robust.summary()
    ratios = robust.coef_table(component="zi", exponentiate=True)
    assert ratios.heading.startswith("Odds ratios of zi")
    np.testing.assert_allclose(ratios["upper"], np.exp(table["estimate"] + 1.959964 * table["se"]), rtol=1e-6)
    everything = robust.coef_table(component="all")
    np.testing.assert_allclose(everything[["lower", "upper"]], robust.confint().loc[everything.index])
    with pytest.raises(jg.InputError, match="'zi', 'all'"):
        zeros.coef_table(component="theta")


@pytest.mark.parametrize(
    "derive",
    [
        lambda t: t.round(2),
        lambda t: t.head(2),
        lambda t: t.loc[["wt"], ["estimate", "p_value"]],
        lambda t: t.iloc[1:, :5],
        lambda t: t[t.p_value < 0.01].sort_values("p_value").reset_index(),
        lambda t: t.drop(columns="df").rename(columns={"p_value": "P"}, index={"wt": "Weight"}).round(1),
        lambda t: pickle.loads(pickle.dumps(t.round(3))),
    ],
)
def test_the_heading_notes_and_p_values_survive(cars, derive):
    table = derive(cars.coef_table(cov="HC3"))
    # lmtest::coeftest(lm(mpg ~ wt + hp, mtcars), sandwich::vcovHC)
    for text in (str(table), table._repr_html_(), table.to_html(), table.to_latex(), table.to_markdown()):
        assert "Coefficients: t tests" in text and "robust (HC3)" in text and "2.23e-05" in text


def test_new_numbers_lose_the_heading(cars):
    table = cars.coef_table()
    for derived in (np.exp(table), table * 2, table.T, table.describe(), pd.concat([table, table]), table.abs()):
        assert type(derived) is pd.DataFrame


def test_rounding(cars):
    table = cars.coef_table()
    assert "wt -3.88 0.63 29 -6.13 1.12e-06 -5.17 -2.58 ***" in " ".join(str(table.round(2)).split())
    assert table.round(2).loc["wt", "estimate"] == -3.88 and table.loc["wt", "estimate"] != -3.88
    named = str(table.round({"p_value": 3}))
    assert "<0.001" in named and "2e-16" not in named


def test_exports_go_to_files_and_pandas_keeps_its_options(cars, tmp_path):
    table, buffer = cars.coef_table(), io.StringIO()
    assert table.to_latex(tmp_path / "t.tex", caption="$x$", label="t") is None and table.to_markdown(buffer) is None
    assert (tmp_path / "t.tex").read_text().startswith("\\begin{table}\n\\centering\n\\caption{$x$}\n\\label{t}")
    assert buffer.getvalue() == table.to_markdown() and "Intercept" not in table.to_latex(index=False)
    assert "<td>37.2</td>" in table.to_html(float_format="%.1f") and "1.12e-06" in table.to_html(border=0)


def test_a_long_table_is_cut_on_a_screen_only():
    table = Table.of({"estimate": np.arange(1000.0)}, "Long")
    for brief in (repr(table), table._repr_html_()):
        assert "999.0" in brief and "500.0" not in brief and "60 of 1,000 rows" in brief
    assert all("500.0" in text for text in (table.to_string(), table.to_html(), table.to_latex()))


@pytest.mark.parametrize(
    "name, latex, markdown",
    [
        ("a_b & 5% #1", r"a\_b \& 5\% \#1", "a_b &amp; 5% #1"),
        (r"\input{x}$", r"\textbackslash{}input\{x\}\$", r"\\input{x}\$"),
        ("<b>|~^", r"\textless{}b\textgreater{}\textbar{}\textasciitilde{}\textasciicircum{}", r"&lt;b>\|\~\^"),
        ("[a](b)", "{}[a](b)", "[a]&#40;b)"),
        ("*_a_`", r"{}*\_a\_\textasciigrave{}", r"\*\_a\_\`"),
        ("a--b\nc", r"a-{}-b\textbackslash{}nc", r"a--b\\nc"),
    ],
)
def test_each_format_escapes_its_own_signs(name, latex, markdown):
    sections = [Section(grid=Grid(["", "x"], [[name, "-1.5e-05"]], "<>"))]
    assert f"\n{latex} & $-$1.5e-05 \\\\\n" in as_latex(sections)
    assert as_markdown(sections).splitlines()[2] == f"| {markdown} | -1.5e-05 |"


def test_html_escapes_names():
    name = "<script>$a$"
    fit = jg.lm(f"mpg ~ `{name}`", CARS.rename(columns={"wt": name}))
    for result in (
        fit,
        fit.coef_table(),
        jg.anova(fit),
        jg.regression_table(fit, names=[name], labels={"sigma": name}),
    ):
        tags, text = parsed(result._repr_html_())
        assert "table" in tags and "script" not in tags and name in text


def test_fits_side_by_side(cars):
    table = jg.regression_table(jg.lm("mpg ~ wt", CARS), cars, names=["A", "B"], show=["se", "interval", "p_value"])
    # summary, confint and AIC of lm(mpg ~ wt, mtcars) and lm(mpg ~ wt + hp, mtcars)
    expected = ["A|B", "wt|-5.344***|-3.878***", "(0.559)|(0.633)", "[-6.486, -4.203]|[-5.172, -2.584]"]
    expected += ["hp|-0.0318**", "(0.0090)", "p = 0.001", "R-squared|0.753|0.827", "AIC|166.03|156.65"]
    assert set(expected) <= set(rows(table)) and "Response" not in str(table)
    assert table.table.loc[("B", "hp"), "estimate"] == cars.coef["hp"]
    chosen = rows(
        jg.regression_table(cars, terms=["hp", "wt"], labels={"wt": "Weight"}, show=[], stars=False, digits=2)
    )
    assert chosen[3:5] == ["hp|-0.0318", "Weight|-3.88"]


def test_different_kinds_of_fit_side_by_side(zeros):
    sleep = jg.lmer("Reaction ~ Days + (Days | Subject)", load("sleepstudy"))
    robust = zeros.robust(cov="HC0", cluster="site")
    shown = rows(jg.regression_table(sleep, robust, exponentiate=[False, True], show=["df", "se"]))
    expected = ["Response|Reaction|count", "Days|10.467***", "df = 17", "zi:DOY|1.158*", "(0.069)"]
    expected += ["sd(Days|Subject)|5.922", "cor(Intercept,Days|Subject)|0.066", "Groups: Subject|18"]
    assert {*expected, "REML criterion|1743.63"} <= set(shown)
    assert any(line.startswith("model 2: Standard errors are clustered by site") for line in shown)


def test_no_number_stands_for_an_estimate_that_does_not_exist():
    with pytest.warns(jg.SeparationWarning):
        separated = jg.glm("am ~ I(wt < 2.3) + hp", CARS, "binomial")
    shown = rows(jg.regression_table(separated, jg.lm("mpg ~ wt + I(2 * wt)", CARS), exponentiate=[True, False]))
    assert {"I(wt < 2.3)[T.True]|separated", "I(2 * wt)|aliased"} <= set(shown)


def test_extreme_units_keep_their_digits():
    shown = str(jg.regression_table(jg.lm("mpg ~ I(wt * 1e12) + I(hp / 1e12)", CARS)))
    assert "-3.88e-12" in shown and "-3.18e+10" in shown


@pytest.mark.parametrize(
    "options, message",
    [
        ({"show": "t"}, "show must be"),
        ({"terms": ["weight"]}, "terms names 'weight'"),
        ({"labels": {"weight": "W"}}, "labels names 'weight'"),
        ({"exponentiate": [True, False]}, "list of 1"),
        ({"digits": -1}, "digits"),
        ({"names": ["a", "b"]}, "names must be"),
    ],
)
def test_bad_arguments(cars, options, message):
    with pytest.raises(jg.InputError, match=message):
        jg.regression_table(cars, **options)


def test_visits_with_their_own_sds_show_their_ratios_beside_sigma():
    data = load("sleepstudy").query("Days < 3")
    fit = jg.mmrm("Reaction ~ Days + csh(visit | Subject)", data.assign(visit=pd.Categorical(data.Days)))
    sds = np.sqrt(np.diagonal(fit.residual_cov))
    shown = [float(row.split("|")[-1]) for row in rows(jg.regression_table(fit)) if row.startswith("sd_ratio")]
    np.testing.assert_allclose(shown, sds[1:] / sds[0], atol=5e-4)


def test_a_censored_fit_has_a_row_for_its_censored_rows():
    table = jg.regression_table(jg.glm("Surv(time, status) ~ sex", load("lung"), "weibull"))
    assert ["Censored", "63"] in [line.split() for line in str(table).splitlines()]
