"""`fit.check_basis()`: whether a smooth's k was too small to follow the data."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from jaxglm.design.smooths import Smooth
from jaxglm.display.tables import Table
from jaxglm.fitting import MEAN, Record, scaled_residuals, smooth_label
from jaxglm.inference.wald.smooths import check_has_smooths
from jaxglm.runtime.arguments import check_count, seed_words

_MOST_ROWS = 5_000
_NEIGHBOURS = 3


def check_basis(self: Record, n: int = 400, seed: int = 0) -> Table:
    """Look for a pattern that is left in the residuals along each smooth's variables, as mgcv's `k.check` does.

    Args:
        n: The number of shuffles of the residuals that give the p-value.
        seed: For those, and for the choice of 5,000 rows from a longer table.

    Returns:
        A row for each smooth. `k` is its number of columns, and so the most that `edf` can be. `k_index` is half the
        mean squared difference between neighbours' deviance residuals, over their mean square. If it is well below 1,
        with a small `p_value` and `edf` near `k`, refit with a larger k.
    """
    check_has_smooths(self, "check_basis")
    n, random, design = check_count(n, 1, "n"), np.random.default_rng(seed_words(seed)), self.design
    rows = np.sort(random.choice(design.n_rows, min(design.n_rows, _MOST_ROWS), replace=False))
    residuals, tests, found = _residuals(self, rows), self.smooth_tests, {}
    named = partial(smooth_label, self.family)
    for owner, matrix in design.matrices.items():
        for smooth in matrix.smooths:
            found[named(owner, smooth.label)] = smooth.width, *_index(residuals[owner], _pairs(smooth, rows), n, random)
    for term in design.random:
        for smooth, owner in zip(term.matrix.smooths, term.targets):
            width = smooth.width * len(term.factor.levels)
            found[named(owner, smooth.label)] = width, *_index(residuals[owner], _pairs(smooth, rows), n, random)
    k, index, p_value = np.array([found.get(name, (np.nan,) * 3) for name in tests.labels], float).T
    columns = {"k": pd.array(k, dtype="Int64"), "edf": tests.edf, "k_index": index, "p_value": p_value}
    notes = ["A small p-value with edf near k suggests a larger k. With edf far below k, look for another cause."]
    return Table.of(columns, "Basis dimensions", notes, pd.Index(tests.labels, object))


def _residuals(fit: Record, rows: np.ndarray) -> dict[str, np.ndarray]:
    """For each predictor, the residuals in which too stiff a smooth would leave a pattern.

    They are signed residuals for the mean, and their centred sizes for a submodel.
    """
    family, owners = fit.family, list(fit.estimates.predictors)
    if family.multinomial:
        return dict(zip(owners, scaled_residuals(fit.likelihood, "pearson")[1:, rows]))
    # Deviance residuals leave the dispersion out, so they would show a spread that a submodel has accounted for.
    has_spread = family.dispersion in owners and family.uncensored is family
    signed = scaled_residuals(fit.likelihood, "pearson" if has_spread else "deviance")[rows]
    sizes = np.abs(signed) - np.abs(signed).mean()
    return {owner: signed if owner == MEAN and signed.min() < 0 else sizes for owner in owners}


def _pairs(smooth: Smooth, rows: np.ndarray) -> Sequence[np.ndarray]:
    """Neighbours among the rows: successive ones along one variable, or else each row with its three nearest."""
    points = np.column_stack([x[rows] for x in smooth.points])
    if points.shape[1] == 1:
        order = np.argsort(points[:, 0], kind="stable")
        return order[:-1], order[1:]
    from scipy.spatial import KDTree

    if len(smooth.basis.margins) > 1:  # a tensor's variables have no common unit
        points = points / np.where(points.std(0) > 0, points.std(0), 1)
    nearest = KDTree(points).query(points, min(_NEIGHBOURS + 1, len(points)))[1]
    own = np.broadcast_to(np.arange(len(points))[:, None], nearest.shape)
    return own[nearest != own], nearest[nearest != own]


def _index(
    residuals: np.ndarray, pairs: Sequence[np.ndarray], n: int, random: np.random.Generator
) -> tuple[float, ...]:
    def variance(values: np.ndarray) -> float:
        return np.mean((values[pairs[0]] - values[pairs[1]]) ** 2) / 2

    if not (size := np.mean(residuals**2)) > 0:
        return np.nan, np.nan
    observed = variance(residuals)
    lower = sum(variance(random.permutation(residuals)) <= observed for _ in range(n))
    return observed / size, (lower + 1) / (n + 1)
