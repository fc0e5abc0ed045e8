"""Levels whose order matters: the successive times of a structure such as `ar1`, and an ordinal response."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from jaxglm.design.contrasts import subject_column
from jaxglm.design.factor import Factor, Levels
from jaxglm.design.frame import Frame
from jaxglm.design.limits import MAX_EFFECTS_PER_GROUP
from jaxglm.design.matrix import NumericPart, Part
from jaxglm.design.syntax import Node, quote_name
from jaxglm.design.table import Table
from jaxglm.design.terms import Bar
from jaxglm.errors import InputError, warn

_NUMBERED = re.compile(r"(\D*)(\d+)(\D*)")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T][\d:]+)?)?")


def steps_of(bar: Bar, frame: Frame, parts: Mapping[str, Part]) -> Levels | None:
    """Check the times of a term such as `ar1`, and return all of its steps if some have no row, or else None.

    A level without rows still counts as a step, since that time has passed.
    """
    nodes = [node for term in bar.terms for node in term.nodes]
    _check_columns(bar, [node.text for node in nodes], parts)
    if frame.table.old_rules:
        return None
    for node in nodes:
        if (name := sorted_text(node, frame)) is not None:
            # Every time must be a factor here, so `factor(x)` is no sign that the alphabet's order is meant.
            check_order(frame.table, name, bar.label, as_it_stands=node.kind == "name", strict=True)
        elif getattr(frame.variables[node.text], "kind", None) == "text":
            raise InputError(f"{bar.label} needs levels in order, but {node.text} is text. Use factor() of the times.")
    if len(nodes) > 1 or not isinstance(times := frame.variables[nodes[0].text], Factor):
        return None
    used, steps = np.unique(times.take(frame.rows).codes), np.arange(len(times.levels))
    if len(steps) > MAX_EFFECTS_PER_GROUP:  # steps before the first row and after the last change no estimate
        steps = steps[used[0] : used[-1] + 1]
    return times.levels.take(steps) if len(steps) > len(used) else None


def sorted_text(node: Node, frame: Frame) -> str | None:
    """The column, if the variable is text that has only the alphabet's order, as in `factor(x)` without `levels`."""
    name = subject_column(node)
    gives_levels = any("levels" in inner.keywords or inner.keywords[1:2] == (None,) for inner in node.walk())
    if name is None or gives_levels or name not in frame.table:
        return None
    return name if frame.table.sorts_labels(name) else None


def check_order(table: Table, name: str, user: str, *, as_it_stands: bool, strict: bool) -> None:
    """Object to a column from `sorted_text`, whose levels are alphabetical, where `user` needs a meaningful order.

    Text that the formula uses `as_it_stands` is refused. Inside `factor()` it passes if it plainly sorts in order, as
    "week1" and "week2" do. Otherwise it is refused if `strict`, and gets a warning if not. A Polars Categorical has
    no order of its own either, but never gets more than the warning.
    """
    factor = table.factor(name)
    is_text = factor.kind == "text"
    if not (is_text and as_it_stands) and _plainly_in_order(factor.levels):
        return
    message = (
        f"{user} needs levels in order, but {name} is {'text' if is_text else 'unordered'}, which sorts by the "
        f"alphabet: {factor.levels.preview()}. Make it a categorical with its levels in order (in Polars, an Enum), "
        f"or write factor({quote_name(name)}, levels = c(...))."
    )
    if is_text and (as_it_stands or strict):
        raise InputError(message)
    if name not in table.vetted_orders:
        warn(message)
        table.vetted_orders.add(name)


def _check_columns(bar: Bar, labels: list[str], parts: Mapping[str, Part]) -> None:
    """There must be a column for each time. A numeric time would quietly give a slope."""
    time = labels[0] if len(labels) == 1 else "time"
    is_slope = len(labels) == 1 and isinstance(part := parts[time], NumericPart) and part.width == 1
    if bar.intercept or is_slope:
        time = time if len(labels) == 1 and not is_slope else f"factor({time})"
        raise InputError(
            f"{bar.label} needs one column for each time, and no intercept: write "
            f"{bar.structure}(0 + {time} | {bar.group})."
        )


def _plainly_in_order(levels: Levels) -> bool:
    """Whether sorted labels are plainly in order: ISO dates, or one wording around a rising number."""
    if all(map(_ISO_DATE.fullmatch, levels)):
        return True
    found = [match for label in levels if (match := _NUMBERED.fullmatch(label))]
    if len(found) < len(levels) or len({match.group(1, 3) for match in found}) > 1 or found[0][1] == "-":
        return False
    return all(int(a[2]) < int(b[2]) for a, b in zip(found, found[1:]))
