"""The engine makes no silent broadcast between ranks and no silent change of dtype. Tracing shows it, unrun.

Programs run under NumPy's rules, which a user's density may count on, so the other tests cannot.
"""

from functools import partial

import jax
import numpy as np
import pytest
from simulated import table

import jaxglm as jg
from jaxglm.fitting import Specification
from jaxglm.fitting.setup import Setup
from jaxglm.model import layout
from jaxglm.model.sampling import draw_response
from jaxglm.runtime import tiles
from jaxglm.solve.stages import descend


def trace_strictly(formula, data, family, methods=("newton",), **options):
    problem = Setup.build(Specification.of("model", formula, family, **options), data).problem
    x = np.zeros(len(problem.free))
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        for method in methods:
            assert jax.eval_shape(partial(descend, method=method), problem, x, 1, 0.0, 1).x.dtype == float
        if problem.family.has_sample:
            assert jax.eval_shape(draw_response, problem, x, jax.random.key(0)).shape == (problem.n_rows,)


@pytest.mark.parametrize(
    ("terms", "family", "options", "as_if_large"),
    [
        ("(x | g) + (1 | outer) + (z | across)", "gaussian", {"reml": True, "weights": "gamma"}, False),
        ("(x | g) + (1 | across)", "gaussian", {}, True),
        ("cs(0 + f | g) + ar1(0 + factor(t) | across)", "gaussian", {}, False),
        ("(x || g) + (1 | outer)", "gaussian", {"submodels": {"sigma": "~ z"}, "nagq": 3}, False),
        ("(1 | g) + (1 | across)", "binomial", {"nagq": "auto"}, False),
        ("(x + z | g) + (1 | across)", "poisson", {"weights": "gamma"}, True),
        ("factor(g)", "binomial", {"firth": True}, False),
    ],
)
def test_layouts(terms, family, options, as_if_large, monkeypatch):
    if as_if_large:
        for name in ("_FLOPS_PER_PAIR", "_SMALL_COUPLING"):
            monkeypatch.setattr(layout, name, 0)
        for name in ("TILE", "_UNTILED_ROWS"):
            monkeypatch.setattr(tiles, name, 64)
    data = table(n_groups=30).assign(outer=lambda d: d.g // 3, across=np.arange(180) % 7, t=np.arange(180) % 3)
    trace_strictly(f"{family} ~ x + {terms}", data, family, methods=("newton", "scoring"), **options)


@pytest.mark.parametrize(
    ("response", "family"),
    [
        *[("gaussian", name) for name in ("gaussian", "student")],
        *[("gamma", name) for name in ("gamma", "inverse_gaussian", "tweedie")],
        *[("poisson", name) for name in ("poisson", "nbinom1", "quasipoisson", "ordinal")],
        *[("binomial", name) for name in ("binomial", "quasibinomial")],
        ("cbind(poisson, binomial + 1)", "betabinomial"),
        ("I(gamma / (1 + gamma))", "beta"),
        ("poisson", jg.families.zero_inflated("nbinom2")),
        ("poisson", jg.families.hurdle("poisson")),
    ],
)
def test_families(response, family):
    trace_strictly(f"{response} ~ x + f", table(), family, weights=1 + np.arange(180) % 2)


@pytest.mark.quick
def test_the_jax_layer_under_a_callers_strict_settings():
    model = jg.Model.from_formula("poisson ~ x + (x | g)", table(), "poisson")

    def everything(y):
        params = jg.estimate(model.replace(y=y)).params
        drawn, effects = model.sample(jax.random.key(0), params), model.effects(params)
        return model.loglik(params), (drawn, effects, model.covariances(params))

    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert jax.eval_shape(jax.grad(everything, has_aux=True), model.y)[0].shape == (180,)
