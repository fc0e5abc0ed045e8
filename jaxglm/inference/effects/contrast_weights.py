"""The weights and labels of contrasts among a list of means, in the order of R's emmeans."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxglm.design import Levels
from jaxglm.design.factor import label_of
from jaxglm.design.labels import find_typed
from jaxglm.errors import InputError, check_choice

DEFAULT_ADJUSTMENTS = {"pairwise": "tukey", "trt.vs.ctrl": "mvt", "consec": "mvt", "eff": "bh", "poly": "none"}
_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")
_MOST_PAIRED = 1000
_MOST_CONTRASTS = 5_000_000


class Contrasts(NamedTuple):
    """The contrasts among the means of one variable, or of several variables that are taken as one.

    Attributes:
        weights: A sparse matrix with a row for each contrast and a column for each mean.
        centred: Whether the weights apply to the means less their average, which keeps "eff" sparse.
    """

    labels: list[str]
    weights: Any
    centred: bool = False

    @classmethod
    def of(cls, method: Any, means: list[str], ref: Any, reverse: bool, operator: str) -> Self:
        """From a method's name or the caller's weights. `operator` joins the labels of two `means`."""
        from scipy.sparse import csr_array, identity

        n_means, sign = len(means), -1.0 if reverse else 1.0
        if isinstance(method, Mapping | pd.DataFrame):
            rows = [sign * _own_weights(name, weights, means) for name, weights in method.items()]
            if not rows:
                raise InputError("There are no contrasts. Give each a name and weights, as in {'a - b': [1, -1, 0]}.")
            return cls([str(name) for name, _ in method.items()], csr_array(np.array(rows)))
        if not isinstance(method, str):
            raise InputError(
                f"A contrast is a method's name or a dict such as {{'a - b': [1, -1, 0]}}, not {method!r}."
            )
        check_choice("method", method, DEFAULT_ADJUSTMENTS)
        if n_means < 2:
            raise InputError("There is only one mean to compare. Give a covariate several values with at=.")
        if method == "eff":
            return cls([f"{mean} effect" for mean in means], sign * csr_array(identity(n_means)), True)
        if method == "poly":
            weights = sign * _polynomials(n_means)
            return cls(list(_DEGREES[: len(weights)]), csr_array(weights))
        first, second = _pairs(method, means, ref, reverse)
        places = np.tile(np.arange(len(first)), 2), np.append(first, second)
        weights = csr_array((np.repeat([1.0, -1.0], len(first)), places), (len(first), n_means))
        return cls([means[i] + operator + means[j] for i, j in zip(first.tolist(), second.tolist())], weights)

    @property
    def sum_to_zero(self) -> bool:
        return self.centred or bool((abs(self.weights.sum(1)) <= 1e-3 * abs(self.weights).sum(1)).all())


def crossed_weights(factors: Sequence[Contrasts], n_families: int) -> Any:
    """Every combination of the factors' contrasts, the first varying fastest, within each family of means."""
    from scipy.sparse import csr_array, identity, kron

    if (count := n_families * math.prod(len(factor.labels) for factor in factors)) > _MOST_CONTRASTS:
        raise InputError(
            f"That would be {count:,} contrasts; the limit is {_MOST_CONTRASTS:,}. Choose levels with at=."
        )
    matrices = [identity(n_families), *(factor.weights for factor in reversed(factors))]
    return csr_array(reduce(lambda slow, fast: kron(slow, fast, "csr"), matrices))


def _pairs(method: str, means: list[str], ref: Any, reverse: bool) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the means that have the weights 1 and -1."""
    n_means = len(means)
    if method == "pairwise":
        if n_means > _MOST_PAIRED:
            raise InputError(
                f"All pairs can be compared among {_MOST_PAIRED:,} means, and there are {n_means:,}. Compare within "
                "groups with by=, or choose levels with at=."
            )
        first, second = np.tril_indices(n_means, -1) if reverse else np.triu_indices(n_means, 1)
        return first, second
    if method == "consec":
        first, second = np.arange(1, n_means), np.arange(n_means - 1)
    else:
        (control,) = [0] if ref is None else _positions([ref], means, "ref")
        first, second = np.delete(np.arange(n_means), control), np.full(n_means - 1, control)
    return (second, first) if reverse else (first, second)


def cell_label(cell: Any) -> str:
    """The label of a value, or of a tuple with a value for each of several variables."""
    return " ".join(map(label_of, cell)) if isinstance(cell, tuple) else label_of(cell)


def _positions(given: Sequence[Any], means: list[str], role: str) -> np.ndarray:
    if len(set(means)) < len(means):
        raise InputError(f"Two of the means have the same label, so {role} cannot name one. Rename a level.")
    found = find_typed(Levels(means), Levels([cell_label(cell) for cell in given]))
    if found.min() < 0:
        unknown = given[int(found.argmin())]
        raise InputError(f"{role} must name one of the means, {Levels(means).preview(20)}; {unknown!r} does not.")
    return found


def _own_weights(name: Any, given: Any, means: list[str]) -> np.ndarray:
    """The caller's weights for one contrast, matched to the means by label if they have labels and else by position."""
    labelled = isinstance(given, Mapping) or (isinstance(given, pd.Series) and not _is_unlabelled(given.index))
    try:
        weights = np.array([weight for _, weight in given.items()] if labelled else given, float)
    except (TypeError, ValueError):
        weights = np.full(1, np.nan)
    if weights.ndim != 1 or not np.isfinite(weights).all() or not weights.any():
        raise InputError(f"The weights of the contrast {name!r} must be a list of finite numbers that are not all 0.")
    if labelled:
        return np.bincount(_positions(list(given.keys()), means, f"Each label in {name!r}"), weights, len(means))
    if len(weights) != len(means):
        raise InputError(
            f"The contrast {name!r} has {len(weights)} weights, and needs one for each of the {len(means)} means: "
            f"{Levels(means).preview(20)}."
        )
    return weights


def _is_unlabelled(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def _polynomials(n_means: int) -> np.ndarray:
    """Orthogonal polynomials on equally spaced points, each in the smallest whole numbers.

    They are the discrete Chebyshev polynomials, whose recurrence is exact in Python's integers.
    """
    x = np.arange(1 - n_means, n_means, 2).astype(object)
    found = [x**0, x]
    for n in range(1, min(n_means - 1, len(_DEGREES))):
        found.append(((2 * n + 1) * x * found[n] - n * (n_means**2 - n**2) * found[n - 1]) // (n + 1))
    return np.array([values // math.gcd(*values) for values in found[1:]], float)
