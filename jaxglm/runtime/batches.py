"""The one batch runner.

Replicates are cut into *blocks*, each a task for a thread, a device or an executor's worker. A task walks its block
in *chunks* of a fixed size, each one call of a vmapped program.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxglm.errors import InputError
from jaxglm.runtime.tiles import map_wanted

_CPU_NUMBERS, _CPU_CHUNK = 16_000, 64  # a chunk waits for its slowest member, and should stay in the cache
_DEVICE_NUMBERS, _DEVICE_CHUNK = 16_000_000, 4096
_CHUNKS_PER_CALL, _CHUNKS_PER_BLOCK = 8, 64
_MAX_THREADS = 8  # more only queue for the interpreter's lock
_REMOTE_BLOCKS = 16
_REMOTE_WINDOW = 256
_QUIET_SECONDS = 4

_IMPORTED_BY = os.getpid()
_worker = threading.local()

Task = Callable[[Any], Any]


def chunk_size(footprint: int) -> int:
    """How many replicates to vmap over, when each works on about `footprint` numbers."""
    on_cpu = jax.default_backend() == "cpu"
    numbers, most = (_CPU_NUMBERS, _CPU_CHUNK) if on_cpu else (_DEVICE_NUMBERS, _DEVICE_CHUNK)
    return min(1 << max(numbers // footprint, 1).bit_length() - 1, most)


def take(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda values: values[rows], tree)


def concatenate(trees: Iterable[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def to_host(tree: Any) -> Any:
    """Without JAX arrays, which another process would unpickle in 32 bits."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, tree)


def stop_if_abandoned() -> None:
    """End a task whose caller was interrupted."""
    if getattr(_worker, "abandoned", None) and _worker.abandoned.is_set():
        raise CancelledError


def call_size(chunk: int) -> int:
    """How many replicates to hand over at once. On a CPU a call costs as much as several steps of a small chunk."""
    return chunk * (min(chunk, _CHUNKS_PER_CALL) if jax.default_backend() == "cpu" else 1)


def vectorise(function: Callable[[Any], Any], replicates: Any, positions: Any, chunk: int) -> Any:
    """`vmap` over each chunk of the replicates. Their `positions` stop rising where padding starts."""
    if len(positions) == 1:  # a large model, which saves much by taking only one branch of a `cond`
        return take(function(take(replicates, 0)), None)
    chunks = jax.tree.map(lambda a: a.reshape(len(a) // chunk, chunk, *a.shape[1:]), replicates)
    real = positions[::chunk] == positions[0] + np.arange(0, len(positions), chunk)
    results = map_wanted(jax.vmap(function), chunks, real)
    return jax.tree.map(lambda a: a.reshape(len(positions), *a.shape[2:]), results)


def in_chunks(function: Callable[[Any], Any], replicates: Any, size: int) -> Any:
    """Apply a vmapped `function` along the first axis of a pytree, always `size` at a time so that it compiles once."""
    n, results = len(jax.tree.leaves(replicates)[0]), []
    for start in range(0, n, size):
        stop_if_abandoned()
        rows = slice(start, start + size) if start + size <= n else np.minimum(np.arange(start, start + size), n - 1)
        results.append(function(take(replicates, rows)))
    return take(concatenate(results), slice(n))


def run_blocks(
    task: Task,
    n: int,
    chunk: int,
    executor: Any = None,
    progress: bool | None = None,
    *,
    inputs: Task = np.asarray,
    threads: bool = True,
) -> Iterator[Any]:
    """Yield `task(inputs(indices))` for consecutive blocks of the indices 0 to n - 1. Few are in memory at once.

    Args:
        task: Must be picklable to go to another process.
        n: The number of replicates.
        chunk: Blocks are whole multiples of this.
        executor: Anything whose `submit` returns futures. Without it, every local core or device is used.
        progress: Whether to show a bar; by default, only once the work proves long.
        inputs: Runs in the caller's thread.
        threads: If false, and without an executor, the task too runs in the caller's thread.
    """
    from tqdm import tqdm

    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise InputError(f"executor must be a Dask client or a concurrent.futures executor, not {executor!r}.")
    seats = _seats()
    blocks = _blocks(n, chunk, len(seats) if executor is None else _REMOTE_BLOCKS)
    arguments = (inputs(np.arange(block.start, block.stop)) for block in blocks)
    if executor is not None:
        results = _on_executor(task, arguments, executor)
    elif threads and len(blocks) > 1:
        results = _on_threads(task, arguments, seats)
    else:
        results = (task(argument) for argument in arguments)
    # Work of a single round is over by the time that it has any progress to show.
    hidden = len(blocks) <= len(seats) if progress is None else not progress
    delay = 0 if progress else _QUIET_SECONDS
    with closing(results), tqdm(total=n, unit="replicate", disable=hidden, delay=delay, leave=bool(progress)) as bar:
        for block, result in zip(blocks, results):
            bar.update(len(block))
            yield result


def _seats() -> list[Any]:
    """The device of each local thread. A small program keeps only one core busy."""
    devices = jax.local_devices()
    if len(devices) > 1:
        return list(devices)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return [None] * min(cores, _MAX_THREADS if devices[0].platform == "cpu" else 2)


def _blocks(n: int, chunk: int, n_workers: int) -> list[range]:
    """Equal blocks, the same number for each worker."""
    n_chunks = -(-n // chunk)
    rounds = -(-n_chunks // (n_workers * min(_CHUNKS_PER_BLOCK, 4 * chunk)))
    size = chunk * -(-n_chunks // (rounds * n_workers))
    return [range(start, min(start + size, n)) for start in range(0, n, size)]


def _in_order(submit: Callable[[Any], Any], arguments: Iterable[Any], window: int) -> Any:
    pending: deque[Any] = deque()
    try:
        for argument in arguments:
            pending.append(submit(argument))
            if len(pending) == window:
                yield pending[0].result()
                pending.popleft()
        while pending:
            yield pending[0].result()
            pending.popleft()
    finally:
        for future in pending:
            future.cancel()


def _on_threads(task: Task, arguments: Iterable[Any], seats: list[Any]) -> Any:
    abandoned, vacant = threading.Event(), list(seats)

    def sit() -> None:
        _worker.abandoned, _worker.device = abandoned, vacant.pop()

    def run(argument: Any) -> Any:
        with jax.default_device(_worker.device):
            return task(argument)

    pool = ThreadPoolExecutor(len(seats), "jaxglm", sit)
    try:
        yield from _in_order(lambda argument: pool.submit(run, argument), arguments, 2 * len(seats))
    finally:
        abandoned.set()
        pool.shutdown(wait=False)


def _on_executor(task: Task, arguments: Iterable[Any], executor: Any) -> Any:
    try:
        yield from _in_order(partial(executor.submit, _remotely, task, os.getpid()), arguments, _REMOTE_WINDOW)
    except Exception as error:
        if not any(sign in f"{type(error).__name__} {error}".lower() for sign in ("pickl", "serializ", "local object")):
            raise
        raise InputError(
            f"The executor cannot pickle this model's functions ({error}). Define the functions of your family or "
            "statistic with def at the top level of a module, or use a Dask client, which can send lambdas."
        ) from error


def _remotely(task: Task, caller: int, argument: Any) -> Any:
    if caller == _IMPORTED_BY != os.getpid():
        raise InputError(
            "The executor's workers are forks of this process, in which JAX would hang. Create it with "
            "mp_context=multiprocessing.get_context('spawn')."
        )
    return task(argument)
