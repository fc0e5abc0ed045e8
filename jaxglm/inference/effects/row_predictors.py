"""A fit's predictors on the rows of any design, and the delta method for functions of them."""

from functools import cached_property
from typing import Any, Literal

import numpy as np

from jaxglm.design import Design, Matrix
from jaxglm.design.row_products import RowFunction, multiplier, product_lengths, runs, squared_lengths, totals
from jaxglm.errors import InputError
from jaxglm.fitting import Record, Uncertainty, groups_of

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
    Uncertainty is carried as loadings: the change of a value along each column of a matrix that has a row for each
    stacked parameter, such as the root of their covariance.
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
        coefs = [self.fit.beta, *self.fit.estimates.raw_extras]
        values = [float(c) if m is None else m.times(c) for m, c in zip(self.matrices, coefs)]
        if self.design.offset is not None:
            values[0] += self.design.offset
        if self.conditional:
            for name, (codes, z) in self.groups.items():  # an unseen level takes the last row, of zeros
                values[0] += np.einsum(
                    "ik,ik->i", z, np.pad(self.fit.estimates.groups[name].modes, [(0, 1), (0, 0)]).take(codes, 0)
                )
        return [*values, np.sqrt(self.unknown_variance)] if self.marginal else values

    @cached_property
    def unknown_variance(self) -> np.ndarray:
        """z'Sz, summed over the factors whose effect on the row is not known."""
        total = np.zeros(self.n_rows)
        for name, (codes, z) in self.groups.items():
            rows = np.flatnonzero(codes < 0) if self.conditional else slice(None)
            variance = np.einsum("ia,ab,ib->i", z[rows], self.fit.estimates.groups[name].covariance, z[rows]).clip(0)
            if name in self.fit.diagnostics.undetermined and len(variance):
                variance[~_is_determined(self.fit, name, z[rows])] = np.nan
            total[rows] += variance
        return total

    @cached_property
    def estimable(self) -> np.ndarray:
        """Whether the data determine the row's predictors, whatever values the aliased coefficients take."""
        found = np.ones(self.n_rows, bool)
        for name, own in self.fit.estimates.predictors.items():
            if (null := own.null_space).size:
                found &= product_lengths(self.design.submodels[name] if name else self.design.fixed, null) < 1
        return found

    def lost(self, index: int = 0) -> np.ndarray:
        """Whether separation leaves this input with no finite estimate on the row."""
        matrix = self.matrices[index]
        if matrix is None or not self.fit.diagnostics.infinite:
            return np.zeros(self.n_rows, bool)
        return ~(product_lengths(matrix, self._parts(self.fit.cov_root)[index]) < LOST_SE**2)

    def _parts(self, stacked: np.ndarray) -> list[np.ndarray]:
        """The rows for each input, and last those of theta."""
        return np.split(stacked, np.cumsum([1 if m is None else m.n_columns for m in self.matrices]))

    def sd_gradients(self, span: slice) -> np.ndarray:
        """Of the random part's SD on these rows, in theta."""
        listed = zip(self.groups.values(), self._covariance_gradients)
        twice = np.where(self.inputs[-1][span] > 0, 2 * self.inputs[-1][span], np.inf)[:, None]
        return sum(np.einsum("ia,ib,abm->im", z[span], z[span], gradient) for (_, z), gradient in listed) / twice

    @cached_property
    def _covariance_gradients(self) -> list[np.ndarray]:
        return self.fit.likelihood.conditional_modes().covariance_gradients()

    def _loadings(self, index: int, stacked: np.ndarray, *, moving_modes: bool = True) -> RowFunction:
        """Those of one input. The modes move with the coefficients, unless they are held."""
        part = self._parts(stacked)[index]
        if index == len(self.matrices):
            return lambda span: self.sd_gradients(span) @ part
        if (matrix := self.matrices[index]) is None:
            return lambda span: part
        if index or not self.conditional or not moving_modes:
            return multiplier(matrix, part)
        modes, rows = self._modes
        return modes.loadings(multiplier(matrix, part), part, rows)

    def _combined(self, derivatives: dict[int, Any], stacked: np.ndarray, *, moving_modes: bool = True) -> RowFunction:
        """The loadings of a quantity of each row, from its derivatives in the inputs at these positions."""
        rows = {index: self._loadings(index, stacked, moving_modes=moving_modes) for index in derivatives}

        def loadings(span: slice) -> np.ndarray:
            first, *others = (
                np.broadcast_to(derivatives[j], self.n_rows)[span, None] * rows[j](span) for j in derivatives
            )
            return sum(others, first)

        return loadings

    @cached_property
    def _modes(self) -> tuple[Any, Any]:
        """The random effects given the data, and these rows as their methods take them."""
        modes = self.fit.likelihood.conditional_modes()
        return modes, modes.fitted_rows if self.design is self.fit.design else modes.standardised(
            [*self.groups.values()]
        )

    @cached_property
    def mode_variance(self) -> Any:
        """The variance of z'b given the parameters, over the groups that the fit saw."""
        if not self.conditional or not self.n_rows:
            return 0.0
        modes, rows = self._modes
        return modes.variances(rows).clip(0) * self.fit.likelihood.effects_scale**2

    @cached_property
    def _effects_variance(self) -> Any:
        """What the random effects add to the variance of the linear predictor."""
        has_unseen = self.conditional and self.design is not self.fit.design
        return self.mode_variance + (self.unknown_variance if has_unseen else 0.0)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        """The fit's covariance, without the cost of its degrees of freedom."""
        return self.fit.uncertainty("asymptotic")

    def input_variance(self, index: int = 0) -> np.ndarray:
        """The variance of one input that has a formula."""
        matrix = self.matrices[index]
        assert matrix is not None
        if index not in self._variances:
            if self.fit.diagnostics.has_no_errors or (self.conditional and not index):
                self._variances[index] = self.variance({index: 1.0})
            else:
                squares = self._uncertainty.variances(lambda root: product_lengths(matrix, self._parts(root)[index]))
                self._variances[index] = squares
        return self._variances[index]

    def variance(self, derivatives: dict[int, Any]) -> np.ndarray:
        """The variance of a quantity of each row, from its derivatives in the inputs at these positions."""
        if self.fit.diagnostics.has_no_errors:
            return np.full(self.n_rows, np.nan)
        derivatives = {index: by_row for index, by_row in derivatives.items() if np.any(by_row)}
        if not derivatives or not self.n_rows:
            return np.zeros(self.n_rows)
        variance = self._uncertainty.variances(
            lambda root: squared_lengths(self._combined(derivatives, root), self.n_rows, len(root))
        )
        return variance + derivatives[0] ** 2 * self._effects_variance if 0 in derivatives else variance

    def degrees_of_freedom(self, derivatives: dict[int, Any]) -> Any:
        """Those of the same quantity with the modes held: one number, or one for each row."""
        is_lm = self.fit.is_linear and not self.fit.is_mixed
        if self.fit.recipe.memory.old_rules and not is_lm and self.fit.estimates.robust is None:
            return np.inf  # files of format 1 keep their normal intervals
        rule = self.fit.uncertainty().df
        if rule.basis is None:
            return rule.each(None)
        loadings, found = self._combined(derivatives, rule.basis, moving_modes=False), np.empty(self.n_rows)
        for span in runs(self.n_rows, rule.basis.shape[1]):
            found[span] = rule.each(loadings(span))
        # A row that no coefficient reaches has no error from them, so any number will do.
        return np.where(np.isnan(found), self.fit.df_resid, found)

    def total_gradient(self, derivatives: list[np.ndarray]) -> np.ndarray:
        """Of a sum over the rows in the stacked parameters, from its derivatives in each input. The modes are held."""
        parts: list[Any] = [
            [by_row.sum()] if matrix is None else totals(matrix, by_row) if by_row.any() else np.zeros(matrix.n_columns)
            for matrix, by_row in zip(self.matrices, derivatives)
        ]
        if self.marginal:
            parts.append(sum(derivatives[-1][span] @ self.sd_gradients(span) for span in runs(self.n_rows, 16)))
        return np.concatenate(parts)


def _is_determined(fit: Record, name: str, z: np.ndarray) -> np.ndarray:
    """Whether each row's z'Sz is known though some entries of S are not: whether it follows from the fitted rows'."""
    first, second = np.divmod(fit.diagnostics.undetermined[name], z.shape[1])
    fitted = next(group for group in fit.likelihood.groups if group.name == name).dense()
    sizes = np.linalg.norm(fitted, axis=0)
    seen, wanted = ((rows / sizes)[:, first] * (rows / sizes)[:, second] for rows in (fitted, z))
    left = wanted - wanted @ (np.linalg.pinv(seen, 1e-10) @ seen)
    return np.linalg.norm(left, axis=1) <= 1e-6 * np.linalg.norm(wanted, axis=1)
