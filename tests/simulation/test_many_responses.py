import numpy as np
import pandas as pd
import pytest
from datasets import load

import jaxglm as jg

pytestmark = pytest.mark.filterwarnings("ignore::jaxglm.SingularFitWarning", "ignore::jaxglm.SeparationWarning")

random = np.random.default_rng(0)
DATA = pd.DataFrame({"x": random.normal(size=48), "g": np.arange(48) // 6, "w": random.uniform(1, 3, 48)})
SCALES = np.geomspace(0.3, 300, 12)
SIGNAL = 0.3 * DATA[["x"]].to_numpy() + (random.normal(size=(8, 12)) * random.random(12) ** 2)[DATA.g]
NORMAL = SCALES * (SIGNAL + random.normal(size=(48, 12)))
COUNTS = random.poisson(SCALES * np.exp(SIGNAL)).astype(float)

MODELS = {
    "lm": (lambda d: jg.lm("y ~ x + I(2 * x)", d, weights="w"), NORMAL),
    "lmer": (lambda d: jg.lmer("y ~ x + (1|g)", d), NORMAL),
    "gamma": (lambda d: jg.glm("y ~ x", d, "gamma", "log", weights="w"), COUNTS + 0.5),
    "glmer": (lambda d: jg.glmer("y ~ x + (1|g)", d, "poisson"), COUNTS),
}


@pytest.mark.parametrize("name", [pytest.param("lm", marks=pytest.mark.quick), "lmer", "gamma", "glmer"])
def test_unlike_responses_with_gaps_equal_single_fits(name):
    fit_to, responses = MODELS[name]
    responses = responses.copy()
    responses[[3, 20], 1] = np.nan
    many = fit_to(DATA.assign(y=responses[:, 5])).refit_many(responses)
    assert many.converged.all() and many.n_failed == 0
    for j, y in enumerate(responses.T):
        single = fit_to(DATA.assign(y=y))
        table = single.coef_table().reindex(single.names)
        for ours, theirs in [("coef", "estimate"), ("se", "se"), ("p_value", "p_value")]:
            np.testing.assert_allclose(many[ours].loc[j], table[theirs], rtol=1e-5, atol=1e-9)
        assert many.loglik[j] == pytest.approx(single.loglik, abs=1e-6)
        assert (many.status[j] == "boundary") == single.singular


def test_separated_and_empty_responses_get_a_status():
    data = pd.DataFrame({"x": [0] * 10 + [1] * 10, "y": [0, 1] * 5 + [1] * 9 + [0]})
    fit = jg.glm("y ~ x", data, "binomial")
    many = fit.refit_many({"sound": data.y, "split": [0, 1] * 5 + [1] * 10, "empty": [np.nan] * 20})
    assert many.status.to_dict() == {"sound": "ok", "split": "separated", "empty": "lost level"}
    assert many.converged.tolist() == [True, True, False]
    np.testing.assert_allclose(many.se.loc["sound"], fit.se)
    assert many.coef.x["split"] == np.inf and np.isnan(many.p_value.x["split"])
    with pytest.raises(jg.InputError, match=r"Y\[bad\]"):
        fit.refit_many(pd.DataFrame({"good": data.y, "bad": 2 * data.y}))


def test_responses_may_span_the_table_or_the_rows_used():
    data = load("mtcars").set_axis(np.arange(32)[::-1] * 2)
    data.loc[4, "wt"] = np.nan
    fit = jg.lm("mpg ~ wt + hp", data)
    for responses in (
        data[["mpg"]],
        data[["mpg"]].sort_index(),
        data.dropna().mpg,
        data.dropna().mpg.sort_values(),
        data.mpg.to_numpy(),
    ):
        np.testing.assert_allclose(fit.refit_many(responses).coef.iloc[0], fit.coef)
    for responses, words in [
        (np.ones((5, 2)), "31 rows"),
        (data[["mpg"]].rename(str), "no row labelled"),
        ([["a"]] * 32, "numbers"),
    ]:
        with pytest.raises(jg.InputError, match=words):
            fit.refit_many(responses)


def test_a_factor_may_be_given_by_its_labels():
    data = DATA.assign(y=np.where(COUNTS[:, 2] > 0, "yes", "no"))
    fit = jg.glm("y ~ x", data, "binomial")
    flipped = pd.Categorical(data.y.map({"yes": "no", "no": "yes"}), ["yes", "no"])
    many = fit.refit_many(pd.DataFrame({"text": data.y, "flipped": flipped, "positions": 1 * (data.y == "yes")}))
    np.testing.assert_allclose(many.coef, [fit.coef, -fit.coef, fit.coef], rtol=1e-6)
    with pytest.raises(jg.InputError, match="maybe"):
        fit.refit_many(data.y.replace("no", "maybe"))


@pytest.mark.parametrize("n_sparse", [3, 60])
def test_each_response_takes_the_nodes_of_its_single_fit(n_sparse):
    rng, g = np.random.default_rng(2), np.arange(100).repeat(2)
    x, sds = rng.normal(size=200), np.array([0.0] + [2.0] * n_sparse)
    effects = rng.normal(size=(100, len(sds)))[g] * sds
    responses = pd.DataFrame(1 * (x[:, None] + effects + rng.logistic(size=effects.shape) > 0))
    responses[0] = np.tile([0, 1], 100)

    def single(j):
        return jg.glmer("y ~ x + (1 | g)", {"y": responses[j], "x": x, "g": g}, "binomial")

    with pytest.warns(jg.SingularFitWarning):
        flat = single(0)
    many = flat.refit_many(responses)
    assert flat.nagq == 1 and many.loglik[0] == pytest.approx(flat.loglik)
    for j in range(1, 4):
        assert (own := single(j)).nagq > 1
        assert (abs(many.coef.loc[j] - own.coef) < 0.02 * own.se).all()
        np.testing.assert_allclose(many.se.loc[j], own.se, rtol=0.02)
