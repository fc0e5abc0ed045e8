import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg

SLEEP = load("sleepstudy")[np.arange(180) % 7 != 0]
MTCARS = load("mtcars")


@pytest.mark.quick
def test_satterthwaite_and_kenward_roger_with_uncorrelated_slopes():
    # lmerTest: coef(summary(lmer(Reaction ~ Days + (Days || Subject), ss), ddf = ...))
    fit = jg.lmer("Reaction ~ Days + (Days || Subject)", SLEEP)
    assert_allclose(fit.coef_table()["df"], [17.77384, 17.55564], rtol=1e-4)
    adjusted = fit.coef_table(ddf="Kenward-Roger")
    assert_allclose(adjusted[["se", "df"]].T, [[6.756059, 1.729186], [17.65415, 17.67205]], rtol=1e-5)


def test_ml_has_satterthwaite_but_no_kenward_roger():
    # coef(summary(lmer(Reaction ~ Days + (Days | Subject), ss, REML = FALSE)))
    fit = jg.lmer("Reaction ~ Days + (Days | Subject)", SLEEP, reml=False)
    assert_allclose(fit.coef_table()["df"], [18.1199, 17.79312], rtol=1e-4)
    with pytest.raises(jg.InputError, match="reml=True"):
        fit.coef_table(ddf="kenward-roger")


def test_a_variance_of_zero():
    # coef(summary(lmer(Yield ~ 1 + (1 | Batch), Dyestuff2), ddf = ...))
    with pytest.warns(jg.SingularFitWarning):
        fit = jg.lmer("Yield ~ 1 + (1 | Batch)", load("dyestuff2"))
    assert_allclose(fit.coef_table()["df"], 29, rtol=1e-6)
    assert_allclose(fit.coef_table(ddf="kenward-roger")[["se", "df"]], [[0.678388, 5]], rtol=1e-6)


def test_weighted_kenward_roger_follows_the_dense_formulas():
    data = SLEEP.assign(w=1 + np.arange(len(SLEEP)) % 3)
    fit = jg.lmer("Reaction ~ Days + (Days || Subject)", data, weights="w")
    x, same = np.c_[np.ones(len(data)), data.Days], data.Subject.to_numpy()[:, None] == data.Subject.to_numpy()
    parts = np.array([same, same * np.outer(data.Days, data.Days), np.diag(1 / data.w)])
    u = np.linalg.inv(np.tensordot([*np.diagonal(fit.varcorr["Subject"]), fit.sigma**2], parts, 1))
    phi = np.linalg.inv(x.T @ u @ x)
    projected = (u - u @ x @ phi @ x.T @ u) @ parts
    w = np.linalg.inv(np.einsum("iab,jba->ij", projected, projected) / 2)
    moved = parts @ u @ x
    p = x.T @ u @ moved
    bias = sum(w[i, j] * (moved[i].T @ u @ moved[j] - p[i] @ phi @ p[j]) for i, j in np.ndindex(3, 3))
    slopes = np.diagonal(phi @ p @ phi, axis1=1, axis2=2)
    table = fit.coef_table(ddf="kenward-roger")
    assert_allclose(table.se**2, np.diagonal(phi + 2 * phi @ bias @ phi), rtol=1e-6)
    assert_allclose(table["df"], 2 * np.diagonal(phi) ** 2 / (slopes * (w @ slopes)).sum(0), rtol=1e-6)


def test_sandwich_with_weights_and_a_dispersion():
    # sandwich: vcovHC(g, "HC3"), vcovCL(g, ~carb, type = "HC1"), vcovHC(l, "HC2")
    gamma = jg.glm("mpg ~ wt + factor(cyl)", MTCARS, family="gamma", link="log", weights="gear")
    assert_allclose(gamma.coef_table(cov="HC3").se, [0.1041882, 0.043231, 0.05512322, 0.07633464], rtol=1e-5)
    clustered = gamma.coef_table(cluster="carb")
    assert_allclose(clustered.se, [0.04755569, 0.01870757, 0.02477597, 0.0677558], rtol=1e-5)
    assert (clustered["df"] == 5).all()
    assert_allclose(gamma.coef_table(cluster=MTCARS.carb.to_numpy()).se, clustered.se)
    linear = jg.lm("mpg ~ wt * factor(cyl)", MTCARS, weights="gear")
    expected = [2.948005, 1.274159, 4.135514, 4.238028, 1.589886, 1.504211]
    assert_allclose(linear.coef_table(cov="HC2").se, expected, rtol=1e-6)


def test_sandwich_with_trials_and_odds_ratios():
    # vcovHC(glm(cbind(incidence, size - incidence) ~ period, binomial("probit"), cbpp), "HC3")
    fit = jg.glm("cbind(incidence, size - incidence) ~ period", load("cbpp"), family="binomial", link="probit")
    plain, ratios = fit.coef_table(cov="HC3"), fit.coef_table(cov="HC3", exponentiate=True, level=0.9)
    assert_allclose(plain.se, [0.173197, 0.2354514, 0.2822472, 0.240666], rtol=1e-5)
    assert_allclose(np.log(ratios.upper), plain.estimate + 1.644853627 * plain.se)
    assert_allclose(ratios.p_value, plain.p_value)


def test_a_users_gaussian_family_has_the_sandwich_of_lm():
    normal = jg.Family(lambda y, mu, s: -jnp.log(s) - ((y - mu) / s) ** 2 / 2, params={"s": "log"})
    own, linear = jg.glm("mpg ~ wt", MTCARS, family=normal), jg.lm("mpg ~ wt", MTCARS)
    assert_allclose(own.coef_table(cov="HC3").se, linear.coef_table(cov="HC3").se, rtol=1e-5)


def test_clustered_lmer_is_clustered_lm_when_the_design_is_balanced():
    data = load("sleepstudy")
    mixed, linear = jg.lmer("Reaction ~ Days + (Days | Subject)", data), jg.lm("Reaction ~ Days", data)
    assert_allclose(mixed.coef_table(cluster="Subject"), linear.coef_table(cluster="Subject"), rtol=1e-4)
    with pytest.raises(jg.InputError, match="cluster='Subject'"):
        mixed.coef_table(cov="HC1")
    with pytest.raises(jg.InputError, match="span several clusters"):
        mixed.coef_table(cluster="Days")


def test_clustered_lmer_needs_no_determined_sigma():
    row = np.arange(180)
    data = {"y": np.random.default_rng(0).normal(size=180), "t": row % 3, "g": row // 3}
    with pytest.warns(jg.SingularFitWarning):
        fit = jg.lmer("y ~ diag(0 + factor(t) | g)", data)
    assert np.isnan(fit.sigma)
    # The estimate is a mean over the groups of their precision-weighted means.
    y = data["y"].reshape(60, 3)
    means = np.average(y, axis=1, weights=1 / (((y - fit.coef.iloc[0]) ** 2).mean(0) + fit.se.iloc[0] ** 2))
    assert_allclose(fit.coef_table(cov="HC0", cluster="g").se, means.std(ddof=1) / np.sqrt(60), rtol=1e-4)


def test_clustered_glmer_has_the_scores_of_each_herds_laplace_likelihood():
    data = load("cbpp")
    fit = jg.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", data, family="binomial")
    x = np.c_[np.ones(56), pd.get_dummies(data.period).iloc[:, 1:]].astype(float)
    z, y, n = pd.get_dummies(data.herd).to_numpy(float), data.incidence.to_numpy(), data["size"].to_numpy()

    def by_herd(parameters):
        b, variance = np.zeros(15), parameters[-1] ** 2
        for _ in range(30):
            p = 1 / (1 + np.exp(-x @ parameters[:-1] - z @ b))
            curvature = (n * p * (1 - p)) @ z
            b += ((y - n * p) @ z - b / variance) / (curvature + 1 / variance)
        return (y * np.log(p) + (n - y) * np.log1p(-p)) @ z - b**2 / variance / 2 - np.log1p(curvature * variance) / 2

    def slopes(function, at):
        return np.array([(function(at + step) - function(at - step)) / 2e-4 for step in 1e-4 * np.eye(5)])

    estimate = np.append(fit.coef, fit.varcorr["herd"].iloc[0, 0] ** 0.5)
    hessian = slopes(lambda at: slopes(by_herd, at).sum(1), estimate)
    influences = np.linalg.solve(hessian, slopes(by_herd, estimate))[:4]
    assert_allclose(fit.coef_table(cov="HC0", cluster="herd").se ** 2, (influences**2).sum(1) * 15 / 14, rtol=1e-4)


def test_only_estimable_contrasts_get_a_test():
    fit, plain = jg.lm("mpg ~ wt + I(2 * wt) + hp", MTCARS), jg.lm("mpg ~ wt + hp", MTCARS)
    assert fit.estimates.predictors[""].estimable(np.array([[0, 1, 2, 0], [0, 1, 0, 0], [0, 0, 0, 1]])).tolist() == [
        True,
        False,
        True,
    ]
    assert_allclose(fit.likelihood.aliases(), [[1, 0, 0, 0], [0, 1, 2, 0], [0, 0, 0, 1]])
    assert_allclose(fit.coef_table().iloc[[0, 1, 3]], plain.coef_table())
    assert fit.coef_table().iloc[2].isna().all()


@pytest.mark.parametrize(
    "options",
    [{"ddf": "kenward"}, {"cov": "HC9"}, {"cluster": "absent"}, {"cluster": [1, 2]}, {"level": 95}],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(jg.InputError):
        jg.lm("mpg ~ wt", MTCARS).coef_table(**options)


def test_a_table_prints_its_heading_and_is_otherwise_a_dataframe():
    table = jg.lm("mpg ~ `<b>`", MTCARS.rename(columns={"wt": "<b>"})).coef_table(cov="HC1")
    assert repr(table).startswith("Coefficients: t tests")
    assert "robust (HC1)" in str(table)
    assert "`&lt;b&gt;`" in table._repr_html_()
    assert type(table * 2).__name__ == "DataFrame"


def test_a_printed_column_has_its_points_in_line():
    lines = repr(jg.lm("mpg ~ wt + hp", load("mtcars")).coef_table()).splitlines()[3:]
    assert [line.split()[1] for line in lines] == ["37.22727", "-3.87783", "-0.03177"]


def test_sandwiches_of_a_long_table_with_a_wide_factor():
    random, n = np.random.default_rng(0), 9000
    data = {"x": random.normal(size=n), "f": random.integers(0, 20, n), "g": random.integers(0, 40, n)}
    fit = jg.lm("y ~ x + factor(f)", data | {"y": data["x"] * random.normal(size=n)})
    x = fit.model_matrix().to_numpy()
    influences = np.linalg.pinv(x).T * fit.residuals().to_numpy()[:, None]
    left = 1 - (np.linalg.qr(x).Q ** 2).sum(1, keepdims=True)
    assert_allclose(fit.coef_table(cov="HC3").se, np.linalg.norm(influences / left, axis=0))
    by_cluster = (data["g"] == np.arange(40)[:, None]) @ influences
    assert_allclose(fit.coef_table(cov="HC0", cluster="g").se, np.linalg.norm(by_cluster, axis=0) * np.sqrt(40 / 39))


def test_rows_are_clusters_of_one_with_a_submodel_and_a_shared_parameter():
    fit = jg.glm("mpg ~ wt", MTCARS, "student", submodels={"sigma": "~ am"})
    alone = fit.coef_table(cov="HC0", cluster=np.arange(32)).se
    assert_allclose(fit.coef_table(cov="HC0").se, alone * np.sqrt(31 / 32), rtol=1e-6)


def test_a_cumulative_cloglog_model_does_not_call_its_coefficients_hazard_ratios():
    """P(Y <= k) = 1 - exp(-exp(threshold - eta)), so the hazard ratio is exp(-coefficient)."""
    fit = jg.glm("rating ~ temp", load("wine"), jg.families.ordinal("cloglog"))
    assert fit.coef_table(exponentiate=True).heading.startswith("Reciprocals of hazard ratios")


@pytest.mark.parametrize(
    ("family", "submodels", "title"),
    [
        ("lognormal", None, "Ratios of means:"),
        ("lognormal", {"sigma": "~ sex"}, "Ratios of mu:"),
        (jg.families.truncated("lognormal", lower=1), None, "Ratios of means before truncation:"),
    ],
)
def test_exponentiated_coefficients_are_called_ratios_of_means_only_if_they_are(family, submodels, title):
    fit = jg.glm("time ~ sex", load("lung"), family, submodels=submodels)
    assert fit.coef_table(exponentiate=True).heading.startswith(title)
