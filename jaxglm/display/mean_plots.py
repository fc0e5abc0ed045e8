"""Plots of marginal means and of their contrasts."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxglm.design.columns import to_column
from jaxglm.design.factor import label_of
from jaxglm.display.figures import (
    Figure,
    caption,
    colours,
    date_axis,
    even_ranks,
    legend,
    level_axis,
    literal,
    one_or_more_panels,
    one_panel,
    ratio_axis,
    reference_line,
    wrapped,
)
from jaxglm.display.tables import Table
from jaxglm.errors import InputError

_MOST_NAMED = 28  # levels in a legend
_MOST_MARKED = 15  # values of a covariate; more are drawn as a curve with a band
_MOST_ROWS = 60  # named contrasts


def plot_means(table: Table, cells: pd.DataFrame, label: str, ax: Axes | None = None) -> Figure:
    """The table's estimates against the first column of `cells`, coloured by the second, in panels by the rest."""
    across, by_colour, by_panel = cells.iloc[:, :1], cells.iloc[:, 1:2], cells.iloc[:, 2:]
    (places, names), (shades, shade_names), (pages, titles) = map(_levels, (across, by_colour, by_panel))
    if ax is not None and len(titles) > 1:
        raise InputError(f"These means need a panel for each level of {_title(by_panel)}, so leave out ax=.")
    figure, axes = one_or_more_panels(len(titles), ax, (4.0, 3.4))
    for other in axes[1:]:
        other.sharey(axes[0])
    column = across.iloc[:, 0]
    numeric, dated = column.dtype.kind in "fiuM", column.dtype.kind == "M"
    x = np.asarray(to_column(column, "")) if numeric else places.astype(float)
    as_curve = numeric and len(names) > _MOST_MARKED
    room = 0.0 if as_curve else np.diff(np.unique(x)).min() if len(names) > 1 else 1.0
    x = x + room * _shifts(len(shade_names))[shades]
    palette, values = colours(len(shade_names), _is_ordered(by_colour)), _values(table)
    # Lines show an interaction, or a trend. Between the levels of one unordered factor they would show nothing.
    style: dict[str, Any] = {"linestyle": "-" if _is_ordered(across) or len(palette) > 1 else "", "linewidth": 1.1}
    style |= {"marker": "" if as_curve else "o", "markersize": _size(len(cells) // len(titles))}

    for page, (ax, title) in enumerate(zip(axes, titles)):
        handles = []
        for shade, colour in enumerate(palette):
            rows = np.flatnonzero((pages == page) & (shades == shade))
            rows = rows[np.argsort(x[rows])]
            estimate, lower, upper = values[:, rows]
            if as_curve:
                ax.fill_between(x[rows], lower, upper, color=colour, alpha=0.18, linewidth=0)
            else:
                ax.vlines(x[rows], lower, upper, colour, linewidth=1.5)
            handles += ax.plot(x[rows], estimate, color=colour, **style)
        if not numeric:
            level_axis(ax, names)
        elif dated:
            date_axis(ax, column.dt.tz)
        elif not as_curve:
            ax.set_xticks(np.unique(across))
        ax.set_xlabel(literal(_title(across)))
        if len(titles) > 1:
            ax.set_title(literal(f"{_title(by_panel)} = {title}"), fontsize="medium")
    n_columns = sum(own.get_subplotspec().is_first_row() for own in axes) if len(axes) > 1 else 1  # type: ignore[union-attr]
    for ax in axes[::n_columns]:
        ax.set_ylabel(_axis_label(label))
    _name_colours(axes[n_columns - 1], handles, shade_names, by_colour)
    _explain(figure, axes, table)
    return figure


def plot_contrasts(table: Table, groups: pd.DataFrame, ratios: bool, ax: Axes | None = None) -> Figure:
    """A row for each contrast, and a colour for each level of `groups`, which has a row for each of the table's."""
    shades, shade_names = _levels(groups)
    names = pd.Series([", ".join(row[groups.shape[1] :]) if isinstance(row, tuple) else row for row in table.index])
    # Two contrasts in a group may have the same name, and each then has its own row.
    places, distinct = pd.MultiIndex.from_arrays([names, names.groupby([shades, names]).cumcount()]).factorize()
    labels, count = distinct.get_level_values(0), len(distinct)
    shifts = _shifts(len(shade_names)) * (count < len(table))
    figure, ax = one_panel(ax, (6.4, min(1.9 + 0.2 * count + 0.1 * len(table), 12.0)))
    palette, handles, values = colours(len(shade_names), _is_ordered(groups)), {}, _values(table)
    for shade in pd.unique(shades):
        estimate, lower, upper = values[:, shades == shade]
        y = places[shades == shade] + 1.3 * shifts[shade]
        ax.hlines(y, lower, upper, palette[shade], linewidth=1.5)
        (handles[shade],) = ax.plot(estimate, y, "o", color=palette[shade], markersize=_size(len(table)))
    reference_line(ax, x=float(ratios))
    if ratios:
        ratio_axis(ax)
    ticks = np.arange(count)[:: count // _MOST_ROWS + 1]
    ax.set_yticks(ticks, [literal(labels[tick]) for tick in ticks])
    ax.set(ylim=(count - 0.5, -0.5), xlabel=_axis_label(table.heading))
    _name_colours(ax, [handles[shade] for shade in sorted(handles)], shade_names, groups)
    _explain(figure, [ax], table)
    return figure


def _values(table: Table) -> np.ndarray:
    """Estimates, lower and upper limits. An infinite limit stops a little beyond everything else."""
    values = table[["estimate", "lower", "upper"]].to_numpy().T
    if not len(finite := values[np.isfinite(values)]):
        return values
    reach = 0.15 * np.ptp(finite)
    return values.clip(finite.min() - reach, finite.max() + reach)


def _is_ordered(columns: pd.DataFrame) -> bool:
    """Whether there is one column, and it holds numbers, dates or ordered categories."""
    if columns.shape[1] != 1:
        return False
    dtype = columns.dtypes.iloc[0]
    return bool(getattr(dtype, "ordered", dtype.kind in "fiM"))


def _levels(columns: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Each row's level among the combinations of the columns, and the names of the levels."""
    if not columns.shape[1]:
        return np.zeros(len(columns), int), [""]
    codes = columns.groupby(list(columns), sort=_is_ordered(columns), observed=True).ngroup().to_numpy()
    examples = columns.iloc[np.unique(codes, return_index=True)[1]]
    return codes, [", ".join(map(_name, row)) for row in examples.itertuples(index=False)]


def _name(value: Any) -> str:
    return label_of(float(f"{value:.6g}") if isinstance(value, float) else value)


def _title(columns: pd.DataFrame) -> str:
    return ", ".join(map(str, columns))


def _axis_label(label: str) -> str:
    return wrapped(label, 48, max_lines=3)


def _shifts(count: int) -> np.ndarray:
    """How far the points of each colour lie from their shared position, so that their intervals do not overlap."""
    return (np.arange(count) - (count - 1) / 2) * min(0.14, 0.55 / count)


def _size(n_points: int) -> float:
    return 5.5 if n_points <= 60 else 3.5 if n_points <= 300 else 1.5


def _name_colours(ax: Axes, handles: list[Any], names: list[str], columns: pd.DataFrame) -> None:
    if columns.shape[1]:
        shown = even_ranks(len(names), _MOST_NAMED)
        legend(ax, [handles[j] for j in shown], [names[j] for j in shown], _title(columns))


def _explain(figure: Figure, axes: list[Axes], table: Table) -> None:
    """The table's notes, under the plot."""
    notes = [note.replace("A blank row", "A missing point").replace("; consider by=", "") for note in table.notes]
    if len(axes) == 1:
        caption(axes[0], notes)
    else:
        text = wrapped(" ".join(notes), int(15 * figure.get_figwidth()))
        figure.supxlabel(text, x=0.01, ha="left", fontsize="small", color="0.35")
