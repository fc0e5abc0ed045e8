"""From a function and its arguments' shapes to machine code, by way of the cache."""

import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

from jaxglm.runtime import store
from jaxglm.runtime.fingerprints import describe, key_of, source_is_as_imported

_thread = threading.local()

Foresee = Callable[[Any], None]


class Request(NamedTuple):
    """All that makes a program. `shapes` has the shape and dtype of each leaf of `tree`, the positional arguments."""

    function: Callable[..., Any]
    static: tuple[tuple[str, Any], ...]
    tree: Any
    shapes: tuple[tuple[tuple[int, ...], Any], ...]
    options: tuple[tuple[str, Any], ...]
    device: Any


class Executable(NamedTuple):
    """`compiled` takes the `constants` and then the arguments' leaves, and gives the leaves of the tree `results`."""

    compiled: Any
    results: Any
    constants: tuple[Any, ...] = ()
    entry: str | None = None  # the key under which it was found in the cache


def build(request: Request, folder: Path | None, foresee: Foresee | None = None) -> Executable:
    """The program is the same with or without a cache `folder`, and so are its results.

    `foresee` is given the shapes of the results as soon as they are known, which is before any compilation or loading.
    """
    try:
        description = describe((request.function, request.static, request.tree, request.shapes))
    except Exception:  # whatever cannot be described is known by its trace
        return _build_users(request, folder, foresee)
    key = key_of(description, dict(request.options), request.device)
    if found := _load(folder, key, request.device, foresee):
        return found
    traced, results = _trace(request)
    lowered = traced.lower()
    _announce(foresee, results, _result_shapes(traced))
    return _compile(lowered, results, folder, key)


def _build_users(request: Request, folder: Path | None, foresee: Foresee | None) -> Executable:
    """For a program with a user's code in it. The arrays that it closes over become arguments, to stay off the disk."""
    traced, results = _trace(request)
    closed = traced.jaxpr
    # While JAX holds a NumPy array in one precision it cannot use it in the other, so these are copies.
    constants = tuple(each if isinstance(each, jax.Array) else np.array(each) for each in closed.consts)

    def opened(*leaves: Any) -> Any:
        return jaxpr_as_fun(ClosedJaxpr(closed.jaxpr, leaves[: len(constants)]))(*leaves[len(constants) :])

    shapes = [*((each.shape, each.dtype) for each in constants), *request.shapes]
    # Unused arguments are kept, or the text would not say which are the ones that it uses.
    lowered = jax.jit(opened, keep_unused=True, compiler_options=dict(request.options)).lower(*_stand_ins(shapes))
    _announce(foresee, results, _result_shapes(traced))
    if folder is None or not _can_be_stored(closed.jaxpr):
        return _compile(lowered, results, None, "")._replace(constants=constants)
    key = key_of(lowered.as_text(), dict(request.options), request.device)
    # The tree of results is not stored, since it could hold the user's functions.
    found = _load(folder, key, request.device) or _compile(lowered, None, folder, key)
    return found._replace(results=results, constants=constants)


def _result_shapes(stage: Any) -> list[tuple[tuple[int, ...], Any]]:
    return [(each.shape, each.dtype) for each in stage.out_info]


def _announce(foresee: Foresee | None, results: Any, shapes: Any) -> None:
    if foresee is not None:
        foresee(jax.tree.unflatten(results, _stand_ins(shapes)))


def _stand_ins(shapes: Any) -> list[Any]:
    return [
        jax.ShapeDtypeStruct(shape, np.int64, weak_type=True) if dtype is int else jax.ShapeDtypeStruct(shape, dtype)
        for shape, dtype in shapes
    ]


def _trace(request: Request) -> tuple[Any, Any]:
    """The function traced from leaves to leaves, and the tree of its results."""
    function, trees = partial(request.function, **dict(request.static)), []

    def flat(*leaves: Any) -> list[Any]:
        results, tree = jax.tree.flatten(function(*jax.tree.unflatten(request.tree, leaves)))
        trees.append(tree)
        return results

    flat.__name__ = getattr(request.function, "__name__", "program")  # for JAX's logs and profiles
    return jax.jit(flat, compiler_options=dict(request.options)).trace(*_stand_ins(request.shapes)), trees[-1]


def _can_be_stored(jaxpr: Jaxpr) -> bool:
    """Not if it calls back into Python, or has an array sealed in it, as a closure under the user's own `jit` does."""
    for equation in jaxpr.eqns:
        if "callback" in equation.primitive.name or equation.effects:
            return False
        if any(isinstance(each, Literal) and np.ndim(each.val) for each in equation.invars):
            return False
        for inner in _inner_programs(equation.params.values()):
            if getattr(inner, "consts", None) or not _can_be_stored(getattr(inner, "jaxpr", inner)):
                return False
    return not any(isinstance(each, Literal) and np.ndim(each.val) for each in jaxpr.outvars)


def _inner_programs(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, ClosedJaxpr | Jaxpr):
            yield value
        elif isinstance(value, tuple | list):
            yield from _inner_programs(value)


def _load(folder: Path | None, key: str, device: Any, foresee: Foresee | None = None) -> Executable | None:
    if folder is None or (content := store.read(folder, key)) is None:
        return None
    try:
        (code, inputs, outputs), results, shapes, uses_lapack = pickle.loads(content)
        _announce(foresee, results, shapes)
        lapack = threading.Thread(target=_start_lapack if uses_lapack else None, name="jaxglm-lapack")
        lapack.start()  # loading leaves the interpreter free for LAPACK's imports, which take as long
        compiled = deserialize_and_load(code, inputs, outputs, device.client, [device])
        lapack.join()
        if uses_lapack:
            _start_lapack()  # at no cost, unless it failed on the other thread
        return Executable(compiled, results, entry=key)
    except Exception:  # the entry is then compiled again, and replaced
        return None


def _compile(lowered: Any, results: Any, folder: Path | None, key: str) -> Executable:
    """An executable that JAX took from its own cache serialises without its machine code, so it is not stored."""
    _listen_to_jax()
    _thread.came_from_jax = False
    compiled = lowered.compile()

    def keep(folder: Path) -> None:
        if store.can_write(folder) and source_is_as_imported():
            with suppress(Exception):  # JAX cannot serialise every program, on every backend
                entry = serialize(compiled), results, _result_shapes(compiled), "lapack_" in lowered.as_text()
                store.write(folder, key, pickle.dumps(entry))

    if folder is not None and not _thread.came_from_jax:
        threading.Thread(target=keep, args=[folder], name="jaxglm-cache").start()  # the caller need not wait for it
    return Executable(compiled, results)


@cache
def _listen_to_jax() -> None:
    def hear(event: str, **_: Any) -> None:
        if event == "/jax/compilation_cache/cache_hits":
            _thread.came_from_jax = True

    jax.monitoring.register_event_listener(hear)


def _start_lapack() -> None:
    """JAX finds LAPACK's routines when it lowers a call to one. Until then, a loaded program that calls one crashes."""
    from jaxlib.cpu import _lapack  # lowering a call instead would cost more than the loading does

    _lapack.initialize()
