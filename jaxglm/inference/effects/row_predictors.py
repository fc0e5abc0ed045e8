"""A fit's predictors on the rows of any design, and the delta method for functions of them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxglm.design import Design, Matrix
from jaxglm.design.row_products import RowFunction, multiplier, product_lengths, runs, squared_lengths, totals
from jaxglm.errors import InputError
from jaxglm.fitting import MEAN, Record, Uncertainty, groups_of

Random = bool | Literal["marginal"]

LOST_SE = 30.0  # in a separated fit, only an infinite coefficient gives a predictor a standard error this large


def check_random(random: Any) -> Random:
    if isinstance(random, bool | np.bool_):
        return bool(random)
    if not isinstance(random, str) or random != "marginal":
        raise InputError(f"random must be True, False or 'marginal', not {random!r}.")
    return "marginal"


def input_of(fit: Record, predictor: str) -> int:
    """The position among the inputs of the `MEAN`'s predictor or an extra parameter."""
    return 0 if predictor == MEAN else 1 + fit.family.extra_names.index(predictor)


def random_inputs(fit: Record) -> tuple[int, ...]:
    """The positions of the inputs that have random effects."""
    return tuple(sorted({input_of(fit, bar.target) for bar in fit.recipe.bars}))


class _Effects(NamedTuple):
    """A grouping factor on some rows, with its estimates. `z` is (rows, k), and `own` has each input's columns."""

    group: Any
    estimates: Any
    z: np.ndarray
    own: dict[int, Any]


class RowPredictors:
    """The inputs of the family's functions on each row of a design.

    They are the linear predictor, the raw extra parameters and the family's columns; if `marginal`, also the lower
    triangle of the covariance of the random parts. Uncertainty is carried as loadings: the change of a value along
    each column of a matrix that has a row for each stacked parameter, such as the root of their covariance.

    Attributes:
        mixed: The positions of the inputs that have random effects.
        pairs: For each entry of the triangle, the positions of the two inputs whose covariance it is.
        by_visit: The position of log sigma if it is to include each visit's or arm's own ratio, and otherwise None.
    """

    def __init__(
        self, fit: Record, design: Design, random: Random, uncertainty: Uncertainty | None = None, ratios: bool = False
    ) -> None:
        self.fit, self.design, self.n_rows, self.mixed = fit, design, design.n_rows, random_inputs(fit)
        self.conditional = random is True and bool(self.mixed)
        self.marginal = random == "marginal" and bool(self.mixed)
        self.matrices: list[Matrix | None] = [design.fixed, *map(design.submodels.get, fit.family.extra_names)]
        self.n_plain = len(self.matrices) + len(fit.family.columns)
        self.pairs = [(i, j) for i in self.mixed for j in self.mixed if j <= i]
        self._modelled = [index for index, matrix in enumerate(self.matrices) if matrix is not None]
        self._variances: dict[int, np.ndarray] = {}
        self._given_uncertainty = uncertainty
        self.by_visit = input_of(fit, "sigma") if ratios else None
        self.reads_theta = self.marginal or ratios

    @cached_property
    def _log_ratios(self) -> Any:
        return self.fit.likelihood.log_sd_ratios(self.design)

    @cached_property
    def _effects(self) -> list[_Effects]:
        found = []
        for group in groups_of(self.design):
            targets = np.array([input_of(self.fit, target) for term in group.terms for target in term.targets])
            own = {i: slice(None) if (targets == i).all() else np.flatnonzero(targets == i) for i in self.mixed}
            found.append(_Effects(group, self.fit.estimates.groups[group.name], group.dense(), own))
        return found

    @cached_property
    def inputs(self) -> list[Any]:
        estimates = self.fit.estimates
        coefs = [estimates.predictors[MEAN].finite, *estimates.raw_extras]
        values: list[Any] = [float(c) if m is None else m.times(c) for m, c in zip(self.matrices, coefs)]
        if self.design.offset is not None:
            values[0] += self.design.offset
        if self.by_visit:
            values[self.by_visit] += self._log_ratios.values
        for group, of_group, z, own in self._effects if self.conditional else ():
            effects = of_group.effects_on(group)
            for index, columns in own.items():
                values[index] += np.einsum("ik,ik->i", z[:, columns], effects[:, columns])
        values += [self.design.columns.get(name, np.ones(self.n_rows)) for name in self.fit.family.columns]
        return [*values, *self.unknown_covariance.values()] if self.marginal else values

    @cached_property
    def unknown_covariance(self) -> dict[tuple[int, int], np.ndarray]:
        """For each of `pairs`, z'Sz summed over the factors whose effect on the row is not known."""
        totals = {pair: np.zeros(self.n_rows) for pair in self.pairs}
        for group, of_group, z, own in self._effects:
            rows = np.flatnonzero(of_group.unknown(group)) if self.conditional else slice(None)
            z, scales = z[rows], np.broadcast_to(of_group.scales_on(group), self.n_rows)[rows]
            if group.name in self.fit.diagnostics.undetermined and len(z):
                scales = np.where(_is_determined(self.fit, group.name, z), scales, np.nan)
            for i, j in self.pairs:
                found = np.einsum("ia,ab,ib->i", z[:, own[i]], of_group.covariance[own[i]][:, own[j]], z[:, own[j]])
                totals[i, j][rows] += scales * (found.clip(0) if i == j else found)
        return totals

    @cached_property
    def estimable(self) -> np.ndarray:
        """Whether the data determine the row's predictors, whatever values the aliased coefficients take."""
        found = np.ones(self.n_rows, bool)
        for name, own in self.fit.estimates.predictors.items():
            if (null := own.null_space).size:
                found &= product_lengths(self.design.matrices[name], null) < 1
        return found

    def lost(self, inputs: Iterable[int]) -> np.ndarray:
        """For each row, whether separation leaves any of the inputs at these positions with no finite estimate."""
        found = np.zeros(self.n_rows, bool)
        if not (self.fit.diagnostics.infinite and self.fit.separated):
            return found
        for index in inputs:
            if (matrix := self.matrices[index]) is not None:
                found |= ~(product_lengths(matrix, self._parts(self.fit.cov_root)[index]) < LOST_SE**2)
        return found

    def _parts(self, stacked: np.ndarray) -> list[np.ndarray]:
        """Split a matrix over the stacked parameters into the rows for each input, and last those for theta."""
        return np.split(stacked, np.cumsum([1 if m is None else m.n_columns for m in self.matrices]))

    def _theta_gradients(self, pair: tuple[int, int], span: slice) -> np.ndarray:
        """The gradient in theta of one entry of the random parts' covariance, on these rows."""
        total: Any = 0.0
        for (group, of_group, z, own), slopes in zip(self._effects, self._covariance_gradients):
            first, second = own[pair[0]], own[pair[1]]
            found = np.einsum("ia,ib,abm->im", z[span, first], z[span, second], slopes[first][:, second])
            total += found * np.broadcast_to(of_group.scales_on(group), self.n_rows)[span, None]
        return total * self.fit.likelihood.effects_scale**2

    def theta_gradients(self, derivatives: list[np.ndarray], span: slice) -> np.ndarray:
        """The gradient in theta of a quantity on these rows, from its derivatives in each input, if `reads_theta`."""
        listed = zip(self.pairs, derivatives[self.n_plain :])
        found = [by_row[span, None] * self._theta_gradients(pair, span) for pair, by_row in listed]
        if self.by_visit:
            entries = np.arange(self._log_ratios.n_theta)
            found = [np.pad(each, [(0, 0), (0, len(entries) - each.shape[1])]) for each in found]
            found.append(derivatives[self.by_visit][span, None] * (self._log_ratios.positions[span, None] == entries))
        return np.sum(found, axis=0)

    @cached_property
    def _covariance_gradients(self) -> list[np.ndarray]:
        return self.fit.likelihood.conditional_modes().covariance_gradients()

    def _loadings(self, index: int, stacked: np.ndarray, *, moving_modes: bool = True) -> RowFunction:
        """The loadings of one input. The modes move with the coefficients, unless `moving_modes` is False."""
        parts = self._parts(stacked)
        if index >= self.n_plain:
            return lambda span: self._theta_gradients(self.pairs[index - self.n_plain], span) @ parts[-1]
        matrix = self.matrices[index]
        fixed = (lambda span: parts[index]) if matrix is None else multiplier(matrix, parts[index])
        if index == self.by_visit:
            of_ratios = np.vstack([parts[-1], np.zeros(stacked.shape[1])])
            return lambda span: fixed(span) + of_ratios[self._log_ratios.positions[span]]
        if index not in self.mixed or not self.conditional or not moving_modes:
            return fixed
        modes, rows = self._modes
        return modes.loadings(fixed, [parts[j] for j in self._modelled], rows, self._modelled.index(index))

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
        return modes, modes.fitted_rows if self.design is self.fit.design else modes.on_rows(groups_of(self.design))

    @cached_property
    def _mode_covariance(self) -> dict[tuple[int, int], np.ndarray]:
        modes, rows = self._modes
        targets = [self._modelled[target] for target in modes.targets]
        found = modes.variances(rows).reshape(len(targets), len(targets), -1) * self.fit.likelihood.modes_scale
        return {(i, j): found[targets.index(i), targets.index(j)] for i, j in self.pairs}

    def mode_variance(self, derivatives: dict[int, Any]) -> Any:
        """What z'b adds to a quantity's variance given the parameters, over the groups that the fit saw."""
        if not self.conditional or not self.n_rows or derivatives.keys().isdisjoint(self.mixed):
            return 0.0
        return _quadratic(derivatives, self._mode_covariance)

    def unknown_variance(self, derivatives: dict[int, Any]) -> Any:
        """What the random effects that are not known, such as those of a new group, add to a quantity's variance."""
        return _quadratic(derivatives, self.unknown_covariance)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        """The fit's covariance, without the cost of its degrees of freedom."""
        return self._given_uncertainty or self.fit.uncertainty("asymptotic")

    def input_variance(self, index: int) -> np.ndarray:
        """The variance of one input."""
        if index not in self._variances:
            matrix = None if index == self.by_visit else self.matrices[index]
            if matrix is None or self.fit.diagnostics.has_no_errors or (self.conditional and index in self.mixed):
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
        has_unseen = self.conditional and self.design is not self.fit.design
        return variance + self.mode_variance(derivatives) + (self.unknown_variance(derivatives) if has_unseen else 0.0)

    def degrees_of_freedom(self, derivatives: dict[int, Any]) -> Any:
        """The degrees of freedom of a quantity with the modes held: one number, or one for each row."""
        is_lm = self.fit.is_linear and not self.fit.is_mixed
        if self.fit.recipe.memory.old_rules and not is_lm and self.fit.estimates.robust is None:
            return np.inf  # files of format 1 keep their normal intervals
        if self.fit.has_residual_structure and list(derivatives) == [input_of(self.fit, "sigma")]:
            return np.inf  # small-sample rules are for the mean
        rule = self.fit.uncertainty().df
        if rule.basis is None:
            return rule.each(None)
        derivatives = {j: by_row for j, by_row in derivatives.items() if j < len(self.matrices)}
        loadings, found = self._combined(derivatives, rule.basis, moving_modes=False), np.empty(self.n_rows)
        for span in runs(self.n_rows, rule.basis.shape[1]):
            found[span] = rule.each(loadings(span))
        # A row that no coefficient reaches has no error from them, so any number will do.
        return np.where(np.isnan(found), self.fit.df_resid, found)

    def total_gradient(self, derivatives: list[np.ndarray]) -> np.ndarray:
        """The gradient of a sum over the rows in the stacked parameters, from its derivatives in each input.

        The modes are held.
        """
        parts: list[Any] = [
            [by_row.sum()] if matrix is None else totals(matrix, by_row) if by_row.any() else np.zeros(matrix.n_columns)
            for matrix, by_row in zip(self.matrices, derivatives)
        ]
        if self.reads_theta:
            parts.append(sum(self.theta_gradients(derivatives, span).sum(0) for span in runs(self.n_rows, 16)))
        return np.concatenate(parts)


def _quadratic(derivatives: dict[int, Any], triangle: dict[tuple[int, int], np.ndarray]) -> Any:
    """d'Cd on each row, from the lower triangle of C."""
    terms = (
        (1 + (i != j)) * derivatives[i] * derivatives[j] * entry
        for (i, j), entry in triangle.items()
        if i in derivatives and j in derivatives
    )
    return np.maximum(sum(terms), 0.0)


def _is_determined(fit: Record, name: str, z: np.ndarray) -> np.ndarray:
    """Whether each row's z'Sz is known though some entries of S are not: whether it follows from the fitted rows'."""
    first, second = np.divmod(fit.diagnostics.undetermined[name], z.shape[1])
    fitted = next(group for group in fit.likelihood.groups if group.name == name).dense()
    sizes = np.linalg.norm(fitted, axis=0)
    seen, wanted = ((rows / sizes)[:, first] * (rows / sizes)[:, second] for rows in (fitted, z))
    left = wanted - wanted @ (np.linalg.pinv(seen, 1e-10) @ seen)
    return np.linalg.norm(left, axis=1) <= 1e-6 * np.linalg.norm(wanted, axis=1)
