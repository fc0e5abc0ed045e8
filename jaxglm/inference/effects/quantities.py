"""A family's mean, level probabilities, curve or extra parameter on each row, with derivatives by autodiff."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.errors import InputError, warn
from jaxglm.families import Family, Link
from jaxglm.inference.effects.normal_rules import Rule, lower_root, trapezoid, triangle, within_budget
from jaxglm.runtime.programs import program
from jaxglm.runtime.tiles import bucket, pad_rows

_TAIL = 6.5  # SDs of the normal beyond which nothing is left to integrate
_MOST_NODES = 16_384
_NODES_IN_MANY_DIMENSIONS = 8192
_SETTLED = 1e-7  # A relative change between two rules that is below this ends the search for a step.
_UNSETTLED = 1e-3  # One that is still above this at the finest step gives a warning.
_PROBED_ROWS = 48


def evaluate(
    family: Family,
    quantity: str | int,
    inputs: list[Any],
    trials: np.ndarray | None = None,
    *,
    weights: np.ndarray | None = None,
    mixed: tuple[int, ...] = (),
    along: list[Any] | None = None,
    gradient: bool = False,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The quantity, shaped (rows, k), and with `gradient` its derivative of that shape in each input.

    Args:
        family: Its mean is taken per trial.
        quantity: "response", "probs", "curve", or the position among the inputs of an extra parameter.
        inputs: The linear predictor and the family's `raw`, each a scalar or one value a row.
        trials: For the few families whose mean per trial depends on them.
        weights: For a user's family whose mean names them.
        mixed: The positions of inputs that have normal terms to average over. The lower triangle of the terms'
            covariance then follows the other inputs.
        along: A change in each input, or None. The quantity is then replaced by its derivative in that direction.
        gradient: Whether to differentiate.
    """
    if mixed:
        axes, rule = _averaging(family, quantity, inputs, trials, weights, mixed)
        return _run(family, quantity, (inputs, along, trials, weights), gradient, mixed, axes, rule)
    return _run(family, quantity, (inputs, along, trials, weights), gradient)


def _run(
    family: Family,
    quantity: str | int,
    rows: tuple[Any, ...],
    gradient: bool,
    mixed: tuple[int, ...] = (),
    axes: tuple[int, ...] = (),
    rule: Rule | None = None,
) -> tuple[np.ndarray, list[np.ndarray]]:
    n_rows = len(rows[0][0])
    size = max(bucket(n_rows), 64)

    def pad(values: Any) -> Any:
        return pad_rows(values if n_rows else np.zeros(1), size) if np.ndim(values) else float(values)

    # Every rule has the same shape, so that one program serves them all.
    nodes = rule and (pad_rows(rule[0].T, _MOST_NODES), pad_rows(rule[1], _MOST_NODES), len(rule[1]))
    options = {"family": family, "quantity": quantity, "gradient": gradient, "mixed": mixed, "axes": axes}
    return jax.tree.map(lambda values: values[:n_rows], _evaluate(jax.tree.map(pad, rows), nodes, **options))


def inverse_link(link: Link, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """mu and its slope."""
    mu, slope = _inverse_link(pad_rows(eta, max(bucket(len(eta)), 64)), link=link)
    return mu[: len(eta)], slope[: len(eta)]


@program
def _inverse_link(eta: Array, *, link: Link) -> tuple[Array, Array]:
    return jax.jvp(jax.vmap(link.inverse), (eta,), (jnp.ones_like(eta),))


def _averaging(
    family: Family, quantity: str | int, inputs: list[Any], trials: Any, weights: Any, mixed: tuple[int, ...]
) -> tuple[tuple[int, ...], Rule | None]:
    """Which of the `mixed` inputs the quantity depends on, by their place in that list, and a rule over those."""
    n_plain, n_rows = 1 + len(family.extra_names) + len(family.columns), len(inputs[0])
    variances = [row[-1] for row in triangle(inputs[n_plain:])]
    widest = [np.nan_to_num(values).argmax() for values in variances if n_rows]
    some = np.append(np.arange(n_rows)[:: n_rows // _PROBED_ROWS + 1], widest).astype(int)
    sample = jax.tree.map(lambda a: a[some] if np.ndim(a) else a, (inputs, None, trials, weights))
    axes = tuple(range(len(mixed)))
    if isinstance(quantity, int):
        axes = (mixed.index(quantity),)
    elif max(mixed) >= family.n_means:
        slopes = _run(family, quantity, (sample[0][:n_plain], *sample[1:]), True)[1]
        axes = tuple(a for a in axes if mixed[a] < family.n_means or np.nan_to_num(slopes[mixed[a]]).any())
    if not axes:
        return (), None

    links, largest = [family.link, *(family.params[name] for name in family.extra_names)], 0.0
    for axis in axes:
        if (link := links[mixed[axis]]).has_pole:
            raise InputError(
                f"Under the {link.name} link there is no finite average over normal random effects. Use "
                "random=False, or refit with link='log'."
            )
        if link.unitless or family.multinomial:
            largest = max(largest, min(np.sqrt(np.nanmax(variances[axis], initial=0)), 50.0))
    if len(axes) > 2:
        return axes, within_budget(len(axes), _NODES_IN_MANY_DIMENSIONS)
    reach = _TAIL + min(largest, 8.0)
    finest = reach / (_MOST_NODES / 2 - 2 if len(axes) == 1 else np.sqrt(_MOST_NODES / np.pi) - 2)
    step = max(0.6 / max(largest, 1.0), finest)
    if (family.means and not family.multinomial) or not (mixed[axes[0]] == 0 and len(axes) == 1):

        def by_step(step: float) -> np.ndarray:
            return _run(family, quantity, sample, False, mixed, axes, trapezoid(step, reach, len(axes)))[0]

        step = _settled_step(by_step, step, finest)
    return axes, trapezoid(step, reach, len(axes))


def _settled_step(by_step: Callable[[float], np.ndarray], step: float, finest: float) -> float:
    """No link says how sharply a curve turns, so shorten the step until the average stops changing."""
    values, change = by_step(step), 0.0
    while step > finest:
        shorter = max(step / 2, finest)
        finer = by_step(shorter)
        change = np.nanmax(np.abs(finer - values), initial=0) / (np.nanmax(np.abs(finer), initial=0) or 1.0)
        if change < _SETTLED:
            return step
        step, values = shorter, finer
    if change > _UNSETTLED:
        warn(
            "The average over the random effects does not settle, so it may not exist: the mean may have a pole among "
            "their values. Use random=False, or put the effects on the log of the parameter."
        )
    return step


@program
def _evaluate(
    rows: Any,
    nodes: Any,
    *,
    family: Family,
    quantity: str | int,
    gradient: bool,
    mixed: tuple[int, ...],
    axes: tuple[int, ...],
) -> Any:
    n_plain = 1 + len(family.extra_names) + len(family.columns)

    def one(inputs: list[Array], along: Any, trials: Any, weight: Any) -> Any:
        def plain(eta: Array, *raw: Array) -> Array:
            if isinstance(quantity, int):
                return jnp.atleast_1d(family.natural(raw)[family.extra_names[quantity - 1]])
            if quantity == "probs":
                return family.level_probabilities(eta, raw)
            if quantity == "curve":
                return jnp.atleast_1d(family.link_value(eta, raw))
            return jnp.atleast_1d(family.expected(eta, raw, trials, weight) / (1.0 if trials is None else trials))

        def averaged(inputs: list[Array]) -> Array:
            centre, covariance = inputs[:n_plain], triangle(inputs[n_plain:])
            if not axes:
                return plain(*centre)
            root = lower_root([[covariance[i][j] for j in axes if j <= i] for i in axes], jnp)
            points, masses, count = nodes

            def add(node: Array, total: Array) -> Array:
                moved = list(centre)
                for axis, row in zip(axes, root):
                    moved[mixed[axis]] += sum(entry * points[j, node] for j, entry in enumerate(row))
                return total + masses[node] * plain(*moved)

            return jax.lax.fori_loop(0, count, add, jnp.zeros_like(plain(*centre)))

        def value(inputs: list[Array]) -> Array:
            if along is None:
                return averaged(inputs)
            # A column that stays as it is gets no tangent, since 0 times an infinite slope is not 0.
            moving = [j for j, change in enumerate(along) if change is not None]

            def of_moving(values: list[Array]) -> Array:
                return averaged(list((dict(enumerate(inputs)) | dict(zip(moving, values))).values()))

            return jax.jvp(of_moving, ([inputs[j] for j in moving],), ([along[j] for j in moving],))[1]

        inputs, along = jax.tree.map(lambda a: jnp.asarray(a, float), (inputs, along))
        if not gradient:
            return value(inputs), []

        # No parameter moves a column, and its derivative need not exist, as at a dose of 0 under a power.
        columns = slice(n_plain - len(family.columns), n_plain)

        def of_others(before: list[Array], after: list[Array]) -> tuple[Array, Array]:
            return (value([*before, *inputs[columns], *after]),) * 2

        slopes, result = jax.jacfwd(of_others, (0, 1), has_aux=True)(inputs[: columns.start], inputs[columns.stop :])
        return result, [*slopes[0], *[jnp.zeros_like(result)] * len(family.columns), *slopes[1]]

    return jax.vmap(one, jax.tree.map(lambda a: 0 if jnp.ndim(a) else None, rows))(*rows)
