"""Blocks of one task on an executor's workers, which are sent the task about once each.

A task holds the model and its data. An executor cannot be asked to address a worker, so the first blocks carry the task
and the rest only its name. A worker that does not know the name hands its block back.
"""

import itertools
import os
import platform
import threading
import uuid
from collections.abc import Callable, Generator, Iterable
from queue import SimpleQueue
from typing import Any, NamedTuple

from jaxglm.errors import InputError
from jaxglm.runtime.devices import refuse_a_fork, using_default

_WINDOW = 256  # blocks under way at once
_TASKS_KEPT = 2

_tasks: dict[str, Callable[[Any], Any]] = {}
_lock = threading.Lock()


class _HandedBack(NamedTuple):
    worker: tuple[str, int]


def on_executor(task: Callable[[Any], Any], arguments: Iterable[Any], executor: Any) -> Generator[Any, None, None]:
    """Yield `task(argument)` for each argument, in order."""
    blocks, n_workers, n_sent, n_yielded = _Blocks(task, executor), _count_workers(executor), 0, 0
    try:
        for n_sent, argument in enumerate(arguments, 1):
            blocks.submit(n_sent - 1, argument, carries=n_sent <= n_workers)
            if n_sent - n_yielded == _WINDOW:
                yield blocks.result(n_yielded)
                n_yielded += 1
        yield from map(blocks.result, range(n_yielded, n_sent))
    except Exception as error:
        if not any(sign in f"{type(error).__name__} {error}".lower() for sign in ("pickl", "serializ", "local object")):
            raise
        raise InputError(
            f"The executor cannot pickle this model's functions ({error}). Define the functions of your family or "
            "statistic with def at the top level of a module, or use a Dask client, which can send lambdas."
        ) from error
    finally:
        blocks.close()


def _count_workers(executor: Any) -> int:
    """Too few only makes the start slower, since workers are also found by the blocks that they hand back."""
    is_dask = callable(getattr(executor, "nthreads", None))
    return max(len(executor.nthreads()) if is_dask else getattr(executor, "_max_workers", 1), 1)


class _Blocks:
    """The blocks that have been submitted and not yet yielded."""

    def __init__(self, task: Callable[[Any], Any], executor: Any) -> None:
        self.task, self.executor, self.name = task, executor, uuid.uuid4().hex
        self.attempts = itertools.count()  # Dask would answer a repeated call from memory
        self.running: dict[int, tuple[Any, Any]] = {}
        self.finished: SimpleQueue[int] = SimpleQueue()
        self.results: dict[int, Any] = {}
        self.carrying: set[int] = set()
        self.lacking: set[Any] = set()  # the workers that have handed a block back since one was last done
        self.held_back: list[tuple[int, Any]] = []
        self.futures_call_back = True

    def submit(self, index: int, argument: Any, carries: bool) -> None:
        if carries := carries or not self.futures_call_back:
            self.carrying.add(index)
        future = self.executor.submit(_work, self.name, self.task if carries else None, argument, next(self.attempts))
        self.running[index] = future, argument
        self.futures_call_back = hasattr(future, "add_done_callback")
        if self.futures_call_back:
            future.add_done_callback(lambda _: self.finished.put(index))
        else:
            self.finished.put(index)

    def result(self, wanted: int) -> Any:
        while wanted not in self.results:
            future, argument = self.running[index := self.finished.get()]
            outcome = future.result()
            del self.running[index]
            if not isinstance(outcome, _HandedBack):
                self.results[index] = outcome
                self.carrying.discard(index)
                self.lacking.clear()
                while self.held_back:
                    self.submit(*self.held_back.pop(0), carries=False)
                continue
            # One idle worker can hand back every block, and needs only one of them to carry the task.
            self.lacking.add(outcome.worker)
            if len(self.carrying) < len(self.lacking):
                self.submit(index, argument, carries=True)
            else:
                self.held_back.append((index, argument))
        return self.results.pop(wanted)

    def close(self) -> None:
        for future, _ in self.running.values():
            future.cancel()
        with _lock:
            _tasks.pop(self.name, None)  # the workers may be threads of this process


def _work(name: str, task: Callable[[Any], Any] | None, argument: Any, attempt: int) -> Any:
    refuse_a_fork()
    with _lock:
        if (task := _tasks.pop(name, task)) is None:
            return _HandedBack((platform.node(), os.getpid()))
        _tasks[name] = task
        if len(_tasks) > _TASKS_KEPT:
            del _tasks[next(iter(_tasks))]
    with using_default():
        return task(argument)
