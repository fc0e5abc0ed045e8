"""The coefficients of a fit and their covariance."""

from functools import cached_property

import numpy as np
import pandas as pd

from jaxglm.fitting import uncertainty
from jaxglm.fitting.goodness import Goodness


class FixedPart(Goodness):
    """The part of `Record` that holds the fixed effects."""

    @cached_property
    def names(self) -> pd.Index:
        return pd.Index(self.setup.columns[0].names[self.family.ordinal :], object)

    @cached_property
    def beta(self) -> np.ndarray:
        """A finite coefficient for every column of the model matrix, to compute with: 0 where aliased."""
        return np.nan_to_num(self.setup.columns[0].coef(self.setup.problem.split(self.solution.x).coefs[0]))

    @cached_property
    def beta_cov(self) -> np.ndarray:
        """The covariance of `beta`, with zeros where aliased and huge variances where separated."""
        mean, width = self.setup.columns[0], self.setup.columns[0].predictor.width
        covariance = np.zeros((len(mean.names),) * 2)
        covariance[mean.kept[:, None], mean.kept] = mean.to_coef @ self.x_cov[:width, :width] @ mean.to_coef.T
        return covariance

    @cached_property
    def x_cov(self) -> np.ndarray:
        """The covariance of the solver's parameters. In a Gaussian or classical model, of the mean's part alone."""
        problem, solution, width = self.setup.problem, self.solution, self.setup.columns[0].predictor.width
        if self.diagnostics.at_edge:
            return np.full((width if self.is_classical else len(solution.x),) * 2, np.nan)
        if not (self.is_linear or self.is_classical):
            return self.x_cov_observed
        scale = self.dispersion if self.has_pearson_dispersion else 1.0
        if self.is_linear:
            information = solution.by_products["precision"]
            if not self.is_mixed:
                information = information * np.exp(2 * problem.split(solution.x).shared[0])
        elif uncertainty.has_observed_equal_expected(problem):
            if solution.converged and not self.separated:
                return solution.inverse
            information = solution.curvature
        else:
            at_unit_dispersion = np.append(solution.x[:width], 0.0) if self.has_pearson_dispersion else solution.x
            information = uncertainty.expected_information_at(problem, at_unit_dispersion)
        return scale * self._inverse(information)

    @cached_property
    def x_cov_observed(self) -> np.ndarray:
        """The inverse observed information in all of the solver's parameters."""
        if self.exact.converged and not self.diagnostics.terms and not self.diagnostics.at_limit:
            return self.exact.inverse
        return self._inverse(self.exact.curvature)

    def _inverse(self, information: np.ndarray) -> np.ndarray:
        problem = self.setup.problem
        width = problem.predictors[0].width
        if self.diagnostics.infinite:  # the ridge keeps the infinite variances from swamping the finite ones' digits
            ridge = 1e-9 * max(np.diagonal(information)[:width].max(), 1)
            information = information + np.diag(ridge * (np.arange(len(information)) < width))
        return uncertainty.invert_information(information, problem.free[: len(information)], width)

    @cached_property
    def _has_se(self) -> np.ndarray:
        mean = self.setup.columns[0]
        known = np.zeros(len(mean.names), bool)
        known[mean.kept] = not self.diagnostics.separated_groups
        if self.diagnostics.infinite:
            known &= [name not in self.diagnostics.infinite for name in mean.names]
        return known

    @cached_property
    def coef(self) -> pd.Series:
        """The fixed effects: NaN for an aliased column, and infinite where separation leaves no finite estimate."""
        return self._coefficients(0, "", self.names)

    def _coefficients(self, position: int, prefix: str, names: pd.Index) -> pd.Series:
        columns = self.setup.columns[position]
        values = columns.coef(self.setup.problem.split(self.solution.x).coefs[position])
        if self.diagnostics.infinite:
            values = np.array([self.diagnostics.infinite.get(prefix + n, v) for n, v in zip(columns.names, values)])
        return pd.Series(values[len(values) - len(names) :], names, name="estimate", copy=False)

    @cached_property
    def vcov(self) -> pd.DataFrame:
        covariance = np.where(self._has_se & self._has_se[:, None], self.beta_cov, np.nan)
        return pd.DataFrame(covariance[self.family.ordinal :, self.family.ordinal :], self.names, self.names)

    @cached_property
    def se(self) -> pd.Series:
        values = np.sqrt(np.where(self._has_se, np.diagonal(self.beta_cov), np.nan))
        return pd.Series(values[self.family.ordinal :], self.names, name="se", copy=False)

    @cached_property
    def submodel_coef(self) -> dict[str, pd.Series]:
        """The coefficients of each extra parameter's formula, on its link scale."""
        listed = enumerate(zip(self.setup.submodel_names, self.setup.columns[1:]), 1)
        return {name: self._coefficients(j, f"{name}:", pd.Index(c.names, object)) for j, (name, c) in listed}

    @cached_property
    def submodel_se(self) -> dict[str, pd.Series]:
        """The standard errors of `submodel_coef`."""
        positions, errors = self.setup.problem.split(np.arange(len(self.solution.x))).coefs, {}
        for (name, coef), columns, index in zip(self.submodel_coef.items(), self.setup.columns[1:], positions[1:]):
            variances = np.diagonal(columns.covariance(self.x_cov_observed[index[:, None], index]))
            errors[name] = pd.Series(np.sqrt(variances), coef.index, name="se").where(np.isfinite(coef))
        return errors

    @cached_property
    def raw_extras(self) -> dict[int, np.ndarray]:
        """By position in `family.extra_names`, the link-scale value or a submodel's finite coefficients."""
        problem = self.setup.problem
        coefs, shared, _ = problem.split(self.solution.x)
        full = tuple(np.nan_to_num(columns.coef(part)) for columns, part in zip(self.setup.columns, coefs))
        values = [np.asarray(value) for value in problem.raw(full, shared)]
        if self.has_pearson_dispersion and self.df_resid > 0 and self.dispersion > 0:
            values[0] = np.asarray(self.family.raw_dispersion(self.dispersion))
        return dict(enumerate(values))

    @cached_property
    def x_root(self) -> np.ndarray:
        """A square root of `x_cov` with a row for every parameter of the solver, 0 for those that it leaves out."""
        return np.pad(uncertainty.covariance_root(self.x_cov), [(0, len(self.solution.x) - len(self.x_cov)), (0, 0)])

    @cached_property
    def cov_root(self) -> np.ndarray:
        """R with R R' the joint covariance of `beta` and `raw_extras`, stacked. Sums of squares do not cancel."""
        parts, shared, _ = self.setup.problem.split(self.x_root)
        roots = tuple(np.zeros((len(columns.names), self.x_root.shape[1])) for columns in self.setup.columns)
        for root, columns, part in zip(roots, self.setup.columns, parts):
            root[columns.kept] = columns.to_coef @ part
        return np.vstack([roots[0], *self.setup.problem.raw(roots, shared)])

    @cached_property
    def null_spaces(self) -> dict[str, np.ndarray]:
        """By submodel, with "" for the mean: N such that a row x of the model matrix is estimable if |x N| < 1."""
        mean, *others = self.setup.columns
        spanning = np.append(np.arange(int(self.family.ordinal)), mean.kept)  # thresholds stand for the intercept
        listed = zip(self.setup.submodel_names, others)
        return {"": mean.null_space(spanning)} | {name: columns.null_space(columns.kept) for name, columns in listed}
