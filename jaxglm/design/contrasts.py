"""How the levels of a factor become columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.alignment import only_counts
from jaxglm.design.factor import Factor, Levels, label_of
from jaxglm.design.functions import FACTOR_MAKERS
from jaxglm.design.labels import tidy_label
from jaxglm.design.sources import as_table
from jaxglm.design.syntax import Node
from jaxglm.errors import InputError

SCHEMES = ("treatment", "sum", "helmert", "poly")
_MAX_POLY_LEVELS = 95


@dataclass(frozen=True, eq=False)
class Coding:
    """A levels-by-columns matrix, described so that a wide one need not be formed.

    `scheme` is one of `SCHEMES`, "full" (an indicator for every level) or the caller's own matrix, whose columns
    may have `column_names`.
    """

    levels: Levels
    scheme: Any
    column_names: tuple[str, ...] | None = None

    @cached_property
    def name(self) -> str:
        return self.scheme if isinstance(self.scheme, str) else "custom"

    @cached_property
    def width(self) -> int:
        return self.scheme.shape[1] if self.name == "custom" else len(self.levels) - (self.name != "full")

    @cached_property
    def suffixes(self) -> list[str]:
        """What each column adds to the name of the factor."""
        if self.name == "custom":
            return [f"[{column}]" for column in self.column_names or range(1, self.width + 1)]
        if self.name == "poly":
            return [f"[.{'LQC'[k]}]" if k < 3 else f"[^{k + 1}]" for k in range(self.width)]
        tag = {"full": "", "treatment": "T.", "sum": "S.", "helmert": "H."}[self.name]
        first = int(self.name in ("treatment", "helmert"))
        return [f"[{tag}{level}]" for level in self.levels[first : first + self.width]]

    def as_given(self) -> Any:
        """The entry of `contrasts=` that gives this coding."""
        if self.column_names is None:
            return self.scheme
        return pd.DataFrame(self.scheme, list(self.levels), list(self.column_names))

    @cached_property
    def _stored(self) -> np.ndarray:
        if self.name == "custom":
            return self.scheme
        count = len(self.levels)
        # Any basis of rising degree gives the same orthonormal columns; Legendre's is well conditioned.
        q, r = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, count), count - 1))
        return (q * np.sign(np.diag(r)))[:, 1:]

    def times(self, coef: np.ndarray) -> np.ndarray:
        """The matrix times `coef` of shape (width, m), in time that is linear in the levels."""
        if self.name == "full":
            return coef
        if self.name in ("poly", "custom"):
            return self._stored @ coef
        zero = np.zeros((1, coef.shape[1]))
        if self.name == "treatment":
            return np.vstack([zero, coef])
        if self.name == "sum":
            return np.vstack([coef, 0 - coef.sum(axis=0)])
        later = np.cumsum(coef[::-1], axis=0)[::-1]
        return np.vstack([zero, np.arange(1, len(coef) + 1)[:, None] * coef]) - np.vstack([later, zero])

    def matrix(self) -> np.ndarray:
        return self.times(np.eye(self.width))

    def write(self, out: np.ndarray, codes: np.ndarray, column: int) -> None:
        """One column's value in each row."""
        if self.name in ("treatment", "full"):
            np.equal(codes, column + (self.name == "treatment"), out=out, casting="unsafe")
        else:
            self.times(np.eye(self.width, 1, -column))[:, 0].take(codes, out=out, mode="clip")


def subject_column(node: Node) -> str | None:
    """The column that a variable turns into a factor as it stands: `x` for `x` or `relevel(factor(x), "b")`."""
    while node.kind == "call" and node.value in FACTOR_MAKERS - {"interaction"} and node.children:
        node = node.children[0]
    return node.value if node.kind == "name" else None


def choose_coding(node: Node, factor: Factor, contrasts: Any) -> Coding:
    """The contrasts of a variable: those named in `C()`, else the caller's, else R's default."""
    scheme = contrasts
    if isinstance(contrasts, Mapping):
        scheme = next((contrasts[key] for key in (node.text, subject_column(node)) if key in contrasts), None)
    if node.kind == "call" and node.value == "C" and len(node.children) > 1:
        named = node.children[1]
        if len(node.children) > 2 or named.kind == "call" or node.keywords[1] == "base":
            raise InputError(
                f"{node.text}: C() takes a factor and the name of a contrast, as in C(f, sum). "
                "To choose the reference level, write relevel(f, 'b')."
            )
        scheme = named.value if named.kind == "constant" else named.title
    if scheme is None:
        scheme = "poly" if factor.ordered else "treatment"
    return checked_coding(node.title, factor.levels, scheme)


def checked_coding(name: str, levels: Levels, scheme: Any) -> Coding:
    if len(levels) < 2:
        raise InputError(
            f"{name} has only one level ({levels.preview()}) in the rows used, so it has no effect to estimate; "
            "remove it from the formula."
        )
    if isinstance(scheme, str):
        scheme = scheme_name(scheme)
        if scheme == "poly" and len(levels) > _MAX_POLY_LEVELS:
            raise InputError(
                f"{name} has {len(levels):,} levels, and polynomial contrasts are limited to {_MAX_POLY_LEVELS}. "
                "Use it as a number, or choose contrasts='treatment'."
            )
        return Coding(levels, scheme)
    scheme, column_names = _by_level(name, levels, scheme)
    wanted = f"The contrasts of {name} must be a name or a finite matrix with {len(levels)} rows and fewer columns."
    try:
        matrix = np.array(scheme, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(wanted) from error
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or not 0 < matrix.shape[1] < len(matrix) == len(levels) or not np.isfinite(matrix).all():
        raise InputError(wanted)
    return Coding(levels, matrix, column_names)


def _by_level(name: str, levels: Levels, scheme: Any) -> tuple[Any, tuple[str, ...] | None]:
    """A table of contrasts with its rows in the order of the levels, and the names of its columns if it has any."""
    if isinstance(scheme, pd.Series):
        scheme = scheme.to_frame()
    elif not isinstance(scheme, pd.DataFrame):
        if not hasattr(scheme, "schema"):
            return scheme, None
        table = as_table(scheme)  # from Polars or Arrow, which label no rows
        return table.to_pandas(), table.names
    names = None if only_counts(scheme.columns) else tuple(map(label_of, scheme.columns))
    if names and len(set(names)) < len(names):
        raise InputError(f"The columns of the contrasts of {name} name its coefficients, so they must all differ.")
    rows = pd.Index([label_of(label) for label in scheme.index], dtype=object)
    if not set(levels) <= set(rows):
        rows = rows.map(tidy_label)
    if rows.is_unique and (found := rows.get_indexer(list(levels))).min() >= 0:
        return scheme.iloc[found], names
    if only_counts(scheme.index):
        return scheme, names
    raise InputError(
        f"The rows of the contrasts of {name} are labelled {Levels(list(rows)).preview()}, but it needs one for each "
        f"of its levels, {levels.preview()}. To match them by position instead, pass the table's .to_numpy()."
    )


def scheme_name(text: str) -> str:
    """Accept R's `contr.sum` and patsy's `Sum` as well."""
    name = text.removeprefix("contr.").lower()
    if name not in SCHEMES:
        raise InputError(f"Unknown contrasts {text!r}; choose from {', '.join(map(repr, SCHEMES))}.")
    return name
