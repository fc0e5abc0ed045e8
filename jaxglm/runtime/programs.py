"""Compiled programs for the formula API: in 64 bits, NumPy out, and only so many kept."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

MAX_PROGRAMS = 96
WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # where the CPU has them
# For programs that run side by side, whose kernels would otherwise queue for each other's threads.
ONE_CORE: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# Compilation is most of a small fit's time. These halve it, and the programs run as fast.
COMPILER_OPTIONS = WIDE_VECTORS | {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):
    COMPILER_OPTIONS["xla_cpu_use_fusion_emitters"] = False

_programs: OrderedDict[Any, Callable[..., Any]] = OrderedDict()
_lock = threading.Lock()


@contextmanager
def own_settings() -> Iterator[None]:
    """64 bits and NumPy's promotions, which a user's density may count on, whatever the caller has set."""
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def snapshot(function: Callable[..., Any], *arguments: Any) -> ClosedJaxpr:
    """A user's function traced in 64 bits, with its own copy of the arrays that it closes over.

    While JAX holds a NumPy array in one precision, it cannot use that array in the other. Without the copy, the
    caller's 32-bit code would fail on the same array.
    """
    with own_settings():
        traced = jax.make_jaxpr(lambda *given: function(*given))(*arguments)  # a passing lambda: JAX keeps no trace
    return ClosedJaxpr(traced.jaxpr, [np.array(constant) for constant in traced.consts])


def program(function: Callable[..., Any], options: dict[str, Any] = COMPILER_OPTIONS) -> Callable[..., Any]:
    """Like `jax.jit`, with positional arguments traced and keyword arguments static. Results are NumPy arrays."""

    @wraps(function)
    def run(*args: Any, **static: Any) -> Any:
        compiled, _ = _look_up(function, options, args, static)
        with own_settings():
            return jax.tree.map(np.asarray, compiled(*args))

    return run


@contextmanager
def compiling(function: Callable[..., Any], *args: Any, **static: Any) -> Iterator[None]:
    """Compile `program(function)` for these arguments on another thread, while the block runs."""
    compiled, is_new = _look_up(function, COMPILER_OPTIONS, args, static)

    def compile_it() -> None:
        with own_settings():
            compiled.lower(*args).compile()

    with ThreadPoolExecutor(1) as pool:
        if is_new:
            pool.submit(compile_it)  # the call itself raises any error again
        yield


def _look_up(function: Callable[..., Any], options: dict[str, Any], args: Any, static: Any) -> tuple[Any, bool]:
    leaves, tree = jax.tree.flatten(args)
    key = (function, tree, *[getattr(leaf, "shape", ()) for leaf in leaves], *static.items(), *options.items())
    with _lock:
        if is_new := (compiled := _programs.pop(key, None)) is None:
            # JAX holds a program as long as its function lives, so each gets a function of its own.
            compiled = jax.jit(partial(function, **static), compiler_options=options)
        _programs[key] = compiled
        if len(_programs) > MAX_PROGRAMS:
            _programs.popitem(last=False)
    return compiled, is_new


def to_device(tree: Any) -> Any:
    """Hand long arrays to JAX once, so that no later call copies them. Short ones are quicker passed each time."""
    leaves, structure = jax.tree.flatten(tree)
    long = [index for index, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray) and leaf.size > 20_000]
    if not long:
        return tree
    with jax.enable_x64(True):
        for index in long:
            leaves[index] = jax.device_put(leaves[index], may_alias=True)
    return jax.tree.unflatten(structure, leaves)
