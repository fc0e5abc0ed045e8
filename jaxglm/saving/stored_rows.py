"""A fit's data in a saved file: the columns that it reads, its index, and the arguments that were arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Design, Factor, Recipe, as_table
from jaxglm.design.columns import to_column
from jaxglm.fitting.record import Record
from jaxglm.fitting.relmat import Relmat
from jaxglm.fitting.specification import Specification
from jaxglm.saving.archive import Archive
from jaxglm.saving.stored_times import read_times, write_times

_NATIVE = "biufmM"
_NARROW = ("Float32", "float[pyarrow]")


def write_rows(fit: Record, more_columns: Sequence[str]) -> dict[str, Any]:
    design, table = fit.design, fit.design.table
    clusters = [name for name in robust.request[1:] if name in table] if (robust := fit.estimates.robust) else []
    names = list(dict.fromkeys([*fit.recipe.variables, *clusters, *more_columns]))
    dtypes, index, columns = table.take([0]).to_pandas(names).dtypes, table.index, {}
    for name in names:
        if isinstance(column := table.column(name), Factor):
            columns[name] = _write_factor(column)
        else:
            series = pd.Series(column, copy=False) if dtypes[name] == np.float64 else table.to_pandas([name])[name]
            columns[name] = _write_column(series, name)
    counted = isinstance(index, pd.RangeIndex)
    levels = [] if counted else [index.get_level_values(j).to_series() for j in range(index.nlevels)]
    relmats = fit.specification.relmat or {}
    given = {role: getattr(fit.specification, role) for role in ("weights", "offset")}
    arrays = {role: value for role, value in given.items() if value is not None and not isinstance(value, str)}
    return {
        "n_rows": table.n_rows,
        "columns": columns,
        "index": {
            "names": [name if isinstance(name, str | int) else None for name in index.names],
            "has_labels": table.has_labels,
            "range": [index.start, index.step] if counted else None,
            "levels": [_write_column(level, "index") for level in levels],
        },
        "subset": None if design.rows is None else np.concatenate([design.rows, design.missing_rows]),
        "relmat": {name: {"levels": list(own.levels), "values": own.values} for name, own in relmats.items()},
        "arguments": {role: design.argument(role, value) for role, value in arrays.items()},
    }


def _write_column(series: pd.Series, name: str) -> dict[str, Any]:
    """In its own dtype where NumPy has one, since labels depend on it."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in _NATIVE:
        return {"type": "plain", "values": series.to_numpy()}
    if dtype.kind in "iu":
        values = series.to_numpy(f"{dtype.kind}8", na_value=0)
        return {"type": "integer", "values": values, "missing": series.isna().to_numpy()}
    if dtype.kind == "m" or pd.api.types.infer_dtype(series) == "timedelta":
        return {"type": "plain", "values": pd.TimedeltaIndex(series).to_numpy()}
    if dtype.kind == "M" or pd.api.types.infer_dtype(series) in ("date", "datetime"):
        return write_times(series)
    if pd.api.types.infer_dtype(series) == "period":
        periods = pd.PeriodIndex(series)
        return {"type": "period", "values": periods.asi8, "frequency": periods.freqstr}
    column = to_column(series, name)
    if isinstance(column, Factor):
        return _write_factor(column)
    return {"type": "plain", "values": column.astype(np.float32) if str(dtype) in _NARROW else column}


def _write_factor(factor: Factor) -> dict[str, Any]:
    return {"type": factor.kind, "values": factor.codes, "levels": list(factor.levels), "ordered": factor.ordered}


def read_rows(
    archive: Archive, stored: dict[str, Any], spec: Specification, recipe: Recipe
) -> tuple[Specification, Design]:
    """The specification with its arrays put back, and the design built as it was for the fit."""
    n_rows, labels = int(stored["n_rows"]), stored["index"]
    table = pd.DataFrame({name: _read_column(archive, column, n_rows) for name, column in stored["columns"].items()})
    if labels["range"] is not None:
        start, step = labels["range"]
        table.index = pd.RangeIndex(start, start + step * len(table), step)
    else:
        levels = [_read_column(archive, level, n_rows) for level in labels["levels"]]
        table.index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    table.index.names = labels["names"]
    arrays = {role: archive.array(name, n_rows) for role, name in stored["arguments"].items()}
    spec = replace(spec, weights=arrays.get("weights", spec.weights), offset=arrays.get("offset", spec.offset))
    if relmats := stored.get("relmat"):
        spec = replace(spec, relmat={name: _read_relmat(archive, name, own, recipe) for name, own in relmats.items()})
    subset = stored["subset"] and archive.array(stored["subset"], None, kinds="i")
    saved = as_table(table, old_rules=recipe.memory.old_rules)
    saved.has_labels = bool(labels["has_labels"])
    saved.vetted, saved.vetted_orders = set(recipe.variables), set(recipe.variables)  # the fit has had its warnings
    saved.advice = " A saved fit has only the columns that it reads, and those named in save(columns=...)."
    return spec, spec.design_on(saved, subset, smooths=recipe.smooths)


def _read_relmat(archive: Archive, name: str, stored: dict[str, Any], recipe: Recipe) -> Relmat:
    """With its labels as the fit matched them, since "1.0" would not match the category 1, saved as "1"."""
    levels = recipe.groups[name]
    return Relmat(name, levels, archive.array(stored["values"], len(levels), len(levels)))


def _read_column(archive: Archive, stored: dict[str, Any], n_rows: int) -> Any:
    kind, values = stored["type"], archive.array(stored["values"], n_rows, kinds=_NATIVE)
    if kind == "plain":
        return values
    if kind == "integer":
        return pd.arrays.IntegerArray(values, archive.array(stored["missing"], n_rows, kinds="b"))
    if kind == "time":
        return read_times(archive, stored, values)
    if kind == "period":
        return pd.PeriodIndex.from_ordinals(values, freq=stored["frequency"]).array
    if kind == "logical":
        return pd.arrays.BooleanArray(values == 1, values < 0) if (values < 0).any() else values == 1
    labelled = pd.Categorical.from_codes(values, stored["levels"], stored["ordered"])
    return {"factor": labelled, "text": np.asarray(labelled, object)}[kind]
