"""Saving a fit to one file, and loading it. docs/saving.md describes the format."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxglm.design import Recipe
from jaxglm.errors import InputError
from jaxglm.families import Family, FamilyLike, Link, from_spec, to_spec
from jaxglm.fitting.pointwise import pointwise
from jaxglm.fitting.record import Record
from jaxglm.fitting.response import MOST_LEVELS
from jaxglm.fitting.setup import Setup, Specification
from jaxglm.inference.tables import Table
from jaxglm.inference.wald.coefficients import coef_table
from jaxglm.report.digest import default_table
from jaxglm.report.storage import archive as container
from jaxglm.report.storage.archive import Archive
from jaxglm.report.storage.stored_estimates import Estimates
from jaxglm.report.storage.stored_rows import read_rows, write_rows
from jaxglm.report.storage.stored_statistics import read_statistics, write_statistics

if TYPE_CHECKING:
    from jaxglm.fit import Fit

# Points at which a user's family is recorded, to recognise it without data. They are part of the format.
_PROBE_Y, _PROBE_ETA = (np.ravel(a) for a in np.meshgrid([0, 0.25, 1, 2, 5], [-1.1, 0.3, 0.8, 2.1]))


def save(self: Record, path: str | os.PathLike, data: bool = True, columns: Sequence[str] = ()) -> None:
    """Write the fit to one file, which holds no code and which `jg.load` reads in this and any later release.

    Args:
        path: Any file already there is replaced in one step, or left as it was if saving fails.
        data: Whether to include the row labels and the columns that the model reads. Without them the loaded fit has
            its estimates, its summary and predictions for new data, but nothing that needs rows.
        columns: More columns of the table to include, for a later `update`, `add1` or `cluster=`.
    """
    if not isinstance(data, bool | np.bool_):
        raise InputError(f"data must be True or False, not a {type(data).__name__}; the fit knows its own table.")
    columns = [columns] if isinstance(columns, str) else list(columns)
    if columns and not data:
        raise InputError("columns= adds to the saved data, so it needs data=True.")
    rows = write_rows(self, columns) if data else None
    document = {
        "call": _write_call(self),
        "family": to_spec(self.family),
        "family_probe": _probe(self.family) if _is_own(self.family) else None,
        "recipe": self.recipe.to_json(),
        "statistics": write_statistics(self, data),
        "estimates": Estimates.of(self)._asdict() if data else None,
        "data": rows,
    }
    container.write(Path(os.path.realpath(Path(path).expanduser())), document)


def load(
    path: str | os.PathLike,
    family: FamilyLike | None = None,
    link: Link | None = None,
    functions: Mapping[str, Any] | None = None,
) -> "Fit":
    """Read a fit that `fit.save` wrote. Nothing is refitted, and nothing in the file is run.

    Args:
        path: The file.
        family: Your own `Family`, if the fit used one.
        link: Your own `Link`, if the fit used one.
        functions: Your own functions and `Covariance` structures, if the formula uses any.

    Raises:
        InputError: If the file is damaged, foreign or of a newer format, or if your own code is missing or does not
            give the saved likelihood.
    """
    archive = Archive(Path(path).expanduser())
    with archive.reading():
        stored = archive.document
        saved_family = _read_family(archive, family, link)
        recipe = Recipe.from_json(stored["recipe"], functions)
        spec = _read_call(stored["call"], recipe, saved_family)
        state = read_statistics(archive, stored["statistics"], recipe, saved_family)
        state |= {"specification": spec, "recipe": recipe, "family": saved_family}
        if stored["data"] is not None:
            state |= _read_setup(archive, spec, state)
    fit = import_module("jaxglm.fit").Fit.restored(state)
    if stored["data"] is None:
        fit.coef_table = partial(_saved_table, fit)
    return fit


def _saved_table(fit: Record, *options: Any, **named: Any) -> Table:
    """Without rows there is the default table, and any other says what it needs."""
    if options or named:
        return coef_table(fit, *options, **named)
    table = default_table(fit)
    return Table.of(table.copy(), table.heading, table.notes)


def _write_call(fit: Record) -> dict[str, Any]:
    spec, contrasts = fit.specification, fit.specification.contrasts
    if isinstance(contrasts, Mapping):
        contrasts = {label: coding["scheme"] for label, coding in fit.recipe.to_json()["codings"].items()}
    return {
        **{name: getattr(spec, name) for name in ("kind", "firth", "reml", "nagq", "missing", "max_iter")},
        "contrasts": contrasts,
        "weighted": spec.weights is not None,
    }


def _read_call(stored: dict[str, Any], recipe: Recipe, family: Family) -> Specification:
    if stored["kind"] not in ("lm", "glm", "lmer", "glmer"):
        raise ValueError("its kind of model is unknown")
    unknown = np.empty(0)  # an array that was not saved: a refit must stop, and not go on without it
    return Specification(
        stored["kind"],
        recipe.formula,
        family,
        submodels=recipe.submodels or None,
        weights=recipe.weights_column or (unknown if stored["weighted"] else None),
        offset=unknown if recipe.has_array_offset else recipe.offset_column,
        functions=recipe.functions,
        **{name: stored[name] for name in ("firth", "reml", "nagq", "missing", "max_iter", "contrasts")},
    )


def _is_own(family: Family) -> bool:
    return family.base.traits.constructor is None or not family.link.built_in


def _probe(family: Family) -> np.ndarray:
    raw = tuple(0.3 + 0.1 * j for j in range(len(family.extra_names)))
    trials = np.full(len(_PROBE_Y), 5.0) if family.uses_trials else None
    return np.array(pointwise(family, ("log_density", "mean"), _PROBE_ETA, raw, _PROBE_Y, trials))


def _read_family(archive: Archive, given: FamilyLike | None, link: Link | None) -> Family:
    innermost = archive.document["family"]
    while "inner" in innermost:
        innermost = innermost["inner"]
    if (innermost["levels"] or 0) > MOST_LEVELS:
        raise ValueError("its response has too many levels")
    family = from_spec(archive.document["family"], given, link)
    if _is_own(family):
        saved = archive.array(archive.document["family_probe"], 2, len(_PROBE_Y))
        if not np.allclose(_probe(family), saved, 1e-6, 1e-8, equal_nan=True):
            raise InputError(
                "The family or link passed to load is not the one of this fit: its log-density or its mean differs, so "
                "it would not give the saved likelihood. Pass the one that the fit used."
            )
    return family


def _read_setup(archive: Archive, spec: Specification, state: dict[str, Any]) -> dict[str, Any]:
    """The likelihood is evaluated now only to check the user's code. Otherwise its compilation can wait."""
    estimates = Estimates.read(archive, archive.document["estimates"])
    spec, design = read_rows(archive, archive.document["data"], spec)
    own_functions = archive.document["recipe"]["functions"]
    matrices = {"": design.fixed.names[spec.family.ordinal :]} | {k: m.names for k, m in design.submodels.items()}
    saved = {"": state["names"]} | {name: coef.index for name, coef in state["submodel_coef"].items()}
    if {k: list(names) for k, names in matrices.items()} != {k: list(names) for k, names in saved.items()}:
        if own_functions:
            raise InputError(
                f"With this {', '.join(own_functions)} the model has other columns than it was saved with."
            )
        raise ValueError("its data do not give the columns of its model")
    setup = Setup.from_design(spec, design)
    if len(estimates.point(setup)) != len(setup.problem.free):
        raise InputError("The saved estimates do not match the model's parameters. Check any structure in functions=.")
    found = {"specification": spec, "recipe": design.recipe, "setup": setup, "solve": estimates.solution}
    if own_functions or _is_own(spec.family):
        found["solution"] = solution = estimates.solution(setup)
        value = setup.loglik(solution.value)
        if estimates.converged and not np.isclose(value, estimates.criterion, 1e-9, 1e-4):
            own = [*own_functions, *["family or link"] * _is_own(spec.family)]
            raise InputError(
                f"With the {', '.join(own)} passed to load, the log-likelihood is {value:.10g}, and the saved one is "
                f"{estimates.criterion:.10g}. Pass the same code that the fit used."
            )
    return found
