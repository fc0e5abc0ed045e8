"""A fit's variables on its rows, as a plot needs them: positions on an axis, and the text of ticks and legends."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxglm.design import Factor, Levels
from jaxglm.display.figures import date_axis, level_axis, literal
from jaxglm.display.numbers import format_number
from jaxglm.fitting import Record
from jaxglm.inference.effects.dates import as_dates, example_date
from jaxglm.inference.effects.prediction import predict


def fitted_location(fit: Record) -> tuple[np.ndarray, str]:
    """Where each row lies on the axis of a residual plot, and that axis's name."""
    if fit.family.means:
        return fit.design.kept(predict(fit, type="link").to_numpy()), "Fitted values"
    return fit.likelihood.predictors[0], "Fitted values" if fit.family.uncensored.is_linear else "Linear predictor"


class Variables:
    """A fit's predictors. Each is a factor or is numeric, and a date counts as a number of days.

    Attributes:
        levels: For each predictor, those of random slopes included: its labels, or None if it is numeric.
    """

    def __init__(self, fit: Record) -> None:
        self.fit, self.design = fit, fit.design
        self.levels = fit.recipe.predictors(everything=True)
        slopes = [node for bar in fit.recipe.bars for term in bar.terms for node in term.nodes]
        for name in (name for node in slopes for name in node.names):
            if name in fit.recipe.variables:
                self.levels.setdefault(name, getattr(fit.recipe.column_levels.get(name), "labels", None))

    def factor(self, name: str) -> Factor:
        return self.design.table.factor(name).take(self.design.rows)

    def positions(self, name: str) -> np.ndarray:
        """Where each row lies on an axis: its number, or the position of its level."""
        if (levels := self.levels.get(name)) is not None:
            return self.factor(name).recode(Levels(levels)).codes
        return self.design.kept(np.asarray(self.design.table.column(name)))

    def typical(self, subsets: list[Any]) -> list[dict[str, Any]]:
        """In each subset of the rows, every predictor's mean or commonest level."""
        found: list[dict[str, Any]] = [{} for _ in subsets]
        for name, levels in self.levels.items():
            values = self.positions(name)
            for row, subset in zip(found, subsets):
                own = values[subset]
                if levels is None:
                    row[name] = np.nanmean(own)
                else:
                    row[name] = levels[np.bincount(own[own >= 0], minlength=1).argmax()]
        return found

    def is_discrete(self, name: str) -> bool:
        """Whether it is a factor, or a number with two values, between which the data say nothing."""
        if self.levels[name] is not None:
            return True
        values = self.positions(name)
        return len(np.unique(values[np.isfinite(values)])) == 2

    def is_ordered(self, name: str) -> bool:
        column = self.design.table.column(name)
        return not isinstance(column, Factor) or column.ordered

    def text(self, name: str, value: Any) -> str:
        """A label, or a number to four digits, or a date."""
        if isinstance(value, str):
            return value
        if (example := example_date(self.design.table, name)) is None:
            text = format_number(value)
            return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text
        moment = as_dates([value], example)[0]
        return moment.strftime("%Y-%m-%d" if np.ptp(self.positions(name)) > 30 else "%Y-%m-%d %H:%M")

    def held(self, values: Mapping[str, Any], others: Iterable[str] = ()) -> list[str]:
        """A sentence on what is held fixed, if anything is."""
        parts = [*(f"{name} = {self.text(name, value)}" for name, value in values.items()), *others]
        return [f"At {', '.join(parts)}."] if parts else []

    def name_axis(self, ax: Axes, name: str) -> None:
        """Give the horizontal axis this variable's name, and its labels or dates."""
        if (labels := self.levels.get(name)) is not None:
            level_axis(ax, labels)
        elif (example := example_date(self.design.table, name)) is not None:
            date_axis(ax, getattr(example, "tzinfo", None))
        ax.set_xlabel(literal(name))
