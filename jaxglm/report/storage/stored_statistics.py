"""A fit's statistics in a saved file: all that `summary` and `predict` would otherwise compute from the rows."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Recipe
from jaxglm.families import Family
from jaxglm.fitting.diagnosis import Diagnostics
from jaxglm.fitting.maximise import has_exact_hessian
from jaxglm.fitting.record import Record
from jaxglm.inference.tables import Table
from jaxglm.report.digest import Digest, default_table, digest
from jaxglm.report.storage.archive import Archive

_COUNTS = ("nobs", "rank", "n_params", "df_resid", "df_null")
_NUMBERS = ("loglik", "deviance", "null_deviance", "dispersion", "sigma")


def write_statistics(fit: Record, with_rows: bool) -> dict[str, Any]:
    """A file with rows leaves out what is slow to compute and can wait until it is asked for."""
    tests_wait = with_rows and not has_exact_hessian(fit.setup.problem, fit.solution)
    waiting = ("deviance", "null_deviance") if with_rows and not fit.is_classical else ()
    return {
        **{name: getattr(fit, name) for name in (*_COUNTS, *_NUMBERS) if name not in waiting},
        "names": list(fit.names),
        "beta": fit.beta,
        "coef": fit.coef.to_numpy(),
        "se": fit.se.to_numpy(),
        "vcov": fit.vcov.to_numpy(),
        "default_table": None if tests_wait else _write_table(default_table(fit)),
        "path": _write_table(vars(fit)["path"]) if "path" in vars(fit) else None,
        "submodels": {
            name: {"names": list(coef.index), "coef": coef.to_numpy(), "se": fit.submodel_se[name].to_numpy()}
            for name, coef in fit.submodel_coef.items()
        },
        "family_params": {name: np.ravel(value) for name, value in fit.family_params.items()},
        "raw_extras": [np.ravel(value) for value in fit.raw_extras.values()],
        "cov_root": None if with_rows else fit.cov_root,
        "null_spaces": fit.null_spaces,
        "response_levels": fit.response_levels,
        "trials_source": fit.trials_source,
        "groups": {
            name: {
                "names": list(covariance.columns),
                "varcorr": covariance.to_numpy(),
                "covariances": fit.covariances[name],
                "modes": fit.modes[name],
                "mode_sds": None if with_rows else fit.mode_sds[name],
            }
            for name, covariance in fit.varcorr.items()
        },
        "digest": digest(fit)._asdict(),
        "diagnostics": asdict(fit.diagnostics),
    }


def read_statistics(archive: Archive, stored: dict[str, Any], recipe: Recipe, family: Family) -> dict[str, Any]:
    """By the names under which a `Record` keeps them."""
    names = _index(stored["names"])
    width = len(names) + family.ordinal

    def series(name: str, index: pd.Index, title: str) -> pd.Series:
        return pd.Series(archive.array(name, len(index)), index, name=title)

    def extra(name: str, is_vector: bool) -> np.ndarray:
        return archive.array(name, None) if is_vector else archive.array(name, 1).reshape(())

    submodels = {name: (entry, _index(entry["names"])) for name, entry in stored["submodels"].items()}
    raw_extras = zip(stored["raw_extras"], family.extra_names, strict=True)
    family_params = {key: extra(name, family.ordinal) for key, name in stored["family_params"].items()}
    statistics = {
        **{name: int(stored[name]) for name in _COUNTS},
        **{name: float(stored[name]) for name in _NUMBERS if name in stored},
        "names": names,
        "beta": archive.array(stored["beta"], width),
        "coef": series(stored["coef"], names, "estimate"),
        "se": series(stored["se"], names, "se"),
        "vcov": pd.DataFrame(archive.array(stored["vcov"], len(names), len(names)), names, names),
        **{name: _read_table(archive, stored[name]) for name in ("default_table", "path") if stored[name]},
        "submodel_coef": {name: series(entry["coef"], index, "estimate") for name, (entry, index) in submodels.items()},
        "submodel_se": {name: series(entry["se"], index, "se") for name, (entry, index) in submodels.items()},
        "family_params": {name: value if value.ndim else float(value) for name, value in family_params.items()},
        "raw_extras": {j: extra(name, key in submodels) for j, (name, key) in enumerate(raw_extras)},
        "null_spaces": {key: archive.array(name, None, None) for key, name in stored["null_spaces"].items()},
        "response_levels": stored["response_levels"] and tuple(_index(stored["response_levels"])),
        "trials_source": stored["trials_source"],
        "digest": _digest(stored["digest"]),
        "diagnostics": _diagnostics(stored["diagnostics"]),
    }
    if stored["cov_root"] is not None:
        statistics["cov_root"] = archive.array(stored["cov_root"], None, None)
    return statistics | _groups(archive, stored["groups"], recipe)


def _write_table(table: Table) -> dict[str, Any]:
    labels = {"index": list(table.index), "columns": list(table.columns)}
    return {**labels, "values": table.to_numpy(float), "heading": table.heading, "notes": table.notes}


def _read_table(archive: Archive, stored: dict[str, Any]) -> Table:
    index, columns = _index(stored["index"]), _index(stored["columns"])
    values = archive.array(stored["values"], len(index), len(columns))
    return Table.of(dict(zip(columns, values.T)), str(stored["heading"]), map(str, stored["notes"]), index)


def _index(names: list[str]) -> pd.Index:
    return pd.Index(list(map(str, names)), object)


def _groups(archive: Archive, stored: dict[str, Any], recipe: Recipe) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {"varcorr": {}, "covariances": {}, "modes": {}}
    for group, levels in recipe.groups.items():
        entry, names = stored[group], list(_index(stored[group]["names"]))
        found["varcorr"][group] = pd.DataFrame(archive.array(entry["varcorr"], len(names), len(names)), names, names)
        found["covariances"][group] = archive.array(entry["covariances"], len(names), len(names))
        for key in ("modes", "mode_sds") if entry["mode_sds"] else ("modes",):
            found.setdefault(key, {})[group] = archive.array(entry[key], len(levels), len(names))
    return found


def _digest(stored: dict[str, Any]) -> Digest:
    return Digest(
        str(stored["residual_kind"]),
        list(map(float, stored["quantiles"])),
        [(str(name), float(estimate), float(se)) for name, estimate, se in stored["extras"]],
        {group: [(str(structure), int(k)) for structure, k in terms] for group, terms in stored["term_widths"].items()},
        int(stored["n_missing"]),
        int(stored["n_weightless"]),
    )


def _diagnostics(stored: dict[str, Any]) -> Diagnostics:
    return Diagnostics(
        converged=bool(stored["converged"]),
        iterations=int(stored["iterations"]),
        decrement=float(stored["decrement"]),
        singular_groups=tuple(map(str, stored["singular_groups"])),
        infinite={name: float(limit) for name, limit in stored["infinite"].items()},
        separated_groups=tuple(map(str, stored["separated_groups"])),
        at_limit={name: float(limit) for name, limit in stored["at_limit"].items()},
        messages=tuple((str(category), str(text)) for category, text in stored["messages"]),
        undetermined={group: list(map(int, places)) for group, places in stored["undetermined"].items()},
        undetermined_sigma=bool(stored["undetermined_sigma"]),
        at_edge=bool(stored["at_edge"]),
    )
