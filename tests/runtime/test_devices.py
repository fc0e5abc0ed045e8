"""The branches that are meant for an accelerator, forced on a CPU, and several CPU devices in place of several GPUs."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from datasets import load

import jaxglm as jg
from jaxglm.fitting.batch import refitter, shapes
from jaxglm.fitting.batch.responses import Draws
from jaxglm.fitting.posterior import chains
from jaxglm.model.inverses import eigen, invert_positive
from jaxglm.runtime import batches, devices, programs, tiles
from jaxglm.runtime.resident import Resident, gathered


@pytest.fixture
def as_accelerator(monkeypatch):
    """Call it to make the CPU count as an accelerator from then on."""

    def force():
        monkeypatch.setattr(devices, "_CPU_PLATFORMS", ())
        monkeypatch.setattr(programs, "_programs", type(programs._programs)())

    return force


def breaks(formula="breaks ~ tension"):
    return jg.glm(formula, load("warpbreaks"), "poisson")


def test_an_accelerator_gets_none_of_the_options_of_the_cpu(as_accelerator):
    as_accelerator()
    programs.program(lambda x: x + 1, programs.COMPILER_OPTIONS | programs.ONE_CORE)(1.0)
    assert [request.options for request in programs._programs] == [()]


def test_an_accelerator_takes_one_product_and_one_factorisation(as_accelerator):
    rows = np.random.default_rng(0).normal(size=(70, 5 * tiles.TILE))

    def inverse_gram(rows):
        return invert_positive(tiles.fold_rows(lambda total, tile: total + tile @ tile.T, np.eye(70), rows))[0]

    as_accelerator()
    found = programs.program(inverse_gram)(rows)
    np.testing.assert_allclose(found, np.linalg.inv(np.eye(70) + rows @ rows.T), atol=1e-15)
    with programs.own_settings():
        assert "stablehlo.while" not in jax.jit(inverse_gram).lower(rows).as_text()


def test_lapack_is_not_batched_on_a_cpu_beside_an_accelerator(as_accelerator):
    as_accelerator()
    text = jax.jit(jax.vmap(lambda matrix: eigen(matrix))).lower(np.ones((3, 8, 8))).as_text()
    calls = [line for line in text.splitlines() if "lapack_" in line]
    assert calls and not any("3x8x8" in line for line in calls)


def test_a_chunk_counts_the_tangents_and_shrinks_for_stragglers(as_accelerator):
    problem = breaks().likelihood.setup.problem
    assert batches.padded_size(3, 512) == 512
    as_accelerator()
    assert shapes.footprint(problem) >= problem.n_rows * len(problem.free)
    assert batches.chunk_size(10**6) * 10**6 * batches._BYTES_PER_NUMBER <= batches._DEVICE_BYTES
    assert [batches.padded_size(n, 4096) for n in (3, 65, 1000, 1025, 10**6)] == [64, 256, 1024, 4096, 4096]
    assert max(map(len, batches._blocks(10**6, 4096, 2))) == 4096


def test_resident_rows_index_like_an_array():
    values = np.arange(12.0).reshape(6, 2) + 1e-12
    resident = Resident(programs.program(lambda a: a, to_host=False)(values), np.arange(5))
    for key in (slice(1, 4), np.array([4, 0, 0]), np.arange(5) > 2):
        np.testing.assert_array_equal(gathered(resident[key][:2]), values[:5][key][:2])
        np.testing.assert_array_equal(resident[key], values[:5][key])
    np.testing.assert_array_equal([resident[3], resident[:2, 0]], [values[3], values[:2, 0]])


def test_batches_on_an_accelerator_give_the_numbers_of_the_cpu(as_accelerator, monkeypatch):
    full, linear = breaks(), jg.lm("breaks ~ tension", load("warpbreaks"))
    calls = [lambda: full.bootstrap(200, 1).samples, lambda: jg.power(linear, "tension", 50).p_values]
    expected, slots = [call() for call in calls], []
    as_accelerator()
    assert isinstance(Draws.at_estimates(full, 1)(np.arange(200))["y"], Resident)

    def counted(function, replicates, size):
        return batches.in_chunks(
            lambda chunk: slots.append(len(jax.tree.leaves(chunk)[0])) or function(chunk), replicates, size
        )

    monkeypatch.setattr(refitter, "in_chunks", counted)
    for call, values in zip(calls, expected):
        np.testing.assert_allclose(call(), values, atol=1e-5)
    assert max(slots) == 256


@pytest.mark.filterwarnings("ignore::jaxglm.ConvergenceWarning")
def test_chains_run_together_on_an_accelerator(as_accelerator, monkeypatch):
    y, sizes, advance = np.arange(1.0, 21.0), set(), chains._advance_all
    fit = jg.glm("y ~ 1", {"y": y}, "poisson")
    as_accelerator()
    monkeypatch.setattr(chains, "_advance_all", lambda *args: sizes.add(len(args[-1])) or advance(*args))
    rates = np.exp(fit.sample_posterior(500, 4, warmup=200).samples.iloc[:, -1])
    # Under a flat prior the rate is gamma(sum(y), n).
    assert sizes == {4} and rates.mean() == pytest.approx(y.mean(), abs=0.15)
    assert rates.std() == pytest.approx(np.sqrt(y.sum()) / 20, rel=0.15)


@pytest.mark.parametrize("device", ["abacus", "", 0])
def test_an_unknown_device_is_refused_with_those_that_exist(device):
    with pytest.raises(jg.InputError, match="device must be.*'cpu'"):
        jg.power(breaks(), "tension", device=device)


def test_a_device_and_an_executor_are_refused_together():
    with pytest.raises(jg.InputError, match="not both"):
        jg.power(breaks(), "tension", device="cpu", executor=object())


SHARDS = """
import jax, jax.numpy as jnp, numpy as np, jaxglm as jg
from jax.sharding import PartitionSpec as P
from jaxglm.runtime import batches, devices, programs

first, second = jax.devices()
where = lambda _: programs.program(jnp.exp, to_host=False)(programs.to_device(np.zeros(30_000))).device
assert where(0) == first
with devices.using(second):
    assert where(0) == second and set(batches.run_blocks(where, 8, 1)) == {second}
    elsewhere = programs.to_device(np.zeros(30_000))
assert programs.program(jnp.exp)(elsewhere).sum() == 30_000
with devices.using("cpu"):
    assert devices.for_batches() == [first, second]

jax.config.update("jax_enable_x64", True)
Y, ones = np.random.default_rng(0).poisson(3.0, (4, 20)) * 1.0, np.ones(20)
def intercept(y, weights):
    return jg.estimate(jg.Model.from_arrays(ones[:, None], y, "poisson", weights=weights)).beta[0]
mesh = jax.make_mesh((2,), ("r",), (jax.sharding.AxisType.Auto,))
sharded = jax.shard_map(jax.vmap(intercept, (0, None)), mesh=mesh, in_specs=(P("r"), P()), out_specs=P("r"))
def results(function):
    values, pull = jax.vjp(function, Y, ones)
    return values, *pull(np.arange(1.0, 5))
exact = results(lambda Y, weights: jnp.log(Y @ weights / weights.sum()))
for found, expected in zip(jax.jit(lambda: results(sharded))(), exact):
    np.testing.assert_allclose(found, expected, atol=1e-9)
"""


@pytest.mark.quick
def test_a_chosen_device_is_used_and_estimate_runs_on_shards_with_its_gradient():
    env = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SHARDS], env=env, check=True, timeout=300)
