"""Control flow for code that runs either on the host, in NumPy, or inside a compiled program.

On the host nothing is compiled and only the branch taken is computed. The arrays say which case applies.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")


def namespace(array: Any) -> Any:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return jnp if isinstance(array, jax.Array) else np


def cond(predicate: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if isinstance(predicate, jax.Array):
        return jax.lax.cond(predicate, if_true, if_false)
    return if_true() if predicate else if_false()


def select(predicate: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """Like `cond`, for branches so cheap that a compiled program had better compute both."""
    if isinstance(predicate, jax.Array):
        return jax.tree.map(lambda a, b: jnp.where(predicate, a, b), if_true(), if_false())
    return cond(predicate, if_true, if_false)


def while_loop(xp: Any, going: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    if xp is jnp:
        return jax.lax.while_loop(going, step, state)
    with np.errstate(all="ignore"):  # as in a program, where NaN and infinity are ordinary values
        while going(state):
            state = step(state)
    return state
