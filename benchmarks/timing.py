"""Timing a call, and printing a Markdown table."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def seconds(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def first_and_repeat(call: Callable[[], Any], most: int = 200, longest: float = 8) -> tuple[float, float, Any]:
    """The first call's time, the best repeat's, and the result. A call of over `longest` s is not repeated."""
    first, result = seconds(call)
    repeats: list[float] = []
    while first < longest and (len(repeats) < 2 or (sum(repeats) < 1.5 and len(repeats) < most)):
        del result  # so that peak memory is that of one call
        elapsed, result = seconds(call)
        repeats.append(elapsed)
    return first, min(repeats, default=first), result


def print_row(cells: Iterable[Any]) -> None:
    print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def print_header(names: Sequence[str]) -> None:
    print()
    print_row(names)
    print_row(["---"] * len(names))
