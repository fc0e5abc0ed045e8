"""A fit's predictors on the rows of any design, and the delta method for functions of them."""

from functools import cached_property
from typing import Any, Literal

import numpy as np

from jaxglm.design import Design, Matrix
from jaxglm.errors import InputError
from jaxglm.fitting.groups import groups_of
from jaxglm.fitting.record import Record
from jaxglm.inference import mode_uncertainty
from jaxglm.inference.row_products import RowFunction, multiplier, product_lengths, runs, squared_lengths, totals

Random = bool | Literal["marginal"]

LOST_SE = 30.0  # in a separated fit, only an infinite coefficient gives a predictor a standard error this large


def check_random(random: Any) -> Random:
    if isinstance(random, bool | np.bool_):
        return bool(random)
    if not isinstance(random, str) or random != "marginal":
        raise InputError(f"random must be True, False or 'marginal', not {random!r}.")
    return "marginal"


class RowPredictors:
    """The inputs of the family's functions on each row of a design.

    They are the linear predictor and the raw extra parameters; if `marginal`, also the SD of the random part.
    Uncertainty is carried as loadings: the change of a value along each column of `fit.cov_root`.
    """

    def __init__(self, fit: Record, design: Design, random: Random) -> None:
        self.fit, self.design, self.n_rows = fit, design, design.n_rows
        self.conditional = random is True and fit.is_mixed
        self.marginal = random == "marginal" and fit.is_mixed and not fit.is_linear
        self._variances: dict[int, np.ndarray] = {}
        self.matrices: list[Matrix | None] = [design.fixed, *map(design.submodels.get, fit.family.extra_names)]

    @cached_property
    def groups(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each grouping factor's codes, -1 for an unseen level, and its (rows, k) columns."""
        return {group.name: (group.factor.codes, group.dense()) for group in groups_of(self.design)}

    @cached_property
    def inputs(self) -> list[Any]:
        coefs = [self.fit.beta, *self.fit.raw_extras.values()]
        values = [float(c) if m is None else m.times(c) for m, c in zip(self.matrices, coefs)]
        if self.design.offset is not None:
            values[0] += self.design.offset
        if self.conditional:
            for name, (codes, z) in self.groups.items():  # an unseen level takes the last row, of zeros
                values[0] += np.einsum("ik,ik->i", z, np.pad(self.fit.modes[name], [(0, 1), (0, 0)]).take(codes, 0))
        return [*values, np.sqrt(self.unknown_variance)] if self.marginal else values

    @cached_property
    def unknown_variance(self) -> np.ndarray:
        """z'Sz, summed over the factors whose effect on the row is not known."""
        total = np.zeros(self.n_rows)
        for name, (codes, z) in self.groups.items():
            rows = np.flatnonzero(codes < 0) if self.conditional else slice(None)
            variance = np.einsum("ia,ab,ib->i", z[rows], self.fit.covariances[name], z[rows]).clip(0)
            if name in self.fit.diagnostics.undetermined and len(variance):
                variance[~mode_uncertainty.is_determined(self.fit, name, z[rows])] = np.nan
            total[rows] += variance
        return total

    @cached_property
    def estimable(self) -> np.ndarray:
        """Whether the data determine the row's predictors, whatever values the aliased coefficients take."""
        found = np.ones(self.n_rows, bool)
        for name, null in self.fit.null_spaces.items():
            if null.size:
                found &= product_lengths(self.design.submodels[name] if name else self.design.fixed, null) < 1
        return found

    def lost(self, index: int = 0) -> np.ndarray:
        """Whether separation leaves this input with no finite estimate on the row."""
        matrix = self.matrices[index]
        if matrix is None or not self.fit.diagnostics.infinite:
            return np.zeros(self.n_rows, bool)
        return ~(product_lengths(matrix, self._roots[index]) < LOST_SE**2)

    @cached_property
    def _roots(self) -> list[np.ndarray]:
        widths = [1 if matrix is None else matrix.n_columns for matrix in self.matrices]
        return np.split(self.fit.cov_root, np.cumsum(widths[:-1]))

    @cached_property
    def _sd_loadings(self) -> RowFunction:
        roots = mode_uncertainty.varcorr_roots(self.fit)
        twice = np.where(self.inputs[-1] > 0, 2 * self.inputs[-1], np.inf)[:, None]

        def loadings(span: slice) -> np.ndarray:
            listed = zip(self.groups.values(), roots)
            return sum(np.einsum("ia,ib,abm->im", z[span], z[span], root) for (_, z), root in listed) / twice[span]

        return loadings

    def _loadings(self, index: int) -> RowFunction:
        if index == len(self.matrices):
            return self._sd_loadings
        matrix, root = self.matrices[index], self._roots[index]
        return (lambda span: root) if matrix is None else multiplier(matrix, root)

    @cached_property
    def _with_modes(self) -> tuple[RowFunction, np.ndarray]:
        """The loadings of x'beta + z'b, and the variance of z'b given the parameters."""
        fit, modes = self.fit, mode_uncertainty.Modes(self.fit, self.fit.row_weights)
        fitted = self.design is fit.setup.design
        rows = modes.fitted_rows if fitted else modes.standardised(list(self.groups.values()))
        variance = modes.variances(rows).clip(0) * fit.effects_scale**2
        loadings = modes.loadings(self._loadings(0), fit.setup.problem.split(fit.x_root).coefs[0], rows)
        return loadings, variance if fitted else variance + self.unknown_variance

    def input_variance(self, index: int = 0) -> np.ndarray:
        """The variance of one input that has a formula."""
        matrix = self.matrices[index]
        assert matrix is not None
        if self.fit.diagnostics.separated_groups:
            return np.full(self.n_rows, np.nan)
        if index not in self._variances:
            if index or not self.conditional or not self.n_rows:
                self._variances[index] = product_lengths(matrix, self._roots[index])
            else:
                loadings, rest = self._with_modes
                self._variances[index] = squared_lengths(loadings, self.n_rows, len(self.fit.cov_root)) + rest
        return self._variances[index]

    def variance(self, slopes: dict[int, Any]) -> np.ndarray:
        """The variance of a quantity of each row, from its derivatives in the inputs at these positions."""
        if self.fit.diagnostics.separated_groups:
            return np.full(self.n_rows, np.nan)
        slopes = {index: slope for index, slope in slopes.items() if np.any(slope)}
        if not slopes or not self.n_rows:
            return np.zeros(self.n_rows)
        rows, rest = {index: self._loadings(index) for index in slopes}, None
        if self.conditional and 0 in slopes:
            rows[0], rest = self._with_modes

        def loadings(span: slice) -> np.ndarray:
            first, *others = (np.broadcast_to(slopes[j], self.n_rows)[span, None] * rows[j](span) for j in slopes)
            return sum(others, first)

        variance = squared_lengths(loadings, self.n_rows, len(self.fit.cov_root))
        return variance if rest is None else variance + slopes[0] ** 2 * rest

    def total_loadings(self, slopes: list[np.ndarray]) -> np.ndarray:
        """The loadings of a sum over the rows, from its derivatives in each input, with the modes held fixed."""
        total = np.zeros(self.fit.cov_root.shape[1])
        for matrix, root, slope in zip(self.matrices, self._roots, slopes):
            if slope.any():
                total += slope.sum() * root[0] if matrix is None else totals(matrix, slope) @ root
        if self.marginal:
            total += sum(slopes[-1][span] @ self._sd_loadings(span) for span in runs(self.n_rows, len(total)))
        return total
