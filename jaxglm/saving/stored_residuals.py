"""What a file keeps of a residual correlation, so that it can be reported without the rows."""

from typing import Any

import pandas as pd

from jaxglm.errors import InputError
from jaxglm.fitting.correlation.estimates import Finding
from jaxglm.fitting.correlation.visits import visits_of
from jaxglm.fitting.record import Record
from jaxglm.saving.archive import Archive

# Past this the matrix is large, and its positions come close to being a column of the data.
_MOST_POSITIONS = 200


def write_structure(fit: Record) -> dict[str, Any] | None:
    if fit.specification.term is None:
        return None
    found = _residual_cov(fit)
    tables = found if isinstance(found, dict) else {"": found}
    return {
        "params": fit.structure_params,
        "is_dict": isinstance(found, dict),
        "tables": {name: _write_table(table) for name, table in tables.items()},
    }


def _residual_cov(fit: Record) -> Any:
    """An empty dict where there is none to keep."""
    try:
        is_large = "residual_cov" not in fit.known and len(visits_of(fit.likelihood.setup).index) > _MOST_POSITIONS
        return {} if is_large else fit.residual_cov
    except InputError:
        return {}


def _write_table(table: pd.DataFrame) -> dict[str, Any]:
    levels = [table.index.get_level_values(j).tolist() for j in range(table.index.nlevels)]
    return {"names": list(table.index.names), "positions": levels, "values": table.to_numpy()}


def read_structure(archive: Archive, stored: dict[str, Any]) -> dict[str, Any]:
    """By the names under which a `Record` asks for them."""
    known: dict[str, Any] = {"structure_params": {name: float(value) for name, value in stored["params"].items()}}
    if tables := {name: _read_table(archive, table) for name, table in stored["tables"].items()}:
        known["residual_cov"] = tables if stored["is_dict"] else tables[""]
    return known


def _read_table(archive: Archive, stored: dict[str, Any]) -> pd.DataFrame:
    positions, names = stored["positions"], stored["names"]
    if len(positions) > 1:
        index = pd.MultiIndex.from_arrays(positions, names=names)
    else:
        index = pd.Index(positions[0], object if isinstance(positions[0][0], str) else None, name=names[0])
    return pd.DataFrame(archive.array(stored["values"], len(index), len(index)), index, index)


def read_finding(stored: list[Any] | None) -> Finding:
    if stored is None:
        return Finding()
    limits, unseen, undetermined, sigma = stored
    names = tuple(map(str, unseen)), tuple(map(str, undetermined))
    return Finding({name: float(limit) for name, limit in limits.items()}, *names, bool(sigma))
