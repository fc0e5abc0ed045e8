import jax
import numpy as np
import pandas as pd
import pytest
from datasets import load
from scipy import stats

import jaxglm as jg
from jaxglm.runtime import batches

pytestmark = pytest.mark.filterwarnings("ignore::jaxglm.SingularFitWarning", "ignore::jaxglm.SeparationWarning")


@pytest.fixture(scope="module")
def data():
    """Six unequal groups, so that most fits are on a boundary."""
    random = np.random.default_rng(0)
    g, x = np.repeat(np.arange(6), [2, 3, 4, 8, 12, 19]), random.normal(size=48)
    y = random.normal(size=48) + 0.6 * random.normal(size=6)[g]
    return pd.DataFrame({"g": g, "x": x, "y": y, "k": random.poisson(2, 48)})


PAIRS = {
    "slope": lambda d: (jg.lmer("y ~ x + (1|g)", d, reml=False), jg.lmer("y ~ x + (x|g)", d, reml=False)),
    "variance": lambda d: (jg.glm("k ~ x", d, "poisson"), jg.glmer("k ~ x + (1|g)", d, "poisson")),
    "overdispersion": lambda d: (jg.glm("k ~ x", d, "poisson"), jg.glm("k ~ x", d, "nbinom2")),
}


@pytest.mark.parametrize("name", PAIRS)
def test_replicates_equal_single_fits_of_the_simulated_responses_on_a_boundary_too(data, name):
    null, full = PAIRS[name](data)
    result = jg.bootstrap_lrt(null, full, 60, seed=3)
    pairs = [PAIRS[name](data.assign(y=y, k=y)) for _, y in null.simulate(60, seed=3).items()]
    np.testing.assert_allclose(result.samples, [2 * (big.loglik - small.loglik) for small, big in pairs], atol=2e-5)
    assert result.n_failed == 0
    assert sum(big.singular or bool(big.diagnostics.at_limit) for _, big in pairs) > 20


@pytest.mark.quick
def test_the_p_value_of_a_linear_model_is_that_of_the_exact_f_test(data):
    small, big = jg.lm("y ~ 1", data.head(8)), jg.lm("y ~ x", data.head(8))
    result = jg.bootstrap_lrt(small, big, 20_000)
    assert result.p_value == (1 + (result.samples >= result.statistic - 1e-5).sum()) / 20_001
    assert abs(result.p_value - stats.f.sf(big.f_statistic, 1, 6)) < 4 * result.mc_se
    assert "20,000 replicates, 0 failed" in repr(result)


def test_neither_the_chunk_size_nor_n_changes_a_replicate(data, monkeypatch):
    pair = jg.glm("k ~ 1", data, "poisson"), jg.glm("k ~ x", data, "poisson")
    first = jg.bootstrap_lrt(*pair, 300).samples
    monkeypatch.setattr(batches, "_CPU_CHUNK", 1)
    np.testing.assert_allclose(jg.bootstrap_lrt(*pair, 20).samples, first[:20], atol=1e-7)


def test_a_statistic_of_zero_has_a_p_value_of_one(data):
    flat = data.assign(k=np.tile([1, 2, 3], 16))
    assert jg.bootstrap_lrt(*PAIRS["variance"](flat), 50).p_value == 1


def test_separated_replicates_have_a_statistic():
    data = pd.DataFrame({"x": np.arange(8.0), "y": [0, 1, 0, 0, 1, 0, 1, 1]})
    null, full = jg.glm("y ~ 1", data, "binomial"), jg.glm("y ~ x", data, "binomial")
    result = jg.bootstrap_lrt(null, full, 200)
    refits = [full.update(data=data.assign(y=y)) for _, y in null.simulate(60).items()]
    assert result.n_failed == 0 and any(fit.separated for fit in refits)
    np.testing.assert_allclose(result.samples[:60], [fit.null_deviance - fit.deviance for fit in refits], atol=1e-4)


def test_failures_are_counted_shown_and_left_out(data):
    def sample(key, mu):
        y = mu + jax.random.normal(key, mu.shape)
        return jax.numpy.where(y > 2.5, np.nan, y)

    family = jg.Family(lambda y, mu: -((y - mu) ** 2) / 2, sample=sample)
    null, full = jg.glm("y ~ 1", data, family), jg.glm("y ~ x", data, family)
    with pytest.warns(jg.ConvergenceWarning, match="invalid draw"):
        result = jg.bootstrap_lrt(null, full, 100)
    lost = null.simulate(100).isna().any().to_numpy()
    assert result.n_failed == lost.sum() and (np.isnan(result.samples) == lost).all()
    assert f"{lost.sum()} invalid draw" in repr(result)
    assert result.p_value == (1 + (result.samples >= result.statistic).sum()) / (101 - lost.sum())


def test_pairs_that_admit_no_test_are_refused():
    cars = load("mtcars")
    small, big = jg.lm("mpg ~ wt", cars), jg.lm("mpg ~ wt + hp", cars)
    for pair, words in [
        ((big, small), "smaller model first"),
        ((jg.lm("mpg ~ qsec", cars), big), "not nested"),
        ((jg.lm("mpg ~ wt", cars.head(30)), big), "different rows"),
    ]:
        with pytest.raises(jg.InputError, match=words):
            jg.bootstrap_lrt(*pair)
