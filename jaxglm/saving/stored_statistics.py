"""A fit's statistics in a saved file: all that `summary` and `predict` would otherwise compute from the rows."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Recipe
from jaxglm.display.tables import Table
from jaxglm.families import Family
from jaxglm.fitting.derived.digest import Digest
from jaxglm.fitting.derived.smooth_tests import SmoothTests
from jaxglm.fitting.diagnosis import Diagnostics
from jaxglm.fitting.estimates import MEAN, Coefficients, Estimates, GroupEstimates
from jaxglm.fitting.kriging import Field
from jaxglm.fitting.maximise import has_exact_hessian
from jaxglm.fitting.record import Record
from jaxglm.saving.archive import Archive
from jaxglm.saving.stored_residuals import read_finding, read_structure, write_structure
from jaxglm.saving.stored_uncertainty import read_robust, read_rule, write_robust, write_rule

_COUNTS = ("nobs", "rank", "n_params", "df_resid")
_NUMBERS = ("loglik", "deviance", "null_deviance", "dispersion")
_CENSORING = ("exact", "left", "right", "interval", "entry")


def write_statistics(fit: Record, with_rows: bool) -> dict[str, Any]:
    """A file with rows leaves out what is slow to compute and can wait until it is asked for."""
    estimates = fit.estimates
    tests_wait = with_rows and not has_exact_hessian(fit.likelihood.problem, fit.likelihood.solution)
    waiting = ("deviance", "null_deviance") if with_rows and not fit.is_classical else ()
    keeps_rule = not (with_rows or fit.recipe.memory.old_rules) and fit.df_rule() == "satterthwaite"
    return {
        **{name: getattr(fit, name) for name in (*_COUNTS, *_NUMBERS) if name not in waiting},
        "nodes": fit.nagq,
        "predictors": {name: own._asdict() for name, own in estimates.predictors.items()},
        "vcov": estimates.vcov,
        "robust": estimates.robust and write_robust(estimates.robust),
        "coefficient_df": None if tests_wait else fit.coefficient_df,
        "satterthwaite": write_rule(fit.uncertainty().df) if keeps_rule else None,
        "path": None if fit.path is None else _write_table(fit.path),
        "family_params": {name: np.ravel(value) for name, value in estimates.family_params.items()},
        "raw_extras": [np.ravel(value) for value in estimates.raw_extras],
        "cov_root": None if with_rows else fit.cov_root,
        "cov_deficit": None if with_rows else fit.cov_deficit,
        "response_levels": fit.response_levels,
        "trials_source": fit.trials_source,
        "indicators": () if with_rows else fit.indicators,
        "groups": {
            name: own._asdict() | {"mode_sds": None if with_rows else fit.mode_sds[name]}
            for name, own in estimates.groups.items()
        },
        "structure": None if with_rows else write_structure(fit),
        "smooths": {"total": fit.edf, **fit.smooth_tests._asdict()} if fit.is_additive else None,
        "digest": fit.digest._asdict(),
        "diagnostics": asdict(fit.diagnostics),
    }


def read_estimates(archive: Archive, stored: dict[str, Any], recipe: Recipe, family: Family) -> Estimates:
    predictors = {}
    for name in (MEAN, *(name for name in dict.fromkeys(family.extra_names) if name in recipe.submodels)):
        entry = stored["predictors"][name]
        n_shown, places = len(entry["names"]), entry.get("places")
        smooths = recipe.smooths[name].learnt if name in recipe.smooths else ()
        width = n_shown + (name == MEAN and family.ordinal)
        width += sum(own.basis.width for own in smooths if own.basis and not own.call.groups)
        shapes = {"finite": (width,), "estimate": (n_shown,), "se": (n_shown,), "null_space": (width, None)}
        finite, estimate, se, null_space = (archive.array(entry[key], *shape) for key, shape in shapes.items())
        shown = places and np.arange(width)[archive.array(places, n_shown, kinds="i")]
        predictors[name] = Coefficients(tuple(map(str, entry["names"])), finite, estimate, se, null_space, shown)

    def extra(name: str, is_vector: bool) -> np.ndarray:
        return archive.array(name, None) if is_vector else archive.array(name, 1).reshape(())

    raw_extras = [
        extra(name, key in predictors) for name, key in zip(stored["raw_extras"], family.extra_names, strict=True)
    ]
    family_params = {key: extra(name, family.ordinal) for key, name in stored["family_params"].items()}
    groups = {name: _group(archive, stored["groups"][name], len(levels)) for name, levels in recipe.groups.items()}
    if not predictors.keys() >= {target for own in groups.values() for target in own.targets}:
        raise ValueError("its random effects do not match its predictors")
    n_coefs = sum(len(predictors[name].names) for name in (MEAN, *family.means[1:]))
    vcov = archive.array(stored["vcov"], n_coefs, n_coefs)
    shared = {name: value if value.ndim else float(value) for name, value in family_params.items()}
    robust = stored["robust"] and read_robust(archive, stored["robust"])
    return Estimates(predictors, vcov, raw_extras, shared, groups, robust, family)


def _group(archive: Archive, stored: dict[str, Any], n_levels: int) -> GroupEstimates:
    names, targets = tuple(map(str, stored["names"])), tuple(stored.get("targets", ()))
    k, variances, field = len(names), stored.get("level_variances"), stored.get("field")
    if len(targets) not in (0, k):
        raise ValueError("its random effects do not match its predictors")
    if field is not None:
        places, weights, reach, nu = field
        field = Field(
            archive.array(places, n_levels, None), archive.array(weights, n_levels, k), float(reach), float(nu)
        )
    covariance, modes = archive.array(stored["covariance"], k, k), archive.array(stored["modes"], n_levels, k)
    return GroupEstimates(names, covariance, modes, targets, variances and archive.array(variances, n_levels), field)


def read_known(archive: Archive, stored: dict[str, Any], estimates: Estimates) -> dict[str, Any]:
    """The statistics that came from the rows, by the names under which a `Record` asks for them."""
    known = {
        **{name: stored[name] if isinstance(stored[name], int) else float(stored[name]) for name in _COUNTS},
        **{name: float(stored[name]) for name in _NUMBERS if name in stored},
        "nodes": int(stored["nodes"]),
        "response_levels": stored["response_levels"] and tuple(map(str, stored["response_levels"])),
        "trials_source": stored["trials_source"],
        "indicators": tuple(map(str, stored["indicators"])),
        "digest": _digest(stored["digest"]),
        "diagnostics": _diagnostics(stored["diagnostics"]),
    }
    if (smooths := stored.get("smooths")) is not None:
        labels = tuple(map(str, smooths["labels"]))
        tests = (archive.array(smooths[name], len(labels)) for name in SmoothTests._fields[1:])
        known |= {"edf": float(smooths["total"]), "smooth_tests": SmoothTests(labels, *tests)}
    if stored.get("structure") is not None:
        known |= read_structure(archive, stored["structure"])
    if stored["coefficient_df"] is not None:
        known["coefficient_df"] = archive.array(stored["coefficient_df"], len(estimates.vcov))
    if stored["cov_root"] is not None:
        known["cov_root"] = archive.array(stored["cov_root"], None, None)
        known["cov_deficit"] = (deficit := stored.get("cov_deficit")) and archive.array(deficit, None, None)
        if stored["satterthwaite"] is not None:
            known["satterthwaite"] = read_rule(archive, stored["satterthwaite"], len(known["cov_root"]))
        groups = estimates.groups.items()
        known["mode_sds"] = {n: archive.array(stored["groups"][n]["mode_sds"], *own.modes.shape) for n, own in groups}
    return known


def _write_table(table: Table) -> dict[str, Any]:
    labels = {"index": list(table.index), "columns": list(table.columns)}
    return {**labels, "values": table.to_numpy(float), "heading": table.heading, "notes": table.notes}


def read_table(archive: Archive, stored: dict[str, Any]) -> Table:
    index, columns = _index(stored["index"]), _index(stored["columns"])
    values = archive.array(stored["values"], len(index), len(columns))
    return Table.of(dict(zip(columns, values.T)), str(stored["heading"]), map(str, stored["notes"]), index)


def _index(names: list[str]) -> pd.Index:
    return pd.Index(list(map(str, names)), object)


def _digest(stored: dict[str, Any]) -> Digest:
    return Digest(
        str(stored["residual_kind"]),
        list(map(float, stored["quantiles"])),
        [(str(name), float(estimate), float(se)) for name, estimate, se in stored["extras"]],
        {
            group: [(str(name), int(k), [(int(i), int(j)) for i, j in entries]) for name, k, entries in terms]
            for group, terms in stored["terms"].items()
        },
        int(stored["n_missing"]),
        int(stored["n_weightless"]),
        stored.get("additive") and {name: float(stored["additive"][name]) for name in ("criterion", "adj_r2")},
        stored.get("censoring") and {kind: int(stored["censoring"][kind]) for kind in _CENSORING},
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
        inexact_groups=tuple(map(str, stored["inexact_groups"])),
        structure=read_finding(stored.get("structure")),
    )
