"""The record of a fit, and the ways to get one."""

from typing import Any, Self

import numpy as np

from jaxglm.fitting.given_start import starting_point
from jaxglm.fitting.maximise import maximise
from jaxglm.fitting.random_part import RandomPart
from jaxglm.fitting.setup import Setup, Specification

_RESCUING_NODES = {1: 21, 2: 11, 3: 7}  # by the number of effects


class Record(RandomPart):
    """A setup, its solution, and statistics that are each computed when first asked for.

    Every statistic is a cached property, so a fit loaded without its data is a record whose cache is filled in.
    """

    @classmethod
    def from_setup(cls, setup: Setup, start: np.ndarray | None = None, *, warn: bool = True) -> Self:
        """Fit, from the solver's parameter vector `start` or else as the specification says."""
        spec = setup.specification
        start = starting_point(setup, spec.start) if start is None else start
        record = cls(setup, maximise(setup.problem, start, spec.max_iter))
        if not record.converged and (nodes := record._rescuing_nodes()):
            finer = cls.from_setup(setup.with_nodes(nodes), warn=False)
            record = finer if finer.converged else record
        if warn:
            record.diagnostics.warn()
        return record

    def _rescuing_nodes(self) -> int | None:
        """Where a density is not log-concave, a group's mode can be flat, and Laplace's approximation unbounded."""
        problem = self.setup.problem
        if problem.random is None or len(problem.random.factors) > 1 or problem.nagq > 1 or self.specification.max_iter:
            return None
        flat = not self.family.classical and (self.row_weights < 0).any()
        return _RESCUING_NODES.get(problem.random.factors[0].width) if flat else None

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        """A record whose attributes are given. With a `setup`, `state["solve"](setup)` must give its solution."""
        record = cls.__new__(cls)
        vars(record).update(state)
        return record

    def update(self, formula: str | None = None, **options: Any) -> Self:
        """Refit with a changed formula, in which `.` is what stood there before, or with other options or `data`."""
        spec = self.specification
        data = options.pop("data") if "data" in options else self.setup.design.table
        new = self.formula if formula is None else self.formula.update(formula)
        changed = options.keys() & {"family", "link"}
        family, link = options.pop("family", spec.family), options.pop("link", None)
        linear = spec.kind in ("lm", "lmer") and not changed and not options.get("submodels")
        kind = ("lm" if linear else "glm") + "er" * bool(new.random)
        kept = spec.options | {"start": None, "reml": kind == "lmer" and (spec.reml or spec.kind == "lm")}
        return self.from_setup(Setup.build(Specification.of(kind, new, family, link, **kept | options), data))
