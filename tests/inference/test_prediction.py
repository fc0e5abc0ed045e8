import jax
import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import jaxglm as jg
from jaxglm.inference.effects import predictive

CARS = pd.DataFrame({"hp": [70, 150], "cyl": [4, 8], "wt": [2, 3.4], "gear": [3, 5]}, index=["a", "a"])
Z = stats.norm.ppf(0.975)


@pytest.fixture(scope="module")
def weighted():
    return jg.lm("mpg ~ poly(hp, 2) + factor(cyl) * wt", load("mtcars"), weights="gear")


@pytest.fixture(scope="module")
def sleep():
    return jg.lmer("Reaction ~ Days + (Days | Subject)", load("sleepstudy"))


@pytest.fixture(scope="module")
def herds():
    return jg.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load("cbpp"), "binomial")


@pytest.fixture(scope="module")
def inflated():
    family = jg.families.zero_inflated("nbinom2")
    return jg.glm("count ~ mined + cover", load("salamander_counts"), family, submodels={"zi": "~ mined"})


@pytest.mark.quick
def test_weighted_prediction_interval_is_r(weighted):
    # predict(m, new, interval = "prediction", weights = c(3, 5))
    found = weighted.predict(CARS, interval="prediction")
    assert list(found.index) == ["a", "a"]
    expected = [[29.031299, 23.7988, 34.263799], [17.734209, 13.287868, 22.18055]]
    assert_allclose(found[["estimate", "lower", "upper"]], expected, rtol=1e-6)
    with pytest.warns(UserWarning, match="weight of 1"):
        assumed = weighted.predict(CARS.drop(columns="gear"), interval="prediction")
    assert_allclose(assumed, weighted.predict(CARS, interval="prediction", weights=1))


def test_rows_without_a_variable_get_nan(weighted):
    found = weighted.predict(CARS.assign(hp=[np.nan, 150]), interval="confidence")
    assert found.iloc[0].isna().all() and found.iloc[1].notna().all()
    assert weighted.predict(CARS.assign(hp=np.nan)).isna().all()
    assert weighted.predict(CARS.iloc[:0], interval="prediction").shape == (0, 4)


def test_falling_link_orders_the_ends_and_stops_at_its_pole():
    fit = jg.glm("mpg ~ wt + hp", load("mtcars"), "gamma", weights="gear")
    # predict(glm(mpg ~ wt + hp, Gamma, weights = gear), new, se.fit = TRUE)
    eta, se = np.array([0.034781457, 0.055443493]), np.array([0.0010986582, 0.0011304613])
    t = stats.t.ppf(0.975, 29)
    expected = np.transpose([1 / eta, se / eta**2, 1 / (eta + t * se), 1 / (eta - t * se)])
    assert_allclose(fit.predict(CARS, interval="confidence"), expected, rtol=1e-6)
    near_pole = fit.predict({"wt": -0.9, "hp": 0}, interval="confidence").iloc[0]
    assert 0 < near_pole.lower < near_pole.estimate < near_pole.upper == np.inf

    shape = CARS.gear.iloc[0] / fit.dispersion

    def cdf(y):
        return stats.norm.expect(
            lambda u: stats.gamma.cdf(y, shape, scale=1 / (eta[0] + se[0] * u) / shape), lb=-8, ub=8
        )

    ends = fit.predict(CARS, interval="prediction", level=0.9).iloc[0]
    assert_allclose([cdf(ends.lower), cdf(ends.upper)], [0.05, 0.95], rtol=1e-5)


def test_interval_survives_a_badly_scaled_column():
    data = load("mtcars")
    plain = jg.lm("mpg ~ hp + wt", data).predict(interval="confidence")
    assert_allclose(jg.lm("mpg ~ I(hp + 1e9) + I(wt / 1e9)", data).predict(interval="confidence"), plain, rtol=1e-6)


def test_wide_factor_over_several_runs_of_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"f": rng.integers(0, 40, 8000).astype(str), "x": rng.normal(size=8000)})
    data = data.assign(y=data.x + rng.normal(size=8000), x=data.x.mask(data.index == 5))
    fit = jg.lm("y ~ x + factor(f)", data)
    matrix = fit.design.fixed.dense()
    se = fit.predict(interval="confidence").se
    assert_allclose(se.drop(5) ** 2, np.einsum("ij,ij->i", matrix @ fit.vcov.to_numpy(), matrix))


def test_rows_that_are_not_estimable_get_nan_and_a_warning():
    data = load("warpbreaks")
    fit = jg.lm("breaks ~ wool * tension", data.iloc[9:])
    with pytest.warns(UserWarning, match="9 of the rows.*not estimable"):
        found = fit.predict(data)
    assert found[:9].isna().all()
    assert_allclose(found[9:], fit.fitted)


def test_separated_rows_are_at_their_limit_with_no_standard_error():
    data = pd.DataFrame({"f": list("aaaabbbbcccc"), "y": [0, 0, 0, 0, 1, 0, 0, 1, 1, 1, 0, 1]})
    with pytest.warns(jg.SeparationWarning):
        fit = jg.glm("y ~ f", data, "binomial")
    new = {"f": list("abc")}
    link = fit.predict(new, "link", interval="confidence")
    assert_allclose(link.estimate, [-np.inf, 0, np.log(3)], atol=1e-6)
    assert_allclose(link.se, [np.nan, 1, np.sqrt(4 / 3)], rtol=1e-3)
    assert_allclose(fit.predict(new), [0, 0.5, 0.75], atol=1e-6)


@pytest.mark.quick
def test_mixed_model_includes_the_uncertainty_of_the_modes(sleep):
    # predict(lmer(...), se.fit = TRUE)
    assert_allclose(sleep.predict(interval="confidence").se[:3], [12.254811, 10.543385, 9.1138315], rtol=1e-4)
    new = pd.DataFrame({"Days": [0, 3], "Subject": ["308", "new"]})
    found = sleep.predict(new, new_levels=True, interval="confidence")
    fixed = sleep.predict(new[["Days"]], random=False, interval="confidence")
    between = [1, 3] @ sleep.varcorr["Subject"].to_numpy() @ [1, 3]
    assert_allclose(found.se, [12.254811, np.sqrt(fixed.se[1] ** 2 + between)], rtol=1e-4)
    # The design is balanced, so a mean has 17 degrees of freedom. Sigma counts with the residual ones.
    assert_allclose(fixed.upper - fixed.estimate, stats.t.ppf(0.975, 17) * fixed.se, rtol=1e-4)
    total = found.se[1] ** 2 + sleep.sigma**2
    df = (total / (found.se[1] ** 2 / np.sqrt(17) + sleep.sigma**2 / np.sqrt(sleep.df_resid))) ** 2
    margin = stats.t.ppf(0.975, df) * np.sqrt(total)
    for options in ({"new_levels": True}, {"random": False}, {"random": "marginal"}):
        assert_allclose(sleep.predict(new, interval="prediction", **options).upper[1], fixed.estimate[1] + margin, 1e-6)


@pytest.mark.parametrize(
    ("name", "formula", "new"),
    [
        (
            "penicillin_plates",
            "diameter ~ (1|plate) + (1|sample)",
            {"plate": ["b", "b", "?"], "sample": ["C", "?", "A"]},
        ),
        ("pastes", "strength ~ (1|batch) + (1|sample)", {"batch": ["C", "C", "?"], "sample": ["C:b", "?", "?"]}),
    ],
)
def test_several_factors_match_the_mixed_model_equations(name, formula, new):
    data = load(name)
    fit = jg.lmer(formula, data)
    both = pd.concat([data[list(new)].astype(str), pd.DataFrame(new)])
    blocks = [pd.get_dummies(both[g]).to_numpy(float) for g in new]
    matrix = np.hstack([np.ones((len(both), 1)), *blocks])
    prior = np.concatenate([[0], *(np.full(z.shape[1], 1 / fit.varcorr[g].iloc[0, 0]) for g, z in zip(new, blocks))])
    covariance = np.linalg.inv(matrix[:-3].T @ matrix[:-3] / fit.sigma**2 + np.diag(prior))
    found = fit.predict(new, new_levels=True, interval="confidence")
    assert_allclose(found.se**2, np.diag(matrix[-3:] @ covariance @ matrix[-3:].T), rtol=1e-6)


def test_marginal_prediction_integrates_over_the_effects(herds):
    def mean(intercept, sd):
        return integrate.quad(lambda u: special.expit(intercept + sd * u) * stats.norm.pdf(u), -10, 10)[0]

    found = herds.predict({"period": ["1"]}, random="marginal", interval="confidence").iloc[0]
    point = np.array([herds.coef.iloc[0], np.sqrt(herds.varcorr["herd"].iloc[0, 0])])
    assert_allclose(found.estimate, mean(*point), rtol=1e-8)
    slope = np.array([(mean(*point + step) - mean(*point - step)) / 2e-5 for step in 1e-5 * np.eye(2)])
    theta = herds.likelihood.solution.x[-1]
    root = np.array([herds.cov_root[0], herds.cov_root[-1] * point[1] / theta])
    assert_allclose(found.se, np.linalg.norm(slope @ root), rtol=1e-5)


def test_binomial_prediction_interval_is_a_proportion_of_the_trials(herds):
    data = load("cbpp").head(2)
    link = herds.predict(data, "link", interval="confidence")
    assert_allclose(link.se, [0.37072826, 0.41764905], rtol=0.02)  # lme4's se.fit, which it calls approximate
    eta = link.estimate[0] + link.se[0] * stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    cdf = stats.binom.cdf(np.arange(15)[:, None], 14, special.expit(eta)).mean(1)
    found = herds.predict(data, interval="prediction")
    assert_allclose(found.iloc[0, 2:] * 14, np.searchsorted(cdf, [0.025, 0.975]))
    bare = data[["period", "herd"]]
    assert_allclose(herds.predict(bare, interval="prediction", trials=[14, 12]), found)
    with pytest.raises(jg.InputError, match="trials="):
        herds.predict(bare, interval="prediction")


def test_mixture_uses_the_delta_method_over_all_parameters(inflated):
    # predict(glmmTMB(count ~ mined + cover, zi = ~mined, family = nbinom2), new, type = , se.fit = TRUE)
    new = {"mined": ["yes", "no"], "cover": [0, 1]}
    mean, zi = (inflated.predict(new, type, interval="confidence") for type in ("response", "zi"))
    assert_allclose(mean[["estimate", "se"]].T, [[0.26721445, 2.0167035], [0.04518023, 0.16637261]], rtol=1e-4)
    assert_allclose(zi[["estimate", "se"]].T, [[0.68156239, 0.16283021], [0.062265958, 0.0731633]], rtol=1e-4)
    assert_allclose(np.log(mean.upper / mean.estimate), Z * mean.se / mean.estimate)
    assert_allclose(inflated.predict(new, "theta"), inflated.family_params["theta"])


def test_ordinal_level_probabilities():
    fit = jg.glm("rating ~ temp + contact", load("wine"), "ordinal")
    new = {"temp": ["cold", "warm"], "contact": ["no", "yes"]}
    below = special.expit(fit.family_params["thresholds"] - fit.predict(new, "link").to_numpy()[:, None])
    found = fit.predict(new, "probs")
    assert list(found.columns) == list("12345")
    assert_allclose(found, np.diff(below, prepend=0, append=1))
    table = fit.predict(new, "probs", interval="confidence")
    # The first threshold's SE in MASS::polr(rating ~ temp + contact) is 0.5171.
    assert_allclose(table.se[0, "1"], below[0, 0] * (1 - below[0, 0]) * 0.5171, rtol=1e-3)
    assert ((table.lower > 0) & (table.upper < 1)).all()


def test_own_family_predicts_from_its_sampler_or_names_what_to_add():
    def logpdf(y, mu, scale):
        return jax.scipy.stats.norm.logpdf(y, mu, scale)

    def sample(key, mu, scale):
        return mu + scale * jax.random.normal(key, mu.shape)

    fit = jg.glm("mpg ~ wt", load("mtcars"), jg.Family(logpdf, params={"scale": "log"}, sample=sample))
    found = fit.predict(CARS, interval="prediction")
    assert_allclose(found.upper - found.estimate, Z * np.hypot(found.se, fit.family_params["scale"]), rtol=0.04)
    fit.family = jg.Family(logpdf, params={"scale": "log"})
    with pytest.raises(jg.InputError, match="cdf="):
        fit.predict(CARS, interval="prediction")


def test_own_family_with_trials_predicts_its_fitted_proportions():
    family = jg.Family(lambda y, mu, trials: jax.scipy.stats.binom.logpmf(y, trials, mu), link="logit")
    fit = jg.glm("cbind(incidence, size - incidence) ~ period", load("cbpp"), family)
    assert_allclose([fit.fitted[0], fit.predict()[0]], 61 / 278, rtol=1e-6)


def test_the_estimates_need_no_data(herds, tmp_path):
    def predictions(fit):
        new = {"period": ["2"], "herd": ["3"]}
        intervals = [fit.predict(new, random=False, interval=i, trials=9) for i in ("confidence", "prediction")]
        return np.hstack([fit.predict(new), fit.predict(new, random="marginal"), *map(np.ravel, intervals)])

    herds.save(tmp_path / "fit", data=False)
    assert_allclose(predictions(jg.load(tmp_path / "fit")), predictions(herds))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "probs"}, "type must be"),
        ({"random": "yes"}, "random must be"),
        ({"interval": "credible"}, "interval must be"),
        ({"interval": "confidence", "level": 95}, "level must"),
        ({"interval": "prediction", "type": "link"}, "type='response'"),
        ({"interval": "confidence", "type": "theta"}, "confint"),
    ],
)
def test_bad_arguments(inflated, options, message):
    with pytest.raises(jg.InputError, match=message):
        inflated.predict(**options)


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma"])
def test_a_long_tables_prediction_limits_are_a_short_ones(family):
    random = np.random.default_rng(0)
    x, new = random.normal(size=200), pd.DataFrame({"x": random.normal(size=21_000)})
    draws = {"poisson": random.poisson(np.exp(2 + x)), "gamma": random.gamma(3, np.exp(x / 2))}
    y = draws.get(family, random.logistic(size=200) < 3 * x)
    fit = jg.glm("y ~ x", {"x": x, "y": y}, family, "logit" if family == "binomial" else "log")
    n_compared = 300 if family == "gamma" else 10_000
    long, short = (fit.predict(rows, interval="prediction")[:n_compared] for rows in (new, new[:n_compared]))
    assert_allclose(long, short, rtol=1e-3 if family == "gamma" else 1e-12)


@pytest.mark.parametrize("n_rows", [3000, 30_000])
def test_one_large_mean_adds_little_to_the_work_of_prediction_limits(n_rows, monkeypatch):
    random, calls = np.random.default_rng(0), []
    x, new = random.normal(size=200), random.normal(size=n_rows) / 2
    fit = jg.glm("y ~ x", {"x": x, "y": random.poisson(np.exp(2 + x))}, "poisson")
    cdf = predictive.Mixtures.cdf

    def counted(self, y, wanted):
        calls.append(wanted[self.owners].sum())
        return cdf(self, y, wanted)

    monkeypatch.setattr(predictive.Mixtures, "cdf", counted)
    plain = fit.predict({"x": new}, interval="prediction")
    work = sum(calls)
    far = fit.predict({"x": np.append(new, 10)}, interval="prediction")
    assert sum(calls) - work < 1.5 * work
    assert_allclose(far[:-1], plain)
    # So large a count has almost no noise of its own, and its limits are those of its mean.
    assert_allclose(far.iloc[-1], fit.predict({"x": 10}, interval="confidence").iloc[0], rtol=1e-3)


def test_a_users_mean_gets_the_weights():
    family = jg.Family(
        lambda y, mu, weights: jax.scipy.stats.poisson.logpmf(y, weights * mu),
        link="log",
        mean=lambda mu, weights: weights * mu,
    )
    data = load("mtcars")
    own, offset = (
        jg.glm("carb ~ wt", data, family, weights="gear"),
        jg.glm("carb ~ wt + offset(log(gear))", data, "poisson"),
    )
    assert_allclose(own.predict(), own.fitted)
    assert_allclose(own.predict(CARS, interval="confidence"), offset.predict(CARS, interval="confidence"), rtol=1e-6)
    assert_allclose(own.predict(CARS, weights=1), offset.predict(CARS.assign(gear=1)), rtol=1e-6)


def test_a_new_groups_variance_is_used_only_where_the_data_determine_it():
    random, groups = np.random.default_rng(0), np.arange(30).repeat(6)
    data = {"g": groups, "x": 1.0 * (groups < 15), "y": random.normal(size=180) + random.normal(size=30)[groups]}
    with pytest.warns(jg.SingularFitWarning):
        fit = jg.lmer("y ~ x + (x | g)", data)
    limits = fit.predict({"x": [0, 0.5, 1]}, random=False, interval="prediction")
    assert limits.lower.notna().tolist() == [True, False, True] and 0 < fit.icc() < 1


def test_a_new_groups_curve_has_the_limits_of_simulated_ones_for_little_work(monkeypatch):
    random, calls = np.random.default_rng(0), []
    g, x, (top, half) = np.arange(3200) // 8, np.tile(np.linspace(0.2, 3, 8), 400), random.normal(size=(2, 400))
    y = (10 + 1.5 * top[g]) * x / (np.exp(0.3 * half[g]) + x) + 0.1 * random.normal(size=3200)
    effects = {"V": "~ (1 | g)", "k": "~ (1 | g)"}
    fit = jg.nlmer("y ~ V * x / (exp(k) + x)", {"y": y, "x": x, "g": g}, submodels=effects, start={"V": 8, "k": 0})
    cdf = predictive.Mixtures.cdf

    def counted(self, y, wanted):
        calls.append(wanted[self.owners].sum())
        return cdf(self, y, wanted)

    monkeypatch.setattr(predictive.Mixtures, "cdf", counted)
    limits = fit.predict(random=False, interval="prediction")[["lower", "upper"]].to_numpy().reshape(400, 8, 2)
    drawn = fit.simulate(500).to_numpy().reshape(400, 8, -1)
    assert_allclose(limits[-1], np.quantile(drawn, [0.025, 0.975], axis=(0, 2)).T, atol=0.05)
    assert sum(calls) < 16 * 200_000  # for 16 distinct quantiles
