"""P-values and intervals that hold for a whole family of estimands at once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from scipy import special

from jaxglm.errors import InputError
from jaxglm.inference import multiplicity
from jaxglm.inference.estimands import Columns, with_limits
from jaxglm.inference.largest_t import LargestT
from jaxglm.inference.limits import critical_value
from jaxglm.inference.multivariate_t import MOST_TESTS, multivariate_t
from jaxglm.inference.studentized_range import studentized_range

ADJUSTMENTS = ("tukey", "mvt", *multiplicity.METHODS)

Covariance = Callable[[np.ndarray], np.ndarray]
"""The covariance matrix of the estimands at some positions."""


def adjusted(columns: Columns, adjust: str, level: float, n_families: int, covariance: Covariance) -> Columns:
    """The columns, with p-values and intervals adjusted within each of `n_families` equal runs of rows.

    An estimand without a test does not count. Methods that have no intervals of their own get Bonferroni's.
    """
    if adjust == "none":
        return columns
    p_value, t, df = columns["p_value"].copy(), columns["statistic"], columns["df"]
    runs = np.arange(len(p_value)).reshape(n_families, -1)
    families = [tested for rows in runs if len(tested := rows[np.isfinite(p_value[rows])]) > 1]
    alone = np.full(len(p_value), float(level))
    if adjust in multiplicity.METHODS:
        for rows in families:
            p_value[rows] = multiplicity.p_adjust(p_value[rows], adjust)
            alone[rows] = level ** (1 / len(rows)) if adjust == "sidak" else 1 - (1 - level) / len(rows)
        return with_limits(columns | {"p_value": p_value}, -special.stdtrit(df, (1 - alone) / 2))
    critical = critical_value(level, df)
    for largest, rows in _by_size(families) if adjust == "tukey" else _by_correlation(families, covariance):
        p_value[rows], critical[rows] = largest.p_value(t[rows], df[rows]), largest.critical(level, df[rows])
    return with_limits(columns | {"p_value": p_value}, critical)


def _by_size(families: list[np.ndarray]) -> Iterable[tuple[LargestT, np.ndarray]]:
    """Each studentized range that is needed, and the rows that need it."""
    alike = defaultdict(list)
    for rows in families:
        alike[math.ceil((1 + math.sqrt(1 + 8 * len(rows))) / 2)].append(rows)
    return ((studentized_range(n_means), np.concatenate(rows)) for n_means, rows in alike.items())


def _by_correlation(families: list[np.ndarray], covariance: Covariance) -> Iterable[tuple[LargestT, np.ndarray]]:
    """Each multivariate t that is needed, and the rows that need it. The families of a balanced design share one."""
    found: dict[bytes, tuple[LargestT, list[np.ndarray]]] = {}
    for rows in families:
        if len(rows) > MOST_TESTS:
            raise InputError(
                f"adjust='mvt' takes at most {MOST_TESTS:,} contrasts in a family, and there are {len(rows):,}. "
                "Use adjust='holm' or 'sidak'."
            )
        correlation = _correlation(covariance(rows))
        key = np.rint(correlation * 1e7).astype(np.int32).tobytes()
        if key not in found:
            found[key] = multivariate_t(correlation), []
        found[key][1].append(rows)
    return ((largest, np.concatenate(rows)) for largest, rows in found.values())


def _correlation(covariance: np.ndarray) -> np.ndarray:
    """The correlation matrix, with negative eigenvalues set to 0. A covariance clustered in two ways can have some."""
    sds = np.sqrt(np.diagonal(covariance)).clip(1e-150)
    correlation = covariance / sds / sds[:, None]
    np.fill_diagonal(correlation, 1.0)
    if np.linalg.eigvalsh(correlation)[0] > -1e-9:
        return correlation
    sizes, axes = np.linalg.eigh(correlation)
    return _correlation(axes * sizes.clip(0) @ axes.T)
