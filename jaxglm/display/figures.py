"""What the plots share: a figure that pyplot does not track, literal text, and point clouds of any size."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import figure, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_rgba

from jaxglm.design import Levels
from jaxglm.errors import InputError, check_level

INK, ACCENT, GREY = "C0", "C3", "0.55"
MAX_POINTS = 3000
_FEW_POINTS = 60
_MAX_PANELS = 64
_SMOOTHED_POINTS = 10_000
_CELLS = (130, 90)
_LONGEST_LABEL = 48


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
    if count > _MAX_PANELS:
        raise InputError(f"That would be {count:,} panels, and the limit is {_MAX_PANELS}. Name the ones to plot.")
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
    if ax is not None:
        return ax.figure, ax
    new, axes = panels(1, size=size)
    return new, axes[0]


def literal(name: object) -> str:
    """A name as matplotlib must be given it to show it as typed. A very long one loses its middle."""
    text = str(name)
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL // 2]}…{text[1 - _LONGEST_LABEL // 2 :]}"
    return text.replace("$", r"\$")


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[object], title: str | None = None) -> None:
    # matplotlib drops a label that starts with an underscore, so the text goes in afterwards.
    box = ax.legend(handles, [" "] * len(handles), title=title and literal(title), fontsize="small", framealpha=0.7)
    for text, name in zip(box.get_texts(), names):
        text.set_text(literal(name))


def cloud(ax: Axes, x: np.ndarray, y: np.ndarray, colour: Any = INK, limit: int = MAX_POINTS) -> None:
    """A scatter plot. Past `limit` points, one stands for each cell of a fine grid, darker for a fuller cell."""
    if not (finite := np.isfinite(x) & np.isfinite(y)).all():
        x, y = x[finite], y[finite]
    if len(x) <= limit:
        if len(x) <= _FEW_POINTS:  # each one matters, so they lie above any curve
            ax.scatter(x, y, s=28, color=colour, edgecolors="white", linewidths=0.6, zorder=4.5)
        else:
            size, alpha = (16, 0.65) if len(x) <= 400 else (7, 0.4)
            ax.scatter(x, y, s=size, color=colour, alpha=alpha, linewidths=0)
        return
    cells = _cell(x, _CELLS[0]) * _CELLS[1] + _cell(y, _CELLS[1])
    counts = np.bincount(cells)
    chosen = np.zeros(len(counts), int)
    chosen[cells] = np.arange(len(x))
    rows = np.union1d(chosen[counts > 0], [x.argmin(), x.argmax(), y.argmin(), y.argmax()])
    shades = LinearSegmentedColormap.from_list("", [to_rgba(colour, 0.25), to_rgba(colour, 1.0)])
    norm = LogNorm(1, max(counts.max(), 10))
    ax.scatter(x[rows], y[rows], s=7, c=counts[cells[rows]], cmap=shades, norm=norm, linewidths=0, rasterized=True)


def _cell(values: np.ndarray, n_cells: int) -> np.ndarray:
    low, high = values.min(), values.max()
    return ((values - low) * ((n_cells - 1) / (high - low) if high > low else 0)).astype(np.intp)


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
    chosen = known if names is None else [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(f"There is no {what} {unknown[0]!r} here. Choose from {Levels(known).preview(20)}.")
    if not chosen:
        raise InputError(f"There is no {what} to plot.")
    return chosen


def upper_tail(level: float) -> float:
    """The probability below the upper end of a central interval."""
    check_level(level)
    return (1 + level) / 2
