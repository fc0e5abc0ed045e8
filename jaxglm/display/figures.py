"""What the plots share: a figure that pyplot does not track, literal text, legends, colours and point clouds."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, figure, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_hex, to_rgba
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from pandas.api.types import is_list_like

from jaxglm.design import Levels
from jaxglm.errors import InputError, check_level

INK, ACCENT, GREY = "C0", "C3", "0.55"
MAX_POINTS = 3000
_FEW_POINTS = 60
MAX_PANELS = 64
_SMOOTHED_POINTS = 10_000
_CELLS = (130, 90)
_LONGEST_LABEL = 48
_MOST_TICKS = 30
_LEGEND_ROWS = 14
_CHARACTERS_AN_INCH = 11


class Figure(figure.Figure):
    """A matplotlib figure outside pyplot's register, so that a notebook shows it once and a loop leaks none."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()

    def show(self, warn: bool = True) -> None:
        """Hand the figure to pyplot, and show it as `plt.show()` does."""
        from matplotlib import pyplot

        if self.canvas.manager is None:
            pyplot.figure(FigureClass=lambda **_: self)  # type: ignore[arg-type]
        pyplot.show()


def panels(count: int, columns: int = 3, size: tuple[float, float] = (3.6, 2.8)) -> tuple[Figure, list[Axes]]:
    """A new figure with `count` axes, row by row."""
    if count > MAX_PANELS:
        raise InputError(f"That would be {count:,} panels, and the limit is {MAX_PANELS}. Name the ones to plot.")
    columns = 2 if count == 4 else min(count, max(columns, int(count**0.5)))
    rows = -(-count // columns)
    new = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    FigureCanvasAgg(new)
    axes = [new.add_subplot(rows, columns, place + 1) for place in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    return new, axes


def one_panel(ax: Axes | None, size: tuple[float, float] = (6.4, 4.4)) -> tuple[Any, Axes]:
    """The caller's axes with their figure, or new ones."""
    if ax is None:
        new, axes = panels(1, size=size)
        return new, axes[0]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be a single matplotlib Axes, such as axes[0], not {type(ax).__name__}.")
    return ax.figure, ax


def one_or_more_panels(count: int, ax: Axes | None, size: tuple[float, float]) -> tuple[Any, list[Axes]]:
    """`one_panel` if `count` is 1, and otherwise a new figure whose panels each have this `size`."""
    if count > 1:
        return panels(count, size=size)
    own, ax = one_panel(ax)
    return own, [ax]


def literal(name: object) -> str:
    """A name as matplotlib must be given it to show it as typed. A very long one loses its middle."""
    text = str(name)
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL // 2]}…{text[1 - _LONGEST_LABEL // 2 :]}"
    return text.replace("$", r"\$")


def wrapped(text: str, width: int, max_lines: int | None = None) -> str:
    """Longer text, broken into lines, as matplotlib must be given it to show it as typed."""
    return textwrap.fill(text, width, max_lines=max_lines).replace("$", r"\$")


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[object], title: str | None = None) -> None:
    """A legend to the right of the axes, where it can cover nothing."""
    # matplotlib drops a label that starts with an underscore, so the text goes in afterwards.
    box = ax.legend(
        handles,
        [" "] * len(handles),
        title=title and literal(title),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=-(-len(handles) // _LEGEND_ROWS),
        fontsize="small",
        alignment="left",
        frameon=False,
    )
    for text, name in zip(box.get_texts(), names):
        text.set_text(literal(name))
    if ax.figure.get_layout_engine() is None:
        _shrink(ax, right=box.get_window_extent().width)


def caption(ax: Axes, notes: Sequence[str]) -> None:
    """Sentences in small print under the axes, wrapped to their width. Draw any legend first."""
    if not notes:
        return
    # The axes have not been laid out yet, and a legend will take some of their width.
    box, laid_out = ax.get_legend(), ax.figure.get_layout_engine() is not None
    pixels = ax.bbox.width + (box.get_window_extent().width * (not laid_out) if box else 0)
    lines = wrapped(" ".join(notes), max(int(pixels / ax.figure.dpi * 16), 30))
    under_label: Any = ("axes fraction", ax.xaxis.label)
    text = ax.annotate(lines, (0, 0), (0, -6), xycoords=under_label, textcoords="offset points", annotation_clip=False)
    text.set(va="top", fontsize="small", color="0.35")
    if not laid_out:
        _shrink(ax, below=text.get_window_extent().height)


def _shrink(ax: Axes, right: float = 0.0, below: float = 0.0) -> None:
    """Give up some pixels of the axes, in a figure of the caller's that has no layout engine to do it."""
    left, bottom, width, height = ax.get_position().bounds
    across, up = min(right / ax.bbox.width, 0.5) * width, min(below / ax.bbox.height, 0.5) * height
    ax.set_position((left, bottom + up, width - across, height - up))
    ax.set_in_layout(True)  # set_position would hide the axes from a later tight_layout


def colours(count: int, ordered: bool = False) -> list[str]:
    """A different colour for each level: from dark to light if the levels have an order."""
    if ordered and count > 1:
        return [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0.05, 0.78, count))]
    if count <= 10:
        return [f"C{j}" for j in range(count)]
    return [to_hex(colour) for colour in colormaps["turbo"](np.linspace(0.03, 0.97, count))]


def level_axis(ax: Axes, labels: Sequence[object]) -> None:
    """Name the positions 0, 1, 2 ... of the horizontal axis, or some of them if there are many."""
    ticks = np.arange(len(labels))[:: len(labels) // _MOST_TICKS + 1]
    names = [literal(labels[tick]) for tick in ticks]
    crowded = len(names) * (max(map(len, names)) + 1) > _CHARACTERS_AN_INCH * ax.bbox.width / ax.figure.dpi
    ax.set_xticks(ticks, names, rotation=90 * crowded)
    ax.set_xlim(-0.5, len(labels) - 0.5)


def date_axis(ax: Axes, zone: Any = None) -> None:
    """Read the horizontal axis as days since 1970, which is how a model holds a date."""
    ax.xaxis.set_major_locator(locator := AutoDateLocator(zone, minticks=3, maxticks=7))
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone))


def ratio_axis(ax: Axes) -> None:
    """Make the horizontal axis logarithmic, with plain numbers at its ticks."""
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    steps = (1, 2, 5) if decades < 3 else (1,)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6) if decades < 1 else ticker.LogLocator(subs=steps))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()


def cloud(
    ax: Axes, x: np.ndarray, y: np.ndarray, colour: Any = INK, limit: int = MAX_POINTS, total: int | None = None
) -> None:
    """A scatter plot. Past `limit` points, one stands for each cell of a fine grid, darker for a fuller cell.

    Points are smaller where there are more. The clouds of one plot share its `total`, and so their size.
    """
    if not (finite := np.isfinite(x) & np.isfinite(y)).all():
        x, y = x[finite], y[finite]
    total = len(x) if total is None else total
    if total <= _FEW_POINTS:  # each one matters, so they lie above any curve
        ax.scatter(x, y, s=28, color=colour, edgecolors="white", linewidths=0.6, zorder=4.5)
        return
    size, alpha = (16, 0.65) if total <= 400 else (7, 0.4)
    if len(x) <= limit or total <= MAX_POINTS:
        ax.scatter(x, y, s=size, color=colour, alpha=alpha, linewidths=0)
        return
    cells = _cell(x, _CELLS[0]) * _CELLS[1] + _cell(y, _CELLS[1])
    counts = np.bincount(cells)
    chosen = np.zeros(len(counts), int)
    chosen[cells] = np.arange(len(x))
    rows = np.union1d(chosen[counts > 0], [x.argmin(), x.argmax(), y.argmin(), y.argmax()])
    shades = LinearSegmentedColormap.from_list("", [to_rgba(colour, 0.25), to_rgba(colour, 1.0)])
    norm = LogNorm(1, max(counts.max(), 10))
    ax.scatter(x[rows], y[rows], s=size, c=counts[cells[rows]], cmap=shades, norm=norm, linewidths=0, rasterized=True)


def _cell(values: np.ndarray, n_cells: int) -> np.ndarray:
    low, high = values.min(), values.max()
    return ((values - low) * ((n_cells - 1) / (high - low) if high > low else 0)).astype(np.intp)


def even_ranks(count: int, limit: int) -> np.ndarray:
    """At most `limit` of the ranks below `count`, evenly spaced, with the first and the last."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int)


def spread_ranks(count: int, limit: int) -> np.ndarray:
    """At most `limit` of the ranks below `count`: evenly spaced, and ever denser towards both ends."""
    if count <= limit:
        return np.arange(count)
    tail = np.geomspace(1, count / 2, limit // 4).astype(int) - 1
    return np.unique(np.concatenate([tail, np.linspace(0, count - 1, limit // 2).astype(int), count - 1 - tail]))


def trend(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """A local linear smooth with tricube weights over two thirds of the points."""
    if sampled := len(x) > _SMOOTHED_POINTS:
        rows = np.random.default_rng(0).integers(len(x), size=_SMOOTHED_POINTS)
        x, y = x[rows], y[rows]
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if len(x) < 10 or np.ptp(x) <= 1e-12 * np.abs(x).max():
        return
    grid = np.unique(np.quantile(x, np.linspace(0.005 * sampled, 1 - 0.005 * sampled, 25), method="nearest"))
    gaps = (x - grid[:, None]) / np.ptp(x)
    reach = np.maximum(np.partition(np.abs(gaps), last := 2 * len(x) // 3)[:, last, None], 1e-12)
    near = np.minimum(np.abs(gaps) / reach, 1)
    weights = 1 - near * near * near  # a power takes ten times as long
    weights *= weights * weights
    weights /= weights.sum(1, keepdims=True)
    centre = (weights * gaps).sum(1)
    gaps -= centre[:, None]
    slope = (weights * gaps) @ y / ((weights * gaps**2).sum(1) + 1e-9 * reach[:, 0] ** 2)
    ax.plot(grid, weights @ y - slope * centre, color=ACCENT, linewidth=1.3)


def reference_line(ax: Axes, x: float | None = None, y: float = 0.0) -> None:
    """A dotted line: vertical at `x` if that is given, else horizontal at `y`."""
    draw, at = (ax.axhline, y) if x is None else (ax.axvline, x)
    draw(at, color=GREY, linestyle=":", linewidth=1, zorder=0)


def chosen_names(names: str | Sequence[str] | None, known: list[str], what: str) -> list[str]:
    """The caller's choice among `known`; all of them by default."""
    chosen: list[Any] = known if names is None else list(names) if is_list_like(names) else [names]
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(f"There is no {what} {unknown[0]!r} here. Choose from {Levels(known).preview(20)}.")
    if not chosen:
        raise InputError(f"There is no {what} to plot.")
    return chosen


def upper_tail(level: float) -> float:
    """The probability below the upper end of a central interval."""
    check_level(level)
    return (1 + level) / 2
