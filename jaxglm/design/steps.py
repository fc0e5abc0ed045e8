"""The times of a covariance structure such as `ar1`, whose effects are successive steps."""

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
from jaxglm.design.terms import Bar
from jaxglm.errors import InputError

_NUMBERED = re.compile(r"(\D*)(\d+)(\D*)")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T][\d:]+)?)?")


def steps_of(bar: Bar, frame: Frame, parts: Mapping[str, Part]) -> Levels | None:
    """Check the term's times, and give all of its steps if some have no row. Those count as time that has passed."""
    nodes = [node for term in bar.terms for node in term.nodes]
    _check_columns(bar, [node.text for node in nodes], parts)
    if frame.table.old_rules:
        return None
    for node in nodes:
        _check_order(bar, node, frame)
    if len(nodes) > 1 or not isinstance(times := frame.variables[nodes[0].text], Factor):
        return None
    used, steps = np.unique(times.take(frame.rows).codes), np.arange(len(times.levels))
    if len(steps) > MAX_EFFECTS_PER_GROUP:  # steps before the first row and after the last change no estimate
        steps = steps[used[0] : used[-1] + 1]
    return times.levels.take(steps) if len(steps) > len(used) else None


def sorted_text(node: Node, frame: Frame) -> str | None:
    """The column, if the variable is text that has only the alphabet's order, as in `factor(x)` without `levels`."""
    name, kinds = subject_column(node), frame.evaluator.memory.kinds
    gives_levels = any("levels" in inner.keywords or inner.keywords[1:2] == (None,) for inner in node.walk())
    if name is None or gives_levels or kinds.get(name) not in ("text", "label"):
        return None
    return name if frame.table.factor(name).kind == "text" else None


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


def _check_order(bar: Bar, node: Node, frame: Frame) -> None:
    """Every time must be a factor here, so `factor(x)` of text is no sign that the alphabet's order is meant."""
    if (name := sorted_text(node, frame)) is None:
        return
    levels = frame.table.factor(name).levels
    if node.kind == "name" or not _sorts_as_time(levels):
        raise InputError(
            f"{bar.label} needs times in order, but {name} is text, which sorts by the alphabet: {levels.preview()}. "
            f"Make it a categorical with its levels in order, or write factor({quote_name(name)}, levels = c(...))."
        )


def _sorts_as_time(levels: Levels) -> bool:
    """Whether sorted labels are plainly in order: ISO dates, or one wording around a rising number."""
    if all(map(_ISO_DATE.fullmatch, levels)):
        return True
    found = [match for label in levels if (match := _NUMBERED.fullmatch(label))]
    if len(found) < len(levels) or len({match.group(1, 3) for match in found}) > 1 or found[0][1] == "-":
        return False
    return all(int(a[2]) < int(b[2]) for a, b in zip(found, found[1:]))
