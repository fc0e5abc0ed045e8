"""Which device does the work, and whether this process can use JAX at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized  # every public query would start the backends

from jaxglm.errors import InputError

_CPU_PLATFORMS = ("cpu",)
_inherited_jax = False


def _after_fork() -> None:
    global _inherited_jax
    _inherited_jax = _jax_had_started


def _before_fork() -> None:
    global _jax_had_started
    _jax_had_started = backends_are_initialized()


_jax_had_started = False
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
        device = jax.config.jax_default_device or jax.default_backend()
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
    return _host() if jax.config.jax_default_device is None else resolve(None)


@contextmanager
def using(device: Any) -> Iterator[None]:
    """Run this thread's programs on `device`. None changes nothing."""
    with jax.default_device(jax.config.jax_default_device if device is None else resolve(device)):
        yield


def on_cpu() -> bool:
    """Whether what is being traced, or a batch that is being planned, is for a CPU."""
    return resolve(None).platform in _CPU_PLATFORMS


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
