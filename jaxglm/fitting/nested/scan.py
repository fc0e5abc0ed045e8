"""Many single additions to one model, fitted in batches.

Each candidate's columns are made orthonormal to the model's and put after them. Candidates that add equally many
columns are then replicates of one problem, which differ in the predictor alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxglm.design import Term
from jaxglm.fitting.batch.maxima import Maxima
from jaxglm.fitting.batch.refitter import FOR_LIKELIHOODS, Refitter
from jaxglm.fitting.batch.shapes import Changes, changed, footprint, off_boundary
from jaxglm.fitting.information import covariance_root
from jaxglm.fitting.nested.candidates import candidates
from jaxglm.fitting.nested.components import Component
from jaxglm.fitting.nested.constraints import rao
from jaxglm.fitting.record import Record
from jaxglm.fitting.uncertainty import DegreesOfFreedom, Satterthwaite, Uncertainty
from jaxglm.model.objectives import objective_of
from jaxglm.model.predictor import Predictor
from jaxglm.model.problem import Problem
from jaxglm.runtime.batches import call_size, chunk_size, in_chunks, run_blocks, take
from jaxglm.runtime.programs import program, to_device
from jaxglm.runtime.tiles import pad_rows
from jaxglm.solve.doubts import Doubt
from jaxglm.solve.newton import Solution

_CELLS = 1 << 22  # how many numbers the predictors of one batch may hold


class Addition(NamedTuple):
    """A model and one with a further term, on the same rows. The records hold likelihoods and deviances alone.

    Attributes:
        score: Rao's statistic at unit dispersion, if it was wanted.
        coefficients: The new ones and their uncertainty, if Wald's test was wanted.
    """

    small: Record
    big: Record
    score: float = np.nan
    coefficients: tuple[np.ndarray, Uncertainty] | None = None


class _Directions(NamedTuple):
    """What a candidate adds to the model's span. `root` maps its coefficients to those of the `columns`."""

    columns: np.ndarray
    root: np.ndarray
    present: np.ndarray


def can_be_batched(here: Record) -> bool:
    problem, family = here.likelihood.problem, here.family
    is_plain = problem.predictors[0].stored.near is None and not (problem.firth or family.means or family.nominal)
    is_plain = is_plain and not (problem.border or problem.residuals or problem.penalty)
    return is_plain and bool(here.likelihood.solution.converged) and not here.separated


def additions(
    here: Record, terms: Sequence[Term], wanted: str | None, reml: bool, has_gaps: bool, progress: bool | None
) -> Iterator[Addition | None]:
    """Each term added to the mean of a fit by ML; None for one that needs the care of a single fit.

    Args:
        here: The model.
        terms: The candidates.
        wanted: "score" or "wald", for what those tests need.
        reml: Whether Wald's test is of fits by REML.
        has_gaps: Whether terms may lack rows. Both models then leave those out.
        progress: Whether to show a bar.
    """
    span, base = Component().span(here), Refitter.of(here.likelihood.setup, here.likelihood.solution.x)

    def read(indices: np.ndarray) -> list[_Directions | None]:
        found = candidates(here, terms[indices[0] : indices[-1] + 1])
        return [own and _Directions(*span.beyond(own.columns), own.present) for own in found]

    task = _Scan(here, base, wanted, reml, has_gaps)
    for block in run_blocks(task, len(terms), base.chunk, None, progress, inputs=read):
        yield from block


@dataclass(frozen=True, eq=False)
class _Scan:
    here: Record
    base: Refitter
    wanted: str | None
    reml: bool
    has_gaps: bool

    def __call__(self, block: list[_Directions | None]) -> list[Addition | None]:
        by_count = defaultdict(list)
        results: dict[int, Addition | None] = {}
        for index, own in enumerate(block):
            if own is not None:
                by_count[len(own.columns)].append(index)
        for index in by_count.pop(0, []):
            results[index] = Addition(self.here, self.here)
        for count, indices in by_count.items():
            refitter = self._widened(count, 1 << (count - 1).bit_length())
            mean, size = refitter.problem.predictors[0], call_size(refitter.chunk)
            size *= max(_CELLS // (size * (mean.stored.dense.size + mean.basis.size)), 1)
            for part in (indices[start : start + size] for start in range(0, len(indices), size)):
                results |= dict(zip(part, self._additions(refitter, [block[index] for index in part])))
        return [results.get(index) for index in range(len(block))]

    def _spread(self, values: np.ndarray, new: np.ndarray) -> np.ndarray:
        """A vector like the model's x, with entries for the new columns."""
        return np.concatenate([values[: self.here.rank], new, values[self.base.problem.predictors[0].width :]])

    def _widened(self, count: int, room: int) -> Refitter:
        """The model with `room` for new columns, of which `count` are used. Each room has its own compiled program."""
        problem, rank, likelihood = self.base.problem, self.here.rank, self.here.likelihood
        mean, is_used = problem.predictors[0], np.arange(room) < count
        stored = replace(mean.stored, dense=np.pad(mean.stored.dense, [(room, 0), (0, 0)]))
        basis = np.pad(mean.basis[:, :rank], [(room, 0), (0, room)])
        basis[:room, rank:] = np.eye(room)
        predictors = (Predictor(stored, basis, mean.unit), *problem.predictors[1:])
        problem = replace(problem, predictors=predictors, free=self._spread(problem.free, is_used))
        old = self._spread(np.arange(len(self.base.start)), np.full(room, -1))
        inverse = np.pad(self.base.inverse, (0, 1))[old][:, old]
        if not problem.is_linear:  # A linear model's coefficients take no steps.
            information = max(likelihood.solution.by_products.information or 1.0, 1e-3) * likelihood.n_rows
            inverse[rank : rank + room, rank : rank + room] = np.diag(is_used / information)
        start = self._spread(self.base.start, np.zeros(room))
        return replace(self.base, problem=problem, start=start, inverse=inverse, chunk=chunk_size(footprint(problem)))

    def _changes(self, problem: Problem, members: list[Any]) -> Changes:
        first, *others = jax.tree.map(lambda a: np.broadcast_to(a, (len(members), *np.shape(a))), problem.predictors)
        dense = first.stored.dense.copy()
        dense[:, : len(members[0].columns)] = pad_rows(np.array([own.columns for own in members]), problem.n_rows)
        changes: Changes = {"predictors": (replace(first, stored=replace(first.stored, dense=dense)), *others)}
        if self.has_gaps:
            present = pad_rows(np.array([own.present for own in members]), problem.n_rows)
            changes["counts"] = problem.observations.counts * present
        return changes

    def _additions(self, refitter: Refitter, members: list[Any]) -> list[Addition | None]:
        """Fit candidates that add equally many columns. One whose maximum is in any doubt gets None."""
        here, changes, exact = self.here, self._changes(refitter.problem, members), self.wanted == "wald"
        room = refitter.problem.predictors[0].width - here.rank
        found = _maxima(refitter, changes, exact and not self.reml)
        sound, bigs, smalls = _is_sound(refitter, found), self._records(refitter, changes, found), [here] * len(members)
        at_null = self._spread(here.likelihood.solution.x[self.base.positions], np.zeros(room))
        at_null = np.tile(at_null, (len(members), 1))
        if self.has_gaps:
            without = self._widened(0, room)
            null = _maxima(without, changes, False)
            sound &= _is_sound(without, null) & refitter.has_full_rank(changes)
            smalls, at_null = self._records(without, changes, null), null.x
            sound &= found.value < null.value + 1e-6
        else:
            sound &= found.value < here.likelihood.solution.value + 1e-6
        sound &= [big.df_resid > 0 for big in bigs]
        if exact and self.reml:
            refitter = replace(refitter, problem=replace(refitter.problem, reml=1.0))
            found = _maxima(refitter, changes, True, off_boundary(refitter.problem, np.nan_to_num(found.x)))
            sound &= _is_sound(refitter, found)
        results: list[Addition | None] = [None] * len(members)
        if len(rows := np.flatnonzero(sound)):
            changes, found = take((changes, found), rows)
            scores = self._scores(refitter, changes, found, at_null[rows])
            estimates = self._coefficients(refitter, changes, found, [members[row].root for row in rows])
            for row, score, coefficients in zip(rows, scores, estimates):
                results[row] = Addition(smalls[row], bigs[row], score, coefficients)
        return results

    def _records(self, refitter: Refitter, changes: Changes, found: Solution) -> list[Record]:
        names = ["nobs", "n_params", "df_resid", "loglik"] + ["deviance", "dispersion"] * self.here.is_classical

        def statistics(chunk: tuple[Changes, Solution]) -> list[np.ndarray]:
            maxima = _Grown(self.here, refitter, *chunk)
            return [np.broadcast_to(getattr(maxima, name), len(chunk[1].x)) for name in names]

        with np.errstate(all="ignore"):
            columns = in_chunks(statistics, (changes, found), call_size(refitter.chunk))
        spec, recipe = self.here.specification, self.here.recipe
        return [Record(spec, recipe, None, known=dict(zip(names, values))) for values in zip(*columns)]

    def _scores(self, refitter: Refitter, changes: Changes, found: Solution, x: np.ndarray) -> Any:
        if self.wanted != "score":
            return np.full(len(x), np.nan)
        maxima = _Grown(self.here, refitter, changes, found)
        if maxima.has_pearson_dispersion:
            x = x * (np.arange(x.shape[1]) < maxima.width)
        return rao(maxima, x, *in_chunks(partial(_slopes, to_device(refitter.problem)), (changes, x), refitter.chunk))

    def _coefficients(self, refitter: Refitter, changes: Changes, found: Solution, roots: list[np.ndarray]) -> Any:
        if self.wanted != "wald":
            return [None] * len(roots)
        new = slice(self.here.rank, self.here.rank + len(roots[0]))

        def errors(chunk: tuple[Changes, Solution]) -> list[np.ndarray]:
            maxima = _Grown(self.here, refitter, *chunk)
            rule = maxima.default_df()
            in_theta = [rule.slopes[..., new, new], rule.spread] if isinstance(rule, Satterthwaite) else []
            return [maxima.x_cov[:, new, new], *in_theta]

        results, parts = [], in_chunks(errors, (changes, found), call_size(refitter.chunk))
        for x, to_coef, covariance, *in_theta in zip(found.x, np.linalg.inv(roots), *parts):
            rule = DegreesOfFreedom("asymptotic")
            if in_theta:
                slopes, spread = in_theta
                rule = Satterthwaite(
                    "satterthwaite", np.nan, to_coef, covariance=covariance, slopes=slopes, spread=spread
                )
            results.append((to_coef @ x[new], Uncertainty(to_coef @ covariance_root(covariance), rule)))
        return results


class _Grown(Maxima):
    """The maxima of a batch of models with new columns.

    The shared problem has zeros in place of those columns, so each member's own are added to its predictor here.
    """

    def __init__(self, here: Record, refitter: Refitter, changes: Changes, found: Solution) -> None:
        rank = int(refitter.problem.split(refitter.problem.free).coefs[0].sum())
        rows = {name: values for name, values in changes.items() if name != "predictors"}
        super().__init__(refitter, rows, found, here.design.n_rows, np.eye(rank))
        self.changes, self._first = changes, here.rank

    def predictors_at(self, x: np.ndarray, effects: Any = None) -> tuple[np.ndarray, tuple[Any, ...]]:
        eta, raw = super().predictors_at(x, effects)
        columns = self.changes["predictors"][0].stored.dense[:, : self.width - self._first, : self.n_rows]
        return eta + np.einsum("rk,rkn->rn", x[:, self._first : self.width], columns), raw


def _maxima(refitter: Refitter, changes: Changes, exact: bool, start: np.ndarray | None = None) -> Solution:
    """Fit a batch, with its Hessians if `exact`. Without random effects those are cheap, so Newton's method is used."""
    if refitter.problem.random is None and not refitter.has_rival_starts:
        return refitter.fit_by_newton(changes, np.tile(refitter.start, (len(changes["predictors"][0].basis), 1)))
    found = refitter.fit(changes, FOR_LIKELIHOODS, start)
    return refitter.fit_by_newton(changes, found.x) if exact or refitter.problem.random is None else found


def _is_sound(refitter: Refitter, found: Solution) -> np.ndarray:
    return refitter.is_sound(found) & ~found.doubts[:, Doubt.POLE]


@program
def _slopes(problem: Problem, chunk: tuple[Changes, Array]) -> tuple[Array, Array]:
    def one(changes: Changes, x: Array) -> tuple[Array, Array]:
        at = objective_of(changed(problem, changes)).evaluate(x, True)
        return at.gradient, at.curvature()

    return jax.vmap(one)(*chunk)
