"""Running under `jax.shard_map`, whose types say which values differ from shard to shard.

Those types must agree across a loop or a branch, so that even a counter's first value would need a cast. A function
that never communicates can do without them: its arguments lose them on the way in, and its results get them back.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_retype = Primitive("retype_shard")  # the identity, and unlike `pcast` so is its transpose
_retype.def_impl(lambda value, **_: value)
_retype.def_abstract_eval(
    lambda value, old, new: value.update(manual_axis_type=value.manual_axis_type.update(varying=new))
)
mlir.register_lowering(_retype, lambda _, value, **__: [value])
ad.deflinear2(_retype, lambda change, _, old, new: [_retype.bind(ad.instantiate_zeros(change), old=new, new=old)])
batching.defvectorized(_retype)


def on_each_shard(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, also where they are shards. Call it under `jit`."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return function(*arguments)
    axes, none = frozenset().union(*map(_varying, jax.tree.leaves(arguments))), frozenset[Any]()

    def plain(value: Any) -> Any:
        # A real cast comes first, so that the gradient in a value that the shards share is summed over them.
        return _retype.bind(jax.lax.pcast(value, tuple(axes - _varying(value)), to="varying"), old=axes, new=none)

    results = function(*jax.tree.map(plain, arguments))
    return jax.tree.map(lambda value: _retype.bind(value, old=none, new=axes), results)


def _varying(value: Any) -> frozenset[Any]:
    return jax.typeof(value).manual_axis_type.varying
