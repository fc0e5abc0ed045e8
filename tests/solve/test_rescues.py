"""Each row of the search's table is needed: without it, some fit ends lower."""

from functools import partial
from importlib import import_module

import numpy as np
import pytest
from datasets import load
from jax.scipy.stats import norm
from simulated import table

import jaxglm as jg
from jaxglm.fitting.maximise import maximise
from jaxglm.solve.doubts import Doubt
from jaxglm.solve.search import Origin, attempts

SKEW_NORMAL = jg.Family(
    lambda y, mu, omega, alpha: norm.logpdf(y, mu, omega) + norm.logcdf(alpha * (y - mu) / omega),
    params={"omega": "log", "alpha": "identity"},
)


def bad_start():
    return jg.glm("poisson ~ x", table(), "poisson", start=[300.0, 0.0])


def across_a_pole():
    rng = np.random.default_rng(9)
    x, z = rng.uniform(0, 10, (2, 30)) ** 2
    y = 1 / (0.1 + 0.3 * x + 0.02 * z) + rng.normal(0, 0.1, 30)
    return jg.glm("y ~ x + z", {"x": x, "z": z, "y": y}, link="inverse")


def along_an_edge():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(size=(180, 2)).T
    y = rng.random(180) < np.exp(-1.5 + 1.5 * x + 0.5 * z)
    return jg.glm("y ~ x + z", {"y": y, "x": x, "z": z}, "binomial", "log")


def series(structure, seed, y=None):
    rng, row = np.random.default_rng(seed), np.arange(120)
    effects = rng.normal(size=(30, 4))
    for t in range(1, 4):
        effects[:, t] = -0.8 * effects[:, t - 1] + 0.6 * effects[:, t]
    data = {"g": row // 4, "t": row % 4, "y": 0.4 * effects.ravel() + rng.normal(size=120)}
    return jg.lmer(f"y ~ {structure}(0 + factor(t) | g)", data if y is None else data | {"y": y})


def few_groups(y=None):
    data = table(18, 6, 177)
    return jg.lmer("gaussian ~ x + (x | g)", data if y is None else data.assign(gaussian=y))


RESCUES = {
    "the automatic start": (bad_start, lambda row: row.origin == Origin.AUTOMATIC),
    "blending": (across_a_pole, lambda row: row.doubt == Doubt.POLE),
    "a barrier": (along_an_edge, lambda row: row.doubt == Doubt.UNFINISHED),
    "trimming": (
        lambda: jg.glm("y ~ x", load("df_outliers").query("set == 5"), "student"),
        lambda row: row.origin != Origin.GIVEN,
    ),
    "other extra parameters": (
        lambda: jg.glmer("y ~ x + (1 | g)", load("df_skew_normal").query("set == 3"), SKEW_NORMAL, nagq=1),
        lambda row: np.nan_to_num(row.shift).any(),
    ),
    "ar1's rivals": (lambda: series("ar1", 6), lambda row: np.isfinite(row.theta).any()),
    "cs's rivals": (lambda: series("cs", 20), lambda row: np.isfinite(row.theta).any()),
    "the far start": (
        few_groups,
        lambda row: row.doubt == Doubt.VARIANCE,
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", RESCUES)
def test_a_fit_ends_lower_without(name, monkeypatch):
    fit, is_rescue = RESCUES[name]
    rescued = fit()
    monkeypatch.setattr(
        import_module("jaxglm.fitting.maximise"),
        "attempts",
        lambda *arguments: [row for row in attempts(*arguments) if not is_rescue(row)],
    )
    assert rescued.converged or rescued.likelihood.solution.at_edge
    assert fit().loglik < rescued.loglik - 0.01


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("fit", [partial(series, "ar1", 6), partial(series, "cs", 20), few_groups])
def test_a_batch_ends_where_single_fits_do(fit):
    responses = fit().simulate(60, seed=0)
    singles = [fit(responses[column]).loglik for column in responses]
    np.testing.assert_allclose(fit().refit_many(responses).loglik, singles, atol=1e-4)


def test_a_start_that_is_infeasible_and_complete_is_tried_only_once():
    problem = jg.glm("y ~ x", {"x": [0.0, 1, 2, 3], "y": [1, 3, 4, 9]}, "poisson").likelihood.setup.problem
    end = maximise(problem, np.full(len(problem.free), 1e6), max_iter=100)
    assert not end.converged
    assert end.evaluations == 1
