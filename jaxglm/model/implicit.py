"""Derivatives of a root by the implicit function theorem, to every order."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero


def implicit_root(
    root: Any, inputs: Any, residual: Callable[[Any, Any], Any], cancel: Callable[[Any, Any, Any], Any]
) -> Any:
    """`root`, found with no derivatives, as a differentiable function of the pytree `inputs`.

    `residual(root, inputs)` is zero. `cancel(root, inputs, change)` is linear in `change`, and gives the move of
    the root that cancels that change in the residual.
    """
    leaves, tree = jax.tree.flatten(inputs)
    unflatten = partial(jax.tree.unflatten, tree)

    @jax.custom_jvp
    def attach(root: Any, leaves: list[Any]) -> Any:
        return root

    def rule(primals: tuple[Any, list[Any]], tangents: tuple[Any, list[Any]]) -> tuple[Any, Any]:
        root, leaves = attach(*primals), primals[1]
        # Inputs that do not vary are left alone: a density need not be differentiable in y.
        changes = {index: change for index, change in enumerate(tangents[1]) if not isinstance(change, SymbolicZero)}

        def disturbed(varying: dict[int, Any]) -> Any:
            return residual(root, unflatten([varying.get(index, leaf) for index, leaf in enumerate(leaves)]))

        _, change = jax.jvp(disturbed, ({index: leaves[index] for index in changes},), (changes,))
        return root, cancel(root, unflatten(leaves), change)

    attach.defjvp(rule, symbolic_zeros=True)
    return attach(jax.lax.stop_gradient(root), leaves)
