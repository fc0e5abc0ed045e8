"""From the calls in a formula and the rows of the fit to the smooths' bases."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxglm.design.evaluate import Evaluator
from jaxglm.design.factor import Factor
from jaxglm.design.formula import Formula
from jaxglm.design.frame import Frame
from jaxglm.design.limits import check_cells, check_columns
from jaxglm.design.matrix import FactorPart, Part
from jaxglm.design.smooths.basis import Basis, by_level_basis, centred, centred_margin, in_own_values, product_basis
from jaxglm.design.smooths.calls import MarginCall, SmoothCall, explained, read_call
from jaxglm.design.smooths.columns import Learnt, Smooths, kept_values, terms_of
from jaxglm.design.smooths.functions import Margin
from jaxglm.design.smooths.knots import knots_for
from jaxglm.design.smooths.overlaps import without_overlaps
from jaxglm.design.smooths.splines import cubic, p_spline
from jaxglm.design.smooths.thin_plate import thin_plate
from jaxglm.design.syntax import Node
from jaxglm.design.terms import Bar, Term
from jaxglm.errors import InputError

Knots = Mapping[str, Any] | None


def read_smooths(nodes: Iterable[Node], evaluator: Evaluator) -> SmoothCalls:
    """Check the arguments of a formula's smooths, before the rows are chosen."""
    calls = []
    for node in nodes:
        with explained(node):
            calls.append(read_call(node, evaluator))
    for label, count in Counter(call.label for call in calls).items():
        if count > 1:
            raise InputError(f"The formula has {label} {count} times, with different arguments. Keep one of them.")
    return SmoothCalls(tuple(calls))


@dataclass(frozen=True)
class SmoothCalls:
    """The smooths of one formula as written. `terms` and `bars` are those that its `Smooths` will have."""

    calls: tuple[SmoothCall, ...]

    @property
    def terms(self) -> tuple[Term, ...]:
        return terms_of(self.calls)

    @property
    def bars(self) -> tuple[Bar, ...]:
        return tuple(call.bar for call in self.calls if call.groups)

    @property
    def smoothed(self) -> tuple[Node, ...]:
        """The variables that can have knots."""
        return tuple(node for call in self.calls for margin in call.margins for node in margin.variables)

    def learn(
        self, frame: Frame, parts: Mapping[str, Part], formula: Formula, *, knots: Knots = None, select: bool = False
    ) -> Smooths:
        """Knots, means and constraints come from the frame's kept rows."""
        levels = [self._checked_levels(call, frame, parts) for call in self.calls]
        self._check_size(levels, frame.n_rows)
        values = kept_values([*self.terms, *(term for bar in self.bars for term in bar.terms)], parts)
        learnt = []
        for call, own in zip(self.calls, levels):
            with explained(call.node):
                basis = _basis(call, values, knots, None in own) if call.margins else None
            learnt += [Learnt(call.label + name, call, basis, level) for level, name in own.items()]
        separate = without_overlaps(learnt, values, formula, parts, frame.n_rows)
        return Smooths(tuple(map(_selectable, separate)) if select else separate)

    @staticmethod
    def _checked_levels(call: SmoothCall, frame: Frame, parts: Mapping[str, Part]) -> dict[int | None, str]:
        """The copies of a smooth, each with what it adds to the label: one for each level of a `by` factor."""
        with explained(call.node):
            for node in call.nodes:
                value = frame.variables[node.text]
                if isinstance(value, Factor) and node is not call.by:
                    raise ValueError(
                        f"{node.title} holds text or categories ({value.levels.preview(4)}), and a smooth needs "
                        f"numbers. For a curve in each level write s(x, by={node.text}), and for a random effect "
                        f"(1 | {node.text})"
                    )
                if isinstance(value, np.ndarray) and value.ndim > 1:
                    raise ValueError(f"{node.text} must be a single column")
        if call.by is None or not isinstance(part := parts[call.by.text], FactorPart):
            return {None: ""}
        first = int(getattr(frame.variables[call.by.text], "ordered", False))
        counts = np.bincount(part.codes, minlength=len(part.coding.levels))
        return {level: part.coding.levels[level] for level in np.flatnonzero(counts).tolist()[first:]}

    def _check_size(self, levels: list[dict[int | None, str]], n_rows: int) -> None:
        widths = [len(own) * math.prod(each.k for each in call.margins) for call, own in zip(self.calls, levels)]
        widest = self.calls[int(np.argmax(widths))]
        advice = " (with bs='fs' in place of by=, the levels are random effects)" if widest.by is not None else ""
        check_columns(sum(widths), f"{max(widths):,} of them from {widest.node.text}{advice}")
        check_cells("The smooths", n_rows, sum(widths))


def _selectable(smooth: Learnt) -> Learnt:
    if smooth.basis is None or not smooth.call.is_penalised:
        return smooth
    return smooth._replace(basis=smooth.basis.with_null_penalty())


def _basis(call: SmoothCall, values: Mapping[str, np.ndarray], knots: Knots, by_is_numeric: bool) -> Basis:
    points = [values[node.text] for node in call.variables]
    margins = [_margin(each, call.node.value, values, knots) for each in call.margins]
    if call.groups:
        return by_level_basis(margins[0], points)
    basis = product_basis(margins)
    is_multiplied = by_is_numeric and call.by is not None and np.ptp(values[call.by.text]) > 0
    if call.node.value != "ti" and not is_multiplied:
        basis = centred(basis, points)
    return basis if call.is_penalised else replace(basis, penalties=basis.penalties[:0])


def _margin(call: MarginCall, function: str, values: Mapping[str, np.ndarray], knots: Knots) -> Margin:
    points, name = [values[node.text] for node in call.variables], " and ".join(n.title for n in call.variables)
    given = knots_for(knots, call.variables)
    on_a_line = None if given is None else given[:, 0]
    if call.kind == "tp":
        margin = thin_plate(points, call.k, given, name, *call.orders)
    elif call.kind == "ps":
        margin = p_spline(points[0], call.k, on_a_line, name, call.orders)
    else:
        margin = cubic(points[0], call.k, on_a_line, name, cyclic=call.kind == "cc")
    if function == "ti":
        margin = centred_margin(margin, points)
    if function != "s" and call.kind in ("tp", "ps") and len(points) == 1:
        margin = in_own_values(margin, points[0])
    return margin
