"""`Model`: a likelihood and its data as a pytree, in the caller's rows, columns and units."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.design import parse
from jaxglm.errors import InputError, check_choice
from jaxglm.families import Family, Link, resolve
from jaxglm.families.censored import KINDS, with_censoring
from jaxglm.fitting.correlation.visits import named_parameters
from jaxglm.fitting.held import held_values
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.naming import range_names
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification
from jaxglm.jax_layer import evaluation
from jaxglm.jax_layer.checks import as_named, as_numbers, as_response, as_rows, check_support, is_concrete, require_x64
from jaxglm.jax_layer.groups import random_effects
from jaxglm.jax_layer.other_rows import Source, at_positions, on_table
from jaxglm.jax_layer.prepared import TracedArrays
from jaxglm.model.checks import check_options, check_random_effects
from jaxglm.model.params import Params


@dataclass(frozen=True)
class Model(TracedArrays):
    """A GLM or mixed model. Build it with `from_formula` or `from_arrays`, or take a fit's `model`.

    Attributes:
        X: The model matrix, without aliased columns; `names` labels its columns if it came from a formula.
        y: The response: for a family with `trials`, the count of successes. Several columns are shaped (columns, rows).
        submodels: A model matrix for each extra parameter that has its own predictor.
        columns: Those that the family reads, by name.
        source: What `on` needs of the formula. It is no part of the pytree.
    """

    source: Source | None = None

    @staticmethod
    def of(setup: Setup) -> "Model":
        penalties = tuple(own.penalties[:, own.kept] for own in setup.columns[: setup.model.integrated])
        names = (*range_names(setup.design.recipe), *(each.name for each in named_parameters(setup)))
        return Model(**vars(setup.arrays()), penalties=penalties, correlation_names=names, source=Source.of(setup))

    @staticmethod
    def from_formula(formula: str, data: Any, family: Any = "gaussian", link: Any = None, **options: Any) -> "Model":
        """The model that `glm`, `glmer`, `gls` or `gam` would fit, with the same options.

        It is by ML unless `reml=True`, and by Laplace's approximation unless you pass `nagq`. With `nagq="auto"` the
        model is fitted once, to choose its nodes.
        """
        spec = Specification.of(_kind(formula, options), formula, family, link, **{"nagq": 1} | options)
        setup = Setup.build(spec, data)
        return Model.of(Likelihood.maximised(setup).setup if spec.nagq == "auto" else setup)

    @staticmethod
    def from_arrays(
        X: Any,
        y: Any,
        family: str | Family = "gaussian",
        link: str | Link | None = None,
        groups: Sequence[Any] = (),
        *,
        trials: Any = None,
        weights: Any = None,
        offset: Any = None,
        submodels: dict[str, Any] | None = None,
        columns: dict[str, Any] | None = None,
        fixed: dict[str, float] | None = None,
        censored: bool = False,
        reml: bool = False,
        nagq: int = 1,
    ) -> "Model":
        """A model of arrays, all of which may be tracers except the labels in `groups`.

        Args:
            X: It must have full column rank and include its own intercept.
            groups: For each grouping factor, its labels for a random intercept, or `(labels, Z)` for an effect on each
                column of Z. Z may be a dict, with the mean's matrix under "" and others by the name of their submodel.
                A third entry gives another structure than "us", such as "diag".
            columns: Those that the family reads, by name.
            fixed: Extra parameters to hold, on their natural scales.
            censored: Whether y has the columns (low, high, entry), in which an open end and no entry are infinite.
        """
        require_x64()
        family = _sized(resolve(family, link), y)
        if censored:
            family = with_censoring(family, () if is_concrete(y) else KINDS)
        if np.ndim(X) != 2 or not 0 < np.shape(X)[1] <= np.shape(X)[0]:
            raise InputError(f"X must be a matrix with at least as many rows as columns, but has shape {np.shape(X)}.")
        n_rows, submodels, columns = np.shape(X)[0], submodels or {}, columns or {}
        check_options(family, tuple(submodels), nagq)
        if lacking := [name for name in family.columns if name not in columns]:
            raise InputError(f"The {family.name} family reads {lacking[0]!r}. Pass columns={{{lacking[0]!r}: ...}}.")
        extras = dict.fromkeys(family.means[1:] if family.multinomial else ()) | dict.fromkeys(submodels)
        held, is_linear = held_values(fixed, family, extras), family.is_linear and not extras
        predictors = ["", *(name for name in family.extra_names if name in extras)]
        random = random_effects(groups, n_rows, family, predictors, is_linear and not held)
        if random is not None:
            check_random_effects(family, random, nagq)
        model = Model(as_rows("X", X, n_rows, 2), None, None, None, None, extras, random, family, reml, nagq, held=held)
        arrays = {"trials": trials, "weights": weights, "offset": offset, "submodels": submodels, "columns": columns}
        model = model.replace(X=X, y=y, **arrays)
        if is_concrete(y, trials, *columns.values()):
            check_support(model.family, y, trials, columns)
        if not reml or is_linear:
            return model
        penalties = tuple(np.zeros((0, own.shape[1])) for own in model.matrices[: family.n_means])
        return dataclasses.replace(model, integrated=len(penalties), penalties=penalties)

    def replace(self, **arrays: Any) -> "Model":
        """The same model with other arrays for its rows.

        They may be `y`, `X`, `trials`, `weights` and `offset`, and a dict of some of the `columns` or `submodels`.
        """
        require_x64()
        if unknown := arrays.keys() - {"y", "X", "trials", "weights", "offset", "columns", "submodels"}:
            raise InputError(f"replace takes y, X, trials, weights, offset, columns and submodels, not {min(unknown)}.")
        family, n_rows = self.family, self.X.shape[-2]
        if arrays.get("trials") is not None and not family.uses_trials:
            raise InputError(f"The {family.name} family has no trials. For an exposure, use offset=log(exposure).")
        if arrays.get("offset") is not None and family.multinomial:
            raise InputError("A multinomial model has a predictor for each level, so it takes no offset.")
        weights = arrays.get("weights", ())
        if self.correlation_names and self.residuals and is_concrete(weights) and 0 in np.ravel(weights):
            raise InputError("A weight of 0 does not remove a row whose residual is correlated with others. Use on().")
        changes: dict[str, Any] = {
            name: None if arrays[name] is None else as_rows(name, arrays[name], n_rows, 1)
            for name in arrays.keys() & {"trials", "weights", "offset"}
        }
        if "y" in arrays:
            if self.y is None and self.residuals is not None:
                raise InputError("These rows were read for prediction only. Pass on() a table that has the response.")
            changes["family"], changes["y"] = as_response(arrays["y"], family, n_rows)
            if family.multinomial and family.response_width > 1:
                changes["trials"] = changes["y"].sum(0)
        submodels = self.submodels
        if "X" in arrays:
            changes["X"] = X = as_rows("X", arrays["X"], n_rows, 2)
            submodels = dict.fromkeys(submodels, X) if family.multinomial else submodels
        changes["submodels"] = submodels | as_named("submodels", arrays.get("submodels", {}), submodels, n_rows, 2)
        changes["columns"] = self.columns | as_named("columns", arrays.get("columns", {}), family.columns, n_rows, 1)
        return dataclasses.replace(self, **changes)._for_its_widths(self)

    def _for_its_widths(self, old: "Model") -> "Model":
        """Without what described the columns of `old`, if their number has changed."""
        widths = [np.shape(own)[-1:] for own in self.matrices]
        if widths == [np.shape(own)[-1:] for own in old.matrices]:
            return self
        if self.n_smoothing or self.penalty is not None:
            raise InputError("The model's smooths or prior belong to its columns, so their number cannot change.")
        penalties = tuple(np.zeros((0, *width)) for width in widths[: self.integrated])
        return dataclasses.replace(self, names=None, source=None, penalties=penalties)

    def take(self, rows: Any) -> "Model":
        """The model on these of its rows: positions, which may repeat and may be traced, or a known mask or slice.

        On other rows than its own, as with `on`, a model's `loglik` is the plain one at the given coefficients.
        """
        require_x64()
        return dataclasses.replace(self, **at_positions(self, rows), moved=True)

    def on(self, data: Any) -> "Model":
        """The model on the complete rows of another table, with the columns, levels and bases of its own.

        Groups that are new follow the model's own. If the table lacks the response, the model can only predict.
        """
        require_x64()
        if self.source is None:
            raise InputError(
                "Only a model straight from a formula or a fit can read a table, and not one from arrays or one that "
                "has passed through jit or vmap. Build another with Model.from_arrays, or choose rows with take."
            )
        return dataclasses.replace(self, **on_table(self, self.source, data), moved=True)

    def loglik(self, params: Params) -> Array:
        """The log-likelihood with the random effects integrated out, or the criterion that the model is fitted by."""
        return evaluation.loglik(self.observed(), params)

    def sample(self, key: Array, params: Params) -> Array:
        """A new response, with new random effects. Rows of weight 0 keep theirs."""
        return evaluation.sample(self.observed(), key, params)

    def effects(self, params: Params) -> list[Array]:
        """The conditional modes of each grouping factor, shaped (groups, k), in the order of its sorted labels."""
        return evaluation.modes(self.observed(), params)

    def predict(self, params: Params, effects: Sequence[Array] | None = None, type: str = "response") -> Array:
        """Each row's mean (a probability where there are trials, and one for each level where y has levels).

        Args:
            effects: The random effects, as from `effects` of the model that was fitted. By default they are 0.
            type: "response", or "link" for the linear predictor. Where several make the mean, each has a column.
        """
        require_x64()
        check_choice("type", type, ("response", "link"))
        return evaluation.predict(self, params, effects, type)

    def covariances(self, params: Params) -> list[Array]:
        """The covariance matrix of each grouping factor's effects."""
        require_x64()
        if self.random is None:
            return []
        scale = jnp.exp(2 * self.held.get("sigma", params.extra["sigma"][0])) if self.is_linear else 1.0
        relative = self.random.level_covariances(params.theta[: self.random.n_params])
        return [scale * covariance for covariance in relative]

    def correlation_params(self, params: Params) -> dict[str, Array]:
        """The range of each `matern` field, and the parameters of the residual structure, on their natural scales."""
        require_x64()
        start = self.random.n_params if self.random else 0
        values = self.random.with_callers_theta().relation_values(params.theta) if self.random else []
        if self.residuals is not None:
            theta = jnp.asarray(params.theta)[start : start + self.residuals.n_params]
            values.append(self.residuals.natural(self.residuals.standardised_theta(theta)))
        return dict(zip(self.correlation_names, (value for own in values if own is not None for value in own)))

    def family_params(self, params: Params, effects: Sequence[Array] | None = None) -> dict[str, Array]:
        """The extra parameters on their natural scale: one value a row for those with a submodel."""
        require_x64()
        return self.family.natural(evaluation.predictors(self, params, effects)[1])

    def observed(self) -> "Model":
        """The model itself, for a call that needs its response."""
        require_x64()
        if self.y is None:
            raise InputError("This model's table had no response, so it can only predict. Give it one by replace(y=).")
        return self

    def __repr__(self) -> str:
        groups = "" if self.random is None else f", {len(self.random.factors)} grouping factor(s)"
        return f"Model({self.family.name}, {self.family.link.name} link, X of shape {np.shape(self.X)}{groups})"


def _kind(formula: str, options: Mapping[str, Any]) -> str:
    """The `kind` of the specification: the function that would fit the model, or "model" where any would do."""
    named = {name: given for name, given in options.items() if isinstance(given, Mapping)}
    texts = formula, *named.get("submodels", {}).values()
    formulas = [parse(text).given(named.get("functions", ())) for text in texts]
    if any(each.smooth_nodes for each in formulas):
        return "gam"
    if options.get("correlation") is None:
        return "model"
    return "lmer" if any(each.random for each in formulas) else "gls"


def _sized(family: Family, y: Any) -> Family:
    """An ordinal or multinomial family with the levels of y, which holds codes from 0 or a column for each."""
    if not family.has_levels or family.traits.levels is not None:
        return family
    if np.ndim(y) == 2 and family.multinomial:
        return family.with_levels(np.shape(y)[1], counts=True)
    if not is_concrete(y):
        raise InputError(f"With a traced y, give the number of levels: jg.families.{family.name}().with_levels(k).")
    return family.with_levels(int(np.nan_to_num(as_numbers("y", y), posinf=0).max()) + 1)  # gaps are refused later


jax.tree_util.register_dataclass(
    Model,
    data_fields=[each.name for each in fields(TracedArrays) if not each.metadata.get("static")],
    meta_fields=[each.name for each in fields(TracedArrays) if each.metadata.get("static")],
    drop_fields=["source"],  # models of different tables must stack, and share their compiled programs
)
