import numpy as np
import pandas as pd
import pytest
from datasets import load

import jaxglm as jg
from jaxglm.runtime import batches


@pytest.fixture(scope="module")
def fit():
    return jg.glm("breaks ~ wool + tension", load("warpbreaks"), "poisson")


@pytest.mark.quick
def test_a_draw_depends_on_the_seed_and_its_index_alone(fit, monkeypatch):
    many = fit.simulate(300, seed=7)
    assert fit.simulate(5, seed=7).equals(many.iloc[:, :5])
    monkeypatch.setattr(batches, "_CPU_CHUNK", 4)
    assert fit.simulate(300, seed=7).equals(many)


def test_every_integer_is_a_seed_of_its_own(fit):
    assert len({tuple(fit.simulate(1, seed)[0]) for seed in (1, -1, 2**32 + 1, 2**64 + 1, 10**40)}) == 5


def test_a_linear_model_draws_with_its_sigma_and_weights_on_the_rows_used():
    data = pd.DataFrame({"y": [1, 3, 2, 7, np.nan, 4], "x": range(6), "w": [1, 4, 1, 9, 1, 0]}, index=list("aabcde"))
    fit = jg.lm("y ~ x", data, weights="w")
    draws = fit.simulate(20_000)
    assert list(draws.index) == list("aabc")
    np.testing.assert_allclose(draws.std(axis=1), fit.sigma / np.sqrt([1, 4, 1, 9]), rtol=0.03)


def test_gamma_weights_are_precisions_as_in_r():
    data = load("warpbreaks").assign(w=np.tile([1.0, 4.0], 27))
    variances = jg.glm("breaks ~ 1", data, "gamma", "log", weights="w").simulate(4000).var(axis=1)
    assert variances[::2].mean() / variances[1::2].mean() == pytest.approx(4, rel=0.05)


def test_whole_weights_of_a_binary_response_are_trials_as_in_r():
    fit = jg.glm("y ~ 1", {"y": [0, 1], "w": [300, 100]}, "binomial", weights="w")
    np.testing.assert_allclose(fit.simulate(4000).std(axis=1), np.sqrt(0.25 * 0.75 / np.array([300, 100])), rtol=0.05)
    assert fit.bootstrap(2000).se.iloc[0] == pytest.approx(fit.se.iloc[0], rel=0.08)


def test_weights_that_a_draw_ignores_are_pointed_out():
    with pytest.warns(UserWarning, match="drawn once"):
        jg.glm("breaks ~ wool", load("warpbreaks"), "poisson", weights=np.full(54, 2.0)).simulate()


@pytest.mark.filterwarnings("error")
def test_refits_draw_every_row_that_whole_weights_count():
    data = load("warpbreaks").assign(w=np.arange(54) % 4)
    tables = [(data, "w"), (data.loc[data.index.repeat(data.w)], None)]
    folded, repeated = (jg.glm("breaks ~ wool + tension", table, "poisson", weights=w) for table, w in tables)
    for result in (
        lambda fit: fit.bootstrap(50).samples,
        lambda fit: jg.bootstrap_lrt(fit.update(". ~ tension"), fit, 50).samples,
        lambda fit: jg.power(fit, "wool", 50).power,
    ):
        np.testing.assert_allclose(result(folded), result(repeated), atol=1e-6)


def test_a_family_without_a_sampler_says_what_to_add():
    with pytest.raises(jg.InputError, match="sample="):
        jg.glm("breaks ~ 1", load("warpbreaks"), jg.Family(lambda y, mu: -((y - mu) ** 2))).simulate()


@pytest.mark.parametrize("options", [{"n": 0}, {"n": 2.5}, {"n": True}, {"seed": "a"}, {"random": "old"}])
def test_bad_arguments_are_named(fit, options):
    with pytest.raises(jg.InputError, match=f"^{next(iter(options))} must"):
        fit.simulate(**options)


def test_draws_from_an_impossible_mean_are_nan_with_a_warning():
    random, groups = np.random.default_rng(0), np.arange(12).repeat(8)
    data = {"g": groups, "y": random.gamma(8, np.exp(random.normal(size=12))[groups])}
    fit = jg.glmer("y ~ (1 | g)", data, "gamma", nagq=1)
    with pytest.warns(UserWarning, match="draws are NaN.*link='log'"):
        draws = fit.simulate(50)
    assert draws.isna().any(axis=None) and not (draws <= 0).any(axis=None)
    assert (fit.simulate(50, random="fitted") > 0).all(axis=None)
