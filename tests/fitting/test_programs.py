"""What gets compiled, what is kept, and fitting from several threads."""

import gc
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import pytest
from simulated import table

import jaxglm as jg
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification
from jaxglm.runtime import programs
from jaxglm.solve.stages import descend


@pytest.fixture
def compilations():
    events = []

    def listen(name, *_, **__):
        events.extend([name] * name.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.quick
@pytest.mark.parametrize(
    "fit",
    [
        lambda terms, data: jg.lm(f"gaussian ~ {terms}", data),
        lambda terms, data: jg.glm(f"binomial ~ {terms}", data, "binomial"),
        lambda terms, data: jg.lmer(f"gaussian ~ {terms} + (x | g)", data),
        lambda terms, data: jg.glmer(f"poisson ~ {terms} + (1 | g)", data, "poisson"),
    ],
)
def test_another_formula_compiles_nothing(fit, compilations):
    data = table(700)
    fit("x + z", data).summary()
    assert 1 <= len(compilations) <= 3
    compilations.clear()
    for terms in ("x", "x + z + f", "x * f + poly(z, 2)"):
        fit(terms, data).summary()
    fit("x", data[5:]).summary()
    assert not compilations


def n_operations(module, function="main"):
    """With each call written out, as XLA inlines it. Which functions the text shares depends on what JAX has cached."""
    body = re.search(rf"func\.func \w+ @{re.escape(function)}\((.*?)(?=func\.func|\Z)", module, re.DOTALL)[1]
    return body.count("stablehlo.") + sum(n_operations(module, name) for name in re.findall(r"\bcall @(\S+?)\(", body))


@pytest.mark.parametrize(
    ("formula", "family", "most"),
    [
        ("binomial ~ x", "binomial", 615),
        ("gaussian ~ x + (x | g)", "gaussian", 1325),
        ("binomial ~ x + (1 | g)", "binomial", 1790),
    ],
)
def test_the_plain_programs_stay_small(formula, family, most):
    """Compilation takes about a millisecond an operation, so a model must not pay for features that it lacks."""
    problem = Setup.build(Specification.of("model", formula, family, nagq=1), table()).problem
    with programs.own_settings():
        lowered = jax.jit(partial(descend, method="newton")).lower(problem, np.zeros(len(problem.free)), 1, 0.0, 1)
    assert n_operations(lowered.as_text()) <= most


def test_threads_agree_with_serial_fits():
    def fit(seed):
        return jg.glmer("poisson ~ x + (1 | g)", table(90 + 40 * (seed % 2), seed=seed), "poisson").se.to_numpy()

    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(fit, range(12)))
    np.testing.assert_array_equal(threaded, [fit(seed) for seed in range(12)])


def test_old_programs_are_released(monkeypatch):
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 2)
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    double = programs.program(lambda values: 2 * values)
    double(np.ones(1))
    (first,) = map(weakref.ref, programs._programs.values())
    for size in (2, 3):
        double(np.ones(size))
    gc.collect()
    assert first() is None
