"""Which device does the work, and whether this process can use JAX at all."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized  # every public query would start the backends

from jaxglm.errors import InputError

_CPU_PLATFORMS = ("cpu",)
_NAMED = ("cpu", "gpu", "tpu")  # what `jax.default_device` takes in place of a device
_jax_had_started = _inherited_jax = False


def _after_fork() -> None:
    global _inherited_jax
    _inherited_jax = _jax_had_started


def _before_fork() -> None:
    global _jax_had_started
    _jax_had_started = backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def refuse_a_fork() -> None:
    """A fork copies JAX's state but none of its threads, so the next computation would wait for ever."""
    if _inherited_jax:
        raise InputError(
            "This process is a fork of one that had already run JAX, which would hang here. Start workers with "
            "multiprocessing.get_context('spawn'), which a ProcessPoolExecutor takes as mp_context."
        )


def resolve(device: Any) -> Any:
    """A JAX device, from itself or a platform's name. None is JAX's default device, which is a GPU if there is one."""
    refuse_a_fork()
    if device is None:
        device = jax.default_device.value or jax.local_devices()[0]
    if isinstance(device, jax.Device):
        return device
    if isinstance(device, str) and device:
        with suppress(RuntimeError):
            return jax.local_devices(backend=device)[0]
    found = ", ".join(map(repr, dict.fromkeys([_host().platform, jax.default_backend()])))
    raise InputError(
        f"device must be one of jax.devices() or a platform that JAX finds here ({found}), not {device!r}."
    )


@cache
def _host() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return jax.local_devices()[0]


def for_programs() -> Any:
    """The CPU, unless a device was chosen: a single fit is many small steps, each of which waits for the last."""
    refuse_a_fork()
    return _host() if jax.default_device.value is None else resolve(None)


def using(device: Any, executor: Any = None) -> AbstractContextManager[Any]:
    """Run this thread's programs on a call's `device`. A platform's name lets a batch use all of its devices."""
    if device is None:
        return nullcontext()
    if executor is not None:
        raise InputError("Pass device or executor, not both: an executor's workers use their own default devices.")
    found = resolve(device)
    return jax.default_device(found.platform if isinstance(device, str) and found.platform in _NAMED else found)


def using_default() -> AbstractContextManager[Any]:
    """Run this thread's programs where a batch belongs."""
    return jax.default_device(resolve(None))


def for_batches() -> list[Any]:
    """The device that was chosen, or else all those of its platform."""
    if isinstance(chosen := jax.default_device.value, jax.Device):
        return [chosen]
    return jax.local_devices(backend=resolve(None).platform)


def is_cpu(device: Any) -> bool:
    return device.platform in _CPU_PLATFORMS


def on_cpu() -> bool:
    """Whether what is being traced, or a batch that is being planned, is for a CPU."""
    return is_cpu(resolve(None))


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """How many threads one fit uses. Each needs its own working memory."""
    return min(core_count(), 4)


def side_by_side(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """`map` on a few threads, for work outside the interpreter. They use this thread's device."""
    device = jax.default_device.value

    def call(item: Any) -> Any:
        with jax.default_device(device):
            return function(item)

    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(call, items))
