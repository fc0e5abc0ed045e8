"""One replicate as a model of its own, for a user's statistic and for the refits that need a diagnosis."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxglm.design import Design, Factor, Response, Table
from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting.batch import statuses
from jaxglm.fitting.batch.reported import named_estimates
from jaxglm.fitting.batch.responses import draws_ignore_weights
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.record import Record
from jaxglm.fitting.response import response_levels
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification
from jaxglm.runtime.batches import stop_if_abandoned

SINGLES = 2  # the runner's chunk for fits that go one at a time, which keeps its blocks short
_MAX_UNFOLDED = 10_000_000

Replicate = tuple[Specification, Design]


class _Outdated(Table):
    """A table in which some columns no longer describe the replicate, so that no refit reads them by mistake."""

    def __init__(self, table: Table, outdated: Collection[str]) -> None:
        super().__init__(table.names, table.n_rows)
        self._table, self._outdated = table, outdated

    @cached_property
    def index(self) -> pd.Index:
        return self._table.index

    def _series(self, name: str) -> pd.Series:
        if name in self._outdated:
            raise InputError(f"A replicate's table does not hold its own {name!r}, so it cannot be refitted from it.")
        return self._table._series(name)


def as_response(setup: Setup, y: np.ndarray, trials: np.ndarray | None) -> Response:
    """The response that the setup's family would read as y, with its trials if any."""
    label, own = str(setup.design.recipe.formula.response), setup.design.response
    if y.ndim == 2 and own is not None:
        return replace(own, values=y.T)
    if trials is not None:
        return Response(label, np.column_stack([y, trials - y]))
    return Response(label, y, setup.observed.levels)


def with_response(setup: Setup, y: np.ndarray) -> Replicate:
    """The setup's model and rows with another response."""
    design, observed = setup.design, setup.observed
    left = design.recipe.formula.left
    table = _Outdated(design.table, left.names if left else ())
    response = as_response(setup, y, observed.trials)
    return setup.specification, replace(design, table=table, response=response, weights=observed.weights)


def on_rows(replicate: Replicate, rows: np.ndarray, copied: Mapping[str, np.ndarray] | None = None) -> Replicate:
    """The replicate on these of its rows, which may repeat, with the same columns.

    `copied` has new codes for the grouping variables in which each copy of a group counts as a new group.
    """
    (spec, design), copied = replicate, copied or {}
    positions = rows if design.rows is None else design.rows[rows]
    arrays = {name: getattr(spec, name) for name in ("weights", "offset")}
    arrays = {name: design.argument(name, a)[positions] for name, a in arrays.items() if not isinstance(a, str | None)}
    new = design.recipe.apply(design.table.take(positions), offset=arrays.get("offset"))
    factors = {
        term.group: term.factor if term.group in (spec.relmat or ()) else term.factor.drop_unused()
        for term in new.random
    }
    variables = {name: v.take(rows) if isinstance(v, Factor) else v[rows] for name, v in design.variables.items()}
    for name, codes in copied.items():
        (factors if name in factors else variables)[name] = Factor(codes, tuple(map(str, range(codes.max() + 1))))  # type: ignore[arg-type]
    regrouped = [column for bar in design.recipe.bars if bar.group in copied for column in bar.grouping.columns]
    regrouped += [column for node in (spec.term.groups if spec.term and copied else ()) for column in node.names]
    assert design.response is not None
    return replace(spec, **arrays), replace(  # type: ignore[arg-type]
        new,
        recipe=replace(new.recipe, groups={name: factor.levels for name, factor in factors.items()}),
        table=_Outdated(new.table, regrouped),
        response=replace(design.response, values=design.response.values[rows]),
        variables=variables,
        weights=None if design.weights is None else design.weights[rows],
        random=tuple(replace(term, factor=factors[term.group]) for term in new.random),
    )


def unfolded(fit: Record) -> Record:
    """The fit itself, unless its weights count identical rows: then the same fit with those rows written out.

    A simulation must draw each of those rows on its own.
    """
    setup = fit.likelihood.setup
    if not draws_ignore_weights(setup) or ((weights := np.asarray(setup.observed.weights)) % 1).any():
        return fit
    if weights.sum() > _MAX_UNFOLDED:
        raise InputError(
            f"The weights count {weights.sum():,.0f} rows, and at most {_MAX_UNFOLDED:,} can be drawn for each refit. "
            "With that many, Wald and chi-square tests are accurate."
        )
    rows = np.repeat(np.arange(len(weights)), weights.astype(int))
    spec, design = on_rows((setup.specification, setup.design), rows)
    repeated = Setup.from_design(replace(spec, weights=None), replace(design, weights=None))
    return type(fit).of(Likelihood.maximised(repeated.with_nodes(fit.nagq), keep_nodes=True))


def refit(
    kind: type[Record], parent: Setup, replicate: Replicate, *, keep_nodes: bool = True
) -> tuple[Record | None, int]:
    """The single fit and its status. There is no fit where it failed outright.

    A resample keeps its parent's quadrature, since it stands for the same estimator. Another response chooses its own.
    """
    stop_if_abandoned()
    spec, design = replicate
    if design.response is None or not statuses.is_valid(design.response.values[None])[0]:
        return None, statuses.INVALID_DRAW
    try:
        if spec.family.traits.labels and response_levels(design.response, spec.family) != spec.family.traits.labels:
            return None, statuses.LOST_LEVEL  # which has a predictor of its own
        start = spec.start if curve_of(spec.family) else None
        setup = Setup.from_design(replace(spec, start=start, max_iter=None), design)
    except InputError:  # such as a grouping factor or an ordinal response left with one level
        return None, statuses.LOST_LEVEL
    try:
        setup = setup.with_nodes(int(parent.problem.nagq)) if keep_nodes else setup
        fit = kind.of(Likelihood.maximised(setup, keep_nodes=keep_nodes))
    except InputError:  # the likelihood was nowhere finite
        return None, statuses.NOT_CONVERGED
    if fit.separated:
        return fit, statuses.SEPARATED
    if not fit.converged:
        return None, statuses.NOT_CONVERGED
    if np.sum(setup.problem.free) < np.sum(parent.problem.free):
        return fit, statuses.LOST_LEVEL
    return fit, statuses.BOUNDARY if fit.singular or fit.diagnostics.at_limit else statuses.OK


def estimates_like(fit: Record, parent: Setup, names: pd.Index) -> pd.Series:
    """A refit's parameters, NaN for coefficients that, once a level is lost, do not estimate what the parent's do."""
    changed = [
        before.names[j]
        for own, now, before in zip(fit.estimates.predictors.values(), fit.likelihood.setup.columns, parent.columns)
        if len(now.kept) < len(before.kept)
        for j in before.kept[~own.estimable(before.aliases())]
    ]
    return named_estimates(fit).drop(changed, errors="ignore").reindex(names)
