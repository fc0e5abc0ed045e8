import copy
import pickle
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from datasets import load

import jaxglm as jg
from jaxglm.display.layout import width
from jaxglm.display.numbers import column
from jaxglm.runtime import programs


def assert_lines(summary, *expected):
    """Each expected line starts a line of the summary, whatever the spacing."""
    lines = [" ".join(line.split()) for line in str(summary).splitlines()]
    for start in expected:
        assert any(line.startswith(start) for line in lines), f"{start!r} is not in\n{summary}"


@pytest.fixture(scope="module")
def sleep():
    return jg.lmer("Reaction ~ Days + (Days | Subject)", load("sleepstudy"))


@pytest.mark.quick
def test_lm():
    # summary(lm(mpg ~ wt + hp, mtcars))
    assert_lines(
        jg.lm("mpg ~ wt + hp", load("mtcars")).summary(),
        "Call: lm(mpg ~ wt + hp)",
        "-3.9410 -1.6002 -0.1820 1.0499 5.8538",
        "Estimate Std. Error t value Pr(>|t|)",
        "hp -0.031773 0.009030 -3.519 0.00145 **",
        "Residual standard error: 2.593 on 29 degrees of freedom",
        "Multiple R-squared: 0.8268, Adjusted R-squared: 0.8148",
        "F-statistic: 69.21 on 2 and 29 DF, p-value: 9.11e-12",
    )


def test_lmer(sleep):
    # summary(lmerTest::lmer(Reaction ~ Days + (Days | Subject), sleepstudy))
    assert_lines(
        sleep.summary(),
        "REML criterion at convergence: 1743.6",
        "-3.9536 -0.4634 0.0231 0.4634 5.1793",
        "Days 35.07 5.922 0.07",
        "Residual 654.94 25.592",
        "Number of obs: 180, groups: Subject, 18",
        "Days 10.467 1.546 17 6.771 3.26e-06 ***",
        "Days -0.138",
    )
    assert_lines(sleep.summary(ddf="asymptotic"), "Estimate Std. Error z value Pr(>|z|)")
    assert "Correlation" not in sleep.summary(correlation=False)


def test_glmer():
    # summary(glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial))
    fit = jg.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load("cbpp"), "binomial")
    assert_lines(
        fit.summary(), "Family: binomial (logit link)", "194.05 204.18 -92.03 184.05 51", "herd Intercept 0.41"
    )


def test_negative_binomial():
    # summary(MASS::glm.nb(breaks ~ wool + tension, warpbreaks))
    assert_lines(
        jg.glm("breaks ~ wool + tension", load("warpbreaks"), "nbinom2").summary(),
        "wool[T.B] -0.18621 0.10096 -1.844 0.0651 .",
        "theta 9.944 2.56",
        "Null deviance: 75.464 on 53 degrees of freedom",
        "Residual deviance: 53.723 on 50 degrees of freedom",
        "AIC: 408.76",
    )


def test_thresholds():
    # summary(MASS::polr(rating ~ temp + contact, wine, Hess = TRUE))
    summary = jg.glm("rating ~ temp + contact", load("wine"), "ordinal").summary()
    assert_lines(summary, "Thresholds:", "1|2 -1.3444 0.5171", "4|5 5.0064 0.7309")


def test_submodel():
    fit = jg.glm("mpg ~ wt", load("mtcars"), submodels={"sigma": "~ 1"})
    # The maximum-likelihood log(sigma) has the standard error 1 / sqrt(2 n).
    assert_lines(fit.summary(), "Submodel: sigma ~ 1", "Submodel of sigma (log link):", "Intercept 1.0815 0.1250")


def test_aliased_and_dropped():
    data = load("mtcars").assign(twice=lambda d: 2 * d.wt)
    data.loc[:1, "wt"] = np.nan
    assert_lines(
        jg.lm("mpg ~ wt + twice", data, weights=1.0 * (data.index != 5)).summary(),
        "Weighted residuals:",
        "Coefficients (1 not defined because of singularities):",
        "twice NA NA NA NA aliased",
        "(2 observations deleted due to missingness)",
        "(1 observation with no weight left out)",
    )


def test_separation_shows_no_estimate():
    with pytest.warns(jg.SeparationWarning):
        fit = jg.glm("am ~ I(wt < 2.3) + hp", load("mtcars"), "binomial")
    assert_lines(fit.summary(), "I(wt < 2.3)[T.True] Inf NA NA NA separated", "Warnings:", "Separation: I(wt < 2.3)")


@pytest.mark.parametrize(
    "formula, rows, expected",
    [
        ("mpg ~ 0", 32, "No coefficients"),
        ("qsec ~ wt", 2, "no residual degrees of freedom"),
        ("I(2 * wt) ~ wt", 32, "essentially perfect"),
        ("I(0 * wt + 3) ~ wt", 32, "essentially perfect"),
    ],
)
def test_degenerate_fits_say_so(formula, rows, expected):
    assert expected in jg.lm(formula, load("mtcars")[:rows]).summary()


def test_columns_line_up_with_wide_names_and_extreme_units():
    data = load("mtcars").assign(体重=lambda d: d.wt * 1e12, é=lambda d: d.hp * 1e-12)
    lines = str(jg.lm("mpg ~ 体重 + é", data).summary()).splitlines()
    table = lines[lines.index("Coefficients:") + 1 : lines.index("---")]
    assert len({width(line.rstrip(" *")) for line in table}) == 1
    assert width("体重") == 4 and "-3.878e-12" in table[2]


def test_a_column_keeps_digits_and_has_no_negative_zero():
    assert column([1234.5, 0.012341, np.nan]) == ["1234.50000", "0.01234", "NA"]
    assert column([-1e-17], sizes=[2.0]) == ["0.000"]


def test_html_escapes_names():
    name = "<script>$a$&"
    summary = jg.lm(f"mpg ~ `{name}`", load("mtcars").rename(columns={"wt": name})).summary()
    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(summary._repr_html_())
    assert "table" in tags and "script" not in tags
    assert name in "".join(texts) and "-5.3445" in texts


def test_linear_summaries_compile_nothing(sleep):
    fits = [jg.lm("mpg ~ qsec", load("mtcars")), sleep.update()]
    before = set(programs._programs)
    assert all("Estimate" in fit.summary() for fit in fits)
    assert set(programs._programs) == before


def test_summary_imports_nothing_heavy():
    code = (
        "import sys, jaxglm.report.summaries; print({'matplotlib', 'scipy.stats', 'scipy.optimize'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_null_deviance_of_a_long_table():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=100_000), "k": rng.binomial(3, 0.4, 100_000), "w": rng.uniform(1, 2, 100_000)}
    full, null = (jg.glm(f"cbind(k, 3 - k) ~ {right}", data, "binomial", weights="w") for right in ("x", "1"))
    assert full.null_deviance == pytest.approx(null.deviance, rel=1e-10)


def test_the_event_is_named():
    fit = jg.glm("gearbox ~ wt", load("mtcars").assign(gearbox=lambda d: np.where(d.am, "manual", "auto")), "binomial")
    assert_lines(fit.summary(), "Event: gearbox = manual (rather than auto)", "wt -4.024")
    for table in (fit.coef_table(), jg.regression_table(fit)):
        assert "gearbox = manual, rather than auto" in str(table)


def test_a_robust_summary_shows_its_degrees_of_freedom():
    summary = jg.lm("mpg ~ wt", load("mtcars")).robust(cluster="carb").summary()
    assert_lines(summary, "Estimate Std. Error df t value", "Standard errors are clustered by carb")
    assert summary.coefficients["df"].tolist() == [5, 5]


def test_varcorr_prints_as_sds_and_is_a_dict_of_covariances(sleep):
    # VarCorr(lmer(Reaction ~ Days + (Days | Subject), sleepstudy))
    for varcorr in (sleep.varcorr, pickle.loads(pickle.dumps(sleep.varcorr)), copy.deepcopy(sleep.varcorr)):
        assert_lines(
            varcorr, "Groups Name Std.Dev. Corr", "Subject Intercept 24.74", "Days 5.922 0.07", "Residual 25.59"
        )
        assert isinstance(varcorr, dict) and list(varcorr) == ["Subject"]
        assert varcorr["Subject"].loc["Days", "Days"] == pytest.approx(35.072, abs=2e-3)
    assert str(jg.lm("mpg ~ wt", load("mtcars")).varcorr) == "No random effects"
