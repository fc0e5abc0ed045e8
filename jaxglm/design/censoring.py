"""R's `Surv`, in each of its forms, as the three columns (low, high, entry)."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from jaxglm.design.factor import Factor, factorize
from jaxglm.design.frame import Frame
from jaxglm.design.syntax import Node, constant, quote_name
from jaxglm.design.values import is_labelled
from jaxglm.errors import InputError

_SLOTS = ("time", "time2", "event", "type")
_SIZES = {"right": (1, 2), "left": (1, 2), "interval2": (2,), "counting": (3,), "interval": (3,)}
_USAGE = (
    'Write Surv(time, status), Surv(y, observed, type="left"), Surv(low, high, type="interval2") or '
    "Surv(entry, time, status)."
)


def censoring_form(node: Node | None, functions: Container[str] = ()) -> str | None:
    """The `type` of a response that is a call of `Surv`, and None for any other."""
    if node is None or node.kind != "call" or node.value != "Surv" or "Surv" in functions:
        return None
    return _arguments(node)[0]


def _arguments(node: Node) -> tuple[str, list[Node]]:
    """The form, and the expressions for the data in R's order."""
    given = {keyword: child for keyword, child in zip(node.keywords, node.children) if keyword is not None}
    unnamed = [child for keyword, child in zip(node.keywords, node.children) if keyword is None]
    if unknown := given.keys() - _SLOTS:
        raise InputError(f"Surv has no argument {min(unknown)!r}. {_USAGE}")
    given |= zip([slot for slot in _SLOTS if slot not in given], unnamed)
    data = [given[slot] for slot in _SLOTS[:3] if slot in given]
    form = "counting" if len(data) == 3 else "right"
    if "type" in given:
        form = given["type"].value
        if given["type"].kind != "constant" or form not in _SIZES:
            raise InputError(f"In {node.text}, type must be one of {', '.join(map(repr, _SIZES))}.")
    if "time" not in given or len(given) < len(node.children) or len(data) not in _SIZES[form]:
        raise InputError(f"{node.text} has the wrong arguments. {_USAGE}")
    return form, data


def censored_columns(node: Node, frame: Frame) -> np.ndarray:
    """Shaped (table rows, 3). A row that makes no sense is an error only if the frame keeps it."""
    form, data = _arguments(node)
    for name in (each.value for each in data if each.kind == "name" and each.value in frame.table):
        if frame.table.holds_dates(name):
            raise InputError(
                f"{name} holds dates, but Surv needs times since an origin, such as birth or enrolment. Subtract "
                f"that date, as in Surv({quote_name(name)} - start, status), which counts in days."
            )
    entry = np.full(frame.table.n_rows, -np.inf)
    if form == "interval2":
        low, high = _two_ends(node, frame, *data)
    elif form == "interval":
        low, high = _coded_interval(node, frame, *data)
    else:
        time = frame.number(time_node := data[form == "counting"])
        is_event = _events(node, data[-1], frame) if len(data) > 1 else True
        low = np.where(is_event, time, -np.inf) if form == "left" else time
        high = time if form == "left" else np.where(is_event, time, np.inf)
        if form == "counting":
            entry = frame.number(data[0], infinite=True)
            frame.refuse(f"The entry {data[0].title} is not before {time_node.title}", entry >= time, node)
    return np.stack([low, high, entry]).T


def _two_ends(node: Node, frame: Frame, lower: Node, upper: Node) -> tuple[np.ndarray, np.ndarray]:
    """An end that is missing or infinite is open. A row with two open ends says nothing, so it counts as missing."""
    low, high = (frame.number(end, infinite=True, required=False) for end in (lower, upper))
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    frame.drop(node.text, np.isneginf(low) & np.isposinf(high))
    frame.refuse(f"{lower.title} is above {upper.title}", low > high, node)
    frame.refuse(f"{lower.title} and {upper.title} leave no finite value", np.isinf(low) & (low == high), node)
    return low, high


def _coded_interval(node: Node, frame: Frame, lower: Node, upper: Node, event: Node) -> tuple[np.ndarray, np.ndarray]:
    """The codes 0, 1, 2 and 3 mean above the first time, at it, at or below it, and between the two times."""
    time, second, code = frame.number(lower), frame.number(upper, infinite=True, required=False), frame.number(event)
    frame.refuse(f"The status {event.title} is not 0, 1, 2 or 3", ~np.isin(code, range(4)), node)
    frame.drop(node.text, (code == 3) & np.isnan(second))
    frame.refuse(f"{lower.title} is above {upper.title}", (code == 3) & (time > second), node)
    return np.where(code == 2, -np.inf, time), np.select([code == 0, code == 3], [np.inf, second], time)


def _events(node: Node, status: Node, frame: Frame) -> np.ndarray:
    """Whether each row is an event. As in R, a status that holds a 2 is coded 1 and 2, and any other 0 and 1."""
    evaluator = frame.evaluator
    if is_labelled(labels := evaluator.variable(status, constant=True)):
        assert isinstance(labels, Factor)
        example = constant(labels.levels[-1] if len(labels.levels) else "", 0).text
        raise InputError(
            f"The status {status.title} holds labels ({labels.levels.preview()}). Say which of them is the event, as "
            f"in {status.text} == {example}."
        )
    values = frame.number(status)
    if evaluator.learning:
        evaluator.memory.constants[node.text] = {"event": 2 if (values == 2).any() else 1}
    event = evaluator.memory.constants.get(node.text, {}).get("event", 1)
    if (wrong := (values != event) & (values != event - 1) & ~np.isnan(values)).any():
        frame.refuse(
            f"The status {status.title} holds {factorize(values).levels.preview()}, but must be coded 0 and 1, or 1 "
            f"and 2, with the greater for an event (to choose one, write {status.text} == {event}). It is neither "
            f"{event - 1} nor {event}",
            wrong,
            None,
        )
    return values == event
