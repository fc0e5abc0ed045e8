"""Compiled programs for the formula API: in 64 bits, NumPy out, and only so many kept."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from jaxglm.runtime import store
from jaxglm.runtime.devices import for_programs, is_cpu, refuse_a_fork
from jaxglm.runtime.executables import Executable, Foresee, Request, build

MAX_PROGRAMS = 96
# XLA would split each long sum into a tree of kernels, or hand it to YNNPACK. One vectorised loop compiles sooner than
# the first, and over a short axis it runs many times faster than the second.
_PLAIN_SUMS = "tree_reduction_rewriter"
WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # where the CPU has them
# For programs that run side by side, whose kernels would otherwise queue for each other's threads.
ONE_CORE: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": f"cpu-parallel-task-assigner,{_PLAIN_SUMS}",
}
# Compilation is most of a small fit's time. These halve it, and the programs run as fast.
COMPILER_OPTIONS = WIDE_VECTORS | {
    "xla_backend_optimization_level": 1,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_disable_hlo_passes": _PLAIN_SUMS,
}
if jax.__version_info__ < (0, 11):
    COMPILER_OPTIONS["xla_cpu_use_fusion_emitters"] = False
# For a program that has little to do, where quick compilation matters more than quick code.
UNOPTIMISED = COMPILER_OPTIONS | {"xla_backend_optimization_level": 0}

# A Python float shares its program with a NumPy one. A Python int takes the type of whatever it meets.
_SCALARS = {float: ((), np.dtype(float)), bool: ((), np.dtype(bool)), int: ((), int)}

_programs: OrderedDict[Request, "_Slot"] = OrderedDict()
_waiting: list["_Slot"] = []  # to be built on other threads, the last one first
_lock = threading.Lock()


@contextmanager
def own_settings() -> Iterator[None]:
    """64 bits and NumPy's promotions, which a user's density may count on, whatever the caller has set."""
    refuse_a_fork()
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


def program(
    function: Callable[..., Any], options: dict[str, Any] = COMPILER_OPTIONS, to_host: bool = True
) -> Callable[..., Any]:
    """Like `jax.jit`, with positional arguments traced and keyword arguments static. Results are NumPy arrays.

    A later process loads the program without tracing it, so a trace must depend on nothing but the package's source,
    the static arguments and the shapes. Without `to_host`, results stay on the device, for other programs only.
    """

    @wraps(function)
    def run(*args: Any, **static: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        slot, _ = _look_up(function, options, leaves, tree, static)
        with own_settings():
            if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
                # Someone is stepping through their family.
                return jax.tree.map(np.asarray, jax.jit(partial(function, **static))(*args))
            return slot.run(leaves, to_host)

    vars(run)["compiler_options"] = options
    return run


def compiling(function: Callable[..., Any], *args: Any, **static: Any) -> None:
    """Start loading or compiling a `program` for these arguments on another thread. A call of it waits for that.

    A `jax.ShapeDtypeStruct` can stand for any array.
    """
    slot, is_new = _slot_of(function, args, static)
    if is_new:
        slot.start()


def compiling_next(function: Callable[..., Any], *args: Any, **static: Any) -> None:
    """As `compiling`, but only once the next new program has been traced, which is needed sooner.

    Tracing holds the interpreter, so two traces at once would both end late. XLA leaves it free.
    """
    slot, is_new = _slot_of(function, args, static)
    if is_new:
        _waiting.append(slot)


def _start_the_next() -> None:
    with suppress(IndexError):  # none is waiting
        while not _waiting.pop().start():
            pass


def foreseeing(foresee: Foresee, function: Callable[..., Any], *args: Any) -> Any:
    """Call a `program`. If it is new, `foresee` first gets the shapes of its results, for `compiling_next`."""
    if not jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        with own_settings():
            _slot_of(function, args, {})[0].ready(foresee)
    return function(*args)


def _slot_of(function: Any, args: Any, static: Any) -> tuple["_Slot", bool]:
    return _look_up(function.__wrapped__, function.compiler_options, *jax.tree.flatten(args), static)


class _Slot:
    """One program, which the first thread to need it builds while any others wait."""

    def __init__(self, request: Request) -> None:
        self._request, self._folder, self._lock = request, store.location(), threading.Lock()
        self._executable: Executable | None = None

    def start(self) -> bool:
        """Get ready on another thread. False if some thread has begun already."""

        def get_ready() -> None:
            with suppress(Exception), own_settings():  # the call itself raises any error again
                self.ready()

        if self._executable is not None or self._lock.locked():
            return False
        threading.Thread(target=get_ready, name="jaxglm-compiler").start()
        return True

    def ready(self, foresee: Foresee | None = None) -> Executable:
        def when_traced(results: Any) -> None:
            if foresee is not None:
                foresee(results)
            _start_the_next()

        with self._lock:
            if self._executable is None:
                with jax.default_device(self._request.device):
                    self._executable = build(self._request, self._folder, when_traced)
            return self._executable

    def run(self, leaves: list[Any], to_host: bool) -> Any:
        compiled, results, constants, entry = self.ready()
        try:
            found = compiled(*constants, *leaves)
            return jax.tree.unflatten(results, map(np.asarray, found) if to_host else found)
        except jax.errors.JaxRuntimeError:
            if entry is None or self._folder is None:
                raise
        # A stored program can load and still lack something. Whatever else was wrong will happen again.
        store.remove(self._folder, entry)
        with jax.default_device(self._request.device):
            self._executable = build(self._request, None)
        return self.run(leaves, to_host)


def _look_up(function: Any, options: dict[str, Any], leaves: list[Any], tree: Any, static: Any) -> tuple[_Slot, bool]:
    device = for_programs()
    options = options if is_cpu(device) else {}  # ours were all chosen for a CPU
    shapes = tuple([_SCALARS.get(type(leaf)) or (leaf.shape, leaf.dtype) for leaf in leaves])
    request = Request(function, tuple(sorted(static.items())), tree, shapes, tuple(options.items()), device)
    with _lock:
        if is_new := (slot := _programs.pop(request, None)) is None:
            slot = _Slot(request)
        _programs[request] = slot
        if len(_programs) > MAX_PROGRAMS:
            _programs.popitem(last=False)
    return slot, is_new


def to_device(tree: Any) -> Any:
    """Hand long arrays to JAX once, so that no later call copies them. Short ones are quicker passed each time."""
    leaves, structure = jax.tree.flatten(tree)
    long = [index for index, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray) and leaf.size > 20_000]
    if not long:
        return tree
    with jax.enable_x64(True), jax.default_device(for_programs()):
        for index in long:
            leaves[index] = jax.device_put(leaves[index], may_alias=True)
    return jax.tree.unflatten(structure, leaves)
