"""Gathering a model's variables in a frame, which the fit and new data do alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jaxglm.design.columns import Column
from jaxglm.design.formula import Formula
from jaxglm.design.frame import Frame
from jaxglm.design.parser import parse_expression
from jaxglm.design.random_terms import HasSmooths
from jaxglm.design.terms import Bar, Term


class TableValues(NamedTuple):
    """What a design holds beside its terms, while it still spans the whole table."""

    response: Column | None
    offset: np.ndarray | None
    weights: np.ndarray | None
    columns: dict[str, np.ndarray]
    variables: dict[str, Column]


def fixed_terms(target: str, formulas: Mapping[str, Formula], smooths: Mapping[str, HasSmooths]) -> tuple[Term, ...]:
    return formulas[target].terms + (smooths[target].terms if target in smooths else ())


def add_predictors(
    frame: Frame,
    formulas: Mapping[str, Formula],
    smooths: Mapping[str, HasSmooths],
    bars: tuple[Bar, ...],
    *,
    grouped: bool = True,
) -> None:
    for target in formulas:
        frame.add_terms(fixed_terms(target, formulas, smooths))
        for bar in (bar for bar in bars if bar.target == target):
            frame.add_terms(bar.terms)
            if grouped:
                frame.add_grouping(bar.grouping)


def evaluate_further(
    frame: Frame, columns: Mapping[str, str], expressions: Iterable[str]
) -> tuple[dict[str, np.ndarray], dict[str, Column]]:
    """A design's `columns` and `variables`. A column may be infinite, as the limit of a truncation is."""
    return (
        {name: frame.number(parse_expression(text), infinite=True) for name, text in columns.items()},
        {text: frame.evaluate(parse_expression(text)) for text in expressions},
    )
