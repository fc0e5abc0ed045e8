"""The one batch runner.

Replicates are cut into *blocks*, each a task for a thread, a device or an executor's worker. A task walks its block
in *chunks* of a fixed size, each one call of a vmapped program.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import jax
import numpy as np

from jaxglm.errors import InputError
from jaxglm.runtime.devices import core_count, for_batches, is_cpu, on_cpu, resolve
from jaxglm.runtime.executors import on_executor
from jaxglm.runtime.resident import gathered
from jaxglm.runtime.tiles import map_wanted

_CPU_NUMBERS, _CPU_CHUNK = 16_000, 64  # a chunk waits for its slowest member, and should stay in the cache
_DEVICE_CHUNK, _LEAST_DEVICE_CHUNK = 4096, 64
_DEVICE_BYTES = 8 * 2**30  # where a device does not say
_BYTES_PER_NUMBER = 8 * 64  # dozens of temporaries, in each of two threads
_CHUNKS_PER_CALL, _CHUNKS_PER_BLOCK = 8, 64
_MAX_THREADS = 8  # more only queue for the interpreter's lock
_REMOTE_BLOCKS = 16
_QUIET_SECONDS = 4

_worker = threading.local()

Task = Callable[[Any], Any]


def chunk_size(footprint: int) -> int:
    """How many replicates to vmap over, when each works on about `footprint` numbers."""
    numbers, most = _CPU_NUMBERS, _CPU_CHUNK
    if not on_cpu():
        memory = (resolve(None).memory_stats() or {}).get("bytes_limit", _DEVICE_BYTES)
        numbers, most = memory // _BYTES_PER_NUMBER, _DEVICE_CHUNK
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
    return chunk * (min(chunk, _CHUNKS_PER_CALL) if on_cpu() else 1)


def padded_size(n: int, size: int) -> int:
    """The call for `n` replicates, given `size` at most. A device's chunks are huge, so stragglers get smaller ones."""
    while not on_cpu() and size // 4 >= max(n, _LEAST_DEVICE_CHUNK):
        size //= 4
    return size


def vectorise(function: Callable[[Any], Any], replicates: Any, positions: Any, chunk: int) -> Any:
    """`vmap` over each chunk of the replicates. Their `positions` stop rising where padding starts."""
    if len(positions) == 1:  # a large model, which saves much by taking only one branch of a `cond`
        return take(function(take(replicates, 0)), None)
    if len(positions) <= chunk:
        return jax.vmap(function)(replicates)
    chunks = jax.tree.map(lambda a: a.reshape(len(a) // chunk, chunk, *a.shape[1:]), replicates)
    real = positions[::chunk] == positions[0] + np.arange(0, len(positions), chunk)
    results = map_wanted(jax.vmap(function), chunks, real)
    return jax.tree.map(lambda a: a.reshape(len(positions), *a.shape[2:]), results)


def in_chunks(function: Callable[[Any], Any], replicates: Any, size: int) -> Any:
    """Apply a vmapped `function` along the first axis of a pytree, in calls of one size so that it compiles once."""
    n, results = len(jax.tree.leaves(replicates)[0]), []
    size = padded_size(n, size)
    for start in range(0, n, size):
        stop_if_abandoned()
        rows = slice(start, start + size) if start + size <= n else np.minimum(np.arange(start, start + size), n - 1)
        results.append(function(gathered(take(replicates, rows))))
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
        threads: If false, and without an executor, the task too runs in the caller's thread, as a single fit would.
    """
    from tqdm import tqdm

    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise InputError(f"executor must be a Dask client or a concurrent.futures executor, not {executor!r}.")
    seats = _seats()
    blocks = _blocks(n, chunk, len(seats) if executor is None else _REMOTE_BLOCKS)
    arguments = (inputs(np.arange(block.start, block.stop)) for block in blocks)
    if executor is not None:
        results = on_executor(task, arguments, executor)
    elif threads and len(blocks) > 1:
        results = _on_threads(task, arguments, seats)
    elif threads:
        results = (_on_device(seats[0], task, argument) for argument in arguments)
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
    devices = for_batches()
    return devices if len(devices) > 1 else devices * min(core_count(), _MAX_THREADS if is_cpu(devices[0]) else 2)


def _on_device(device: Any, task: Task, argument: Any) -> Any:
    with jax.default_device(device):
        return task(argument)


def _blocks(n: int, chunk: int, n_workers: int) -> list[range]:
    """Equal blocks, the same number for each worker. One of a device's chunks is as much as memory should hold."""
    n_chunks = -(-n // chunk)
    rounds = -(-n_chunks // (n_workers * (min(_CHUNKS_PER_BLOCK, 4 * chunk) if on_cpu() else 1)))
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
        return _on_device(_worker.device, task, argument)

    pool = ThreadPoolExecutor(len(seats), "jaxglm", sit)
    try:
        yield from _in_order(lambda argument: pool.submit(run, argument), arguments, 2 * len(seats))
    finally:
        abandoned.set()
        pool.shutdown(wait=False)
