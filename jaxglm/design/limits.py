"""Sizes past which a formula is refused, before anything large is allocated. docs/limits.md lists them."""

from jaxglm.errors import InputError

MAX_LENGTH = 200_000
MAX_NESTING = 100
MAX_TERMS = 10_000
MAX_EXPANSION_STEPS = 2_000_000
MAX_COLUMNS = 10_000
MAX_BASIS_COLUMNS = 500
MAX_EFFECTS_PER_GROUP = 64
MAX_DEGREE = 50
MAX_CELLS = 2_000_000_000


def check_columns(n_columns: int, detail: str) -> None:
    """Refuse a model matrix that is too wide to fit."""
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The model matrix would have at least {n_columns:,} columns, {detail}; the limit is {MAX_COLUMNS:,}. "
            "Make a factor with many levels a random effect, as in (1 | g), merge its levels, or use fewer terms."
        )


def check_cells(what: str, n_rows: int, n_columns: int) -> None:
    """Refuse a dense array that is too large to hold."""
    if n_rows * n_columns > MAX_CELLS:
        raise InputError(
            f"{what} would hold {n_rows:,} rows by {n_columns:,} columns ({n_rows * n_columns * 8 / 1e9:,.0f} GB); "
            f"the limit is {MAX_CELLS:,} cells. Use fewer columns or fewer rows."
        )
