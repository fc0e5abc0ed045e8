"""The left side of a formula: numbers, labels, several columns, or censored values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxglm.design.censoring import censored_columns, censoring_form
from jaxglm.design.columns import Column
from jaxglm.design.evaluate import recode_seen
from jaxglm.design.factor import Factor, Levels
from jaxglm.design.frame import Frame
from jaxglm.design.steps import sorted_text
from jaxglm.design.syntax import Node
from jaxglm.design.values import numbers


@dataclass(frozen=True, eq=False)
class Response:
    """`values` is (rows,), or (rows, r) for several columns. For a factor or text it holds positions in `levels`.

    Attributes:
        sorted_text: The column's name if it is text, so that the levels have no order but the alphabet's.
        names: Those of the columns of `cbind`.
        censoring: The form of `Surv` that was written: "right", "left", "counting" (delayed entry), "interval2" or
            "interval". The columns are then (low, high, entry). A value is exact where low == high, and otherwise
            lies in (low, high]. An open end is infinite, and entry is -inf where there is none.
    """

    label: str
    values: np.ndarray
    levels: tuple[str, ...] | None = None
    ordered: bool = False
    sorted_text: str | None = None
    names: tuple[str, ...] | None = None
    censoring: str | None = None

    @property
    def censored(self) -> bool:
        return self.censoring is not None


def evaluate_response(node: Node, frame: Frame) -> Column:
    """The values on the whole table, with their gaps noted in the frame."""
    is_censored = censoring_form(node, frame.evaluator.functions) is not None
    return censored_columns(node, frame) if is_censored else frame.evaluate(node)


def used_levels(value: Column, frame: Frame) -> Levels | None:
    """The levels of a response of labels, in the kept rows."""
    if not isinstance(value, Factor) or value.kind == "logical":
        return None
    used = value.take(frame.rows).drop_unused().levels
    # If only the second of two levels occurs, dropping the first would turn all successes into failures.
    return value.levels if len(used) == 1 and len(value.levels) == 2 else used


def kept_response(node: Node, value: Column, frame: Frame, levels: Levels | None) -> Response:
    """The response on the kept rows, under the fit's `levels`."""
    if isinstance(value, Factor) and levels is not None:
        codes = recode_seen(value.take(frame.rows), levels, node.text).codes
        return Response(node.text, codes.astype(float), levels.labels, value.ordered, sorted_text(node, frame))
    values = frame.kept(numbers(value))
    if form := censoring_form(node, frame.evaluator.functions):
        return Response(node.text, values, censoring=form)
    return Response(node.text, values, names=_column_names(node, values.shape[1]) if values.ndim == 2 else None)


def _column_names(node: Node, width: int) -> tuple[str, ...]:
    if node.kind != "call" or node.value != "cbind" or len(node.children) != width:
        return tuple(f"{node.text}[{column + 1}]" for column in range(width))
    return tuple(keyword or child.title for keyword, child in zip(node.keywords, node.children))
