import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from datasets import load

import jaxglm as jg
from jaxglm.fitting.batch import shapes
from jaxglm.runtime import batches, executors, tiles


def lambda_fits():
    family = jg.Family(
        logpdf=lambda y, mu: -((y - mu) ** 2) / 200,
        sample=lambda key, mu: mu + 10 * jax.random.normal(key, mu.shape),
    )
    return [jg.glm(formula, load("warpbreaks"), family) for formula in ("breaks ~ tension", "breaks ~ tension + wool")]


def test_chunks_have_one_size_and_lose_no_replicate():
    sizes = []

    def double(chunk):
        sizes.append(len(chunk["a"]))
        return 2 * chunk["a"]

    assert batches.in_chunks(double, {"a": np.arange(10)}, 4).tolist() == list(range(0, 20, 2))
    assert sizes == [4, 4, 4]


@pytest.mark.quick
@pytest.mark.parametrize("n", [1, 7, 1000])
def test_blocks_come_back_in_order(n):
    with ThreadPoolExecutor(3) as pool:
        for executor in (None, pool):
            assert batches.concatenate(batches.run_blocks(np.negative, n, 2, executor)).tolist() == [
                -j for j in range(n)
            ]


def test_blocks_do_not_grow_or_pile_up_with_the_number_of_replicates():
    started = []
    blocks = batches.run_blocks(len, 10**7, 64, inputs=lambda indices: started.append(1) or indices)
    assert next(blocks) <= 64 * batches._CHUNKS_PER_BLOCK
    assert len(started) <= 16
    blocks.close()


def test_larger_models_get_smaller_chunks():
    assert batches.chunk_size(100) > batches.chunk_size(5000) > batches.chunk_size(10**8) == 1


def test_a_bar_is_shown_on_request_and_not_for_short_work(capsys):
    list(batches.run_blocks(len, 1000, 2))
    assert capsys.readouterr().err == ""
    list(batches.run_blocks(len, 1000, 2, progress=True))
    assert "1000/1000" in capsys.readouterr().err


def test_an_interrupt_stops_the_tasks_that_are_running():
    program = """
import signal, threading, time
from jaxglm.runtime import batches

def endless(indices):
    if indices[0] == 0:
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    while True:
        batches.in_chunks(lambda chunk: chunk, indices, 1)

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    list(batches.run_blocks(endless, 1000, 2))
except KeyboardInterrupt:
    print("stopped")
"""
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=200).stdout
        == "stopped\n"
    )


def test_every_local_device_takes_part_and_gives_the_same_numbers():
    program = """
import threading
import jax, numpy as np, jaxglm as jg
from jaxglm.runtime import batches

together = threading.Barrier(3)
def device(indices):
    together.wait(60)
    return jax.jit(lambda a: a + 1)(indices).device.id
print(sorted(batches.run_blocks(device, 6, 2)))
print(float(jg.lm("y ~ 1", {"y": [1.0, 2.0, 4.0]}).simulate(1000).to_numpy().sum()))
"""
    env = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    lines = subprocess.check_output([sys.executable, "-c", program], env=env, text=True, timeout=300).splitlines()
    assert lines[0] == "[0, 1, 2]"
    assert float(lines[1]) == pytest.approx(jg.lm("y ~ 1", {"y": [1.0, 2.0, 4.0]}).simulate(1000).to_numpy().sum())


def test_a_process_pool_runs_built_in_families_and_explains_lambdas():
    fit = jg.lm("y ~ 1", {"y": [1.0, 2.0, 4.0]})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert fit.simulate(200, executor=pool).equals(fit.simulate(200))
        with pytest.raises(jg.InputError, match="cannot pickle.*Dask"):
            lambda_fits()[0].simulate(5, executor=pool)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_are_refused_before_they_hang():
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(jg.InputError, match="spawn"),
    ):
        list(batches.run_blocks(len, 4, 4, pool))


@pytest.mark.quick
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_can_fit_until_jax_has_run_and_is_then_refused():
    program = """
import os, signal, jaxglm as jg

def fit():
    return round(jg.lm("y ~ 1", {"y": [1.0, 2.0, 6.0]}).coef.iloc[0])

def in_a_fork():
    if child := os.fork():
        return os.waitpid(child, 0)
    signal.alarm(200)
    try:
        print(fit(), flush=True)
    except jg.InputError as error:
        print("spawn" in str(error), flush=True)
    os._exit(0)

in_a_fork()
print(fit(), flush=True)
in_a_fork()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=300).split() == [
        "3",
        "3",
        "True",
    ]


class Workers:
    """Takes calls in turn, pickled, each worker with a memory of its own. A worker is replaced after `life` calls."""

    def __init__(self, monkeypatch, n_workers, life):
        self.patch, self.n_workers, self.life = monkeypatch, n_workers, life
        self.memories, self.n_calls, self.n_bytes = {}, 0, 0

    def submit(self, *call):
        worker = self.n_calls % self.n_workers, self.n_calls // self.n_workers // self.life
        self.patch.setattr(executors, "_tasks", self.memories.setdefault(worker, {}))
        self.patch.setattr(executors.platform, "node", lambda: str(worker))
        sent, future = pickle.dumps(call), Future()
        self.n_calls, self.n_bytes = self.n_calls + 1, self.n_bytes + len(sent)
        function, *arguments = pickle.loads(sent)
        future.set_result(function(*arguments))
        return future


@pytest.mark.parametrize(("n_workers", "life", "most_copies"), [(1, 999, 1), (3, 999, 5), (2, 10, 20), (2, 1, 50)])
def test_a_worker_is_sent_the_task_about_once(monkeypatch, n_workers, life, most_copies):
    table, workers = np.arange(100_000.0), Workers(monkeypatch, n_workers, life)
    assert list(executors.on_executor(partial(np.take, table), range(50), workers)) == list(range(50))
    assert workers.n_bytes // table.nbytes <= most_copies


def test_futures_need_only_a_result_and_the_caller_keeps_no_task():
    def submit(function, *arguments):
        return SimpleNamespace(result=partial(function, *arguments), cancel=bool)

    assert list(executors.on_executor(abs, range(300), SimpleNamespace(submit=submit))) == list(range(300))
    assert not executors._tasks


def test_an_executor_must_have_submit():
    with pytest.raises(jg.InputError, match="executor"):
        list(batches.run_blocks(len, 4, 4, executor=2))


def test_a_dask_cluster_that_loses_a_worker_gives_the_local_numbers():
    from distributed import Client, LocalCluster

    null, full = lambda_fits()
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback) as cluster,
        Client(cluster) as client,
    ):
        victim, pid = next(iter(client.run(os.getpid).items()))
        killed = threading.Event()

        def kill_once_it_is_at_work():
            for _ in range(6000):
                if cluster.scheduler.workers[victim].processing:
                    os.kill(pid, signal.SIGKILL)
                    killed.set()
                    return
                time.sleep(0.01)

        killer = threading.Thread(target=kill_once_it_is_at_work)
        killer.start()
        remote = jg.bootstrap_lrt(null, full, 1000, seed=4, executor=client)
        assert killed.is_set()
        killer.join()
    np.testing.assert_allclose(remote.samples, jg.bootstrap_lrt(null, full, 1000, seed=4).samples, atol=1e-7)
    assert remote.n_failed == 0


def test_a_few_more_rows_usually_keep_their_shapes_at_little_cost():
    for pad in (lambda n: tiles.tiled(tiles.bucket(n)), shapes.tight_rows):
        assert all(n <= pad(n) <= 1.04 * n for n in np.geomspace(60_000, 1e8, 500).astype(int).tolist())
        assert np.mean([pad(n) == pad(n + 3) for n in range(100, 5000)]) > 0.9
    assert all(n <= shapes.tight_rows(n) <= tiles.tiled(tiles.bucket(n)) for n in range(1, 20_000))
