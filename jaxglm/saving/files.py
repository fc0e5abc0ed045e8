"""Saving a fit to one file, and loading it. docs/saving.md describes the format."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxglm.design import Recipe, recipe_from_json, recipe_to_json
from jaxglm.errors import InputError
from jaxglm.families import Family, FamilyLike, Link, from_spec, to_spec
from jaxglm.fitting.estimates import MEAN, Estimates
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.pointwise import pointwise
from jaxglm.fitting.record import Record
from jaxglm.fitting.response import MOST_LEVELS
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification
from jaxglm.saving import archive as container
from jaxglm.saving.archive import Archive
from jaxglm.saving.migration import migrate
from jaxglm.saving.stored_maximum import StoredMaximum
from jaxglm.saving.stored_rows import read_rows, write_rows
from jaxglm.saving.stored_statistics import read_estimates, read_known, read_table, write_statistics

R = TypeVar("R", bound=Record)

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
        "recipe": recipe_to_json(self.recipe),
        "statistics": write_statistics(self, data),
        "estimates": StoredMaximum.of(self.likelihood)._asdict() if data else None,
        "data": rows,
    }
    container.write(Path(os.path.realpath(Path(path).expanduser())), document)


def read(
    cls: type[R],
    path: str | os.PathLike,
    family: FamilyLike | None,
    link: Link | None,
    functions: Mapping[str, Any] | None,
) -> R:
    """The fit in a file. The arguments are those of `jg.load`."""
    archive = Archive(Path(path).expanduser())
    with archive.reading():
        migrate(archive)
        stored, statistics = archive.document, archive.document["statistics"]
        saved_family = _read_family(archive, family, link)
        recipe = recipe_from_json(stored["recipe"], functions)
        spec, estimates = (
            _read_call(stored["call"], recipe, saved_family),
            read_estimates(archive, statistics, recipe, saved_family),
        )
        known, steps = (
            read_known(archive, statistics, estimates),
            statistics["path"] and read_table(archive, statistics["path"]),
        )
        if stored["data"] is None:
            return cls(spec, recipe, None, estimates, known, steps)
        likelihood = _read_likelihood(archive, spec, recipe, estimates, known)
        return cls(likelihood.setup.specification, likelihood.design.recipe, likelihood, estimates, known, steps)


def _write_call(fit: Record) -> dict[str, Any]:
    spec = fit.specification
    return {
        **{name: getattr(spec, name) for name in ("kind", "firth", "reml", "nagq", "missing", "max_iter")},
        "contrasts": {} if isinstance(spec.contrasts, Mapping) else spec.contrasts,  # the recipe has those by column
        "weighted": spec.weights is not None,
    }


def _read_call(stored: dict[str, Any], recipe: Recipe, family: Family) -> Specification:
    if stored["kind"] not in ("lm", "glm", "lmer", "glmer"):
        raise ValueError("its kind of model is unknown")
    unknown = np.empty(0)  # an array that was not saved: a refit must stop, and not go on without it
    contrasts = stored["contrasts"]
    if isinstance(contrasts, dict):
        contrasts = {label: coding.as_given() for label, coding in recipe.codings.items()}
    return Specification(
        stored["kind"],
        recipe.formula,
        family,
        submodels=recipe.submodels or None,
        weights=recipe.weights_column or (unknown if stored["weighted"] else None),
        offset=unknown if recipe.has_array_offset else recipe.offset_column,
        functions=recipe.functions,
        contrasts=contrasts,
        **{name: stored[name] for name in ("firth", "reml", "nagq", "missing", "max_iter")},
    )


def _is_own(family: Family) -> bool:
    return family.is_own or not family.link.built_in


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


def _read_likelihood(
    archive: Archive, spec: Specification, recipe: Recipe, estimates: Estimates, known: dict[str, Any]
) -> Likelihood:
    """The likelihood is evaluated now only to check the user's code. Otherwise its compilation can wait."""
    maximum = StoredMaximum.read(archive, archive.document["estimates"])
    spec, design = read_rows(archive, archive.document["data"], spec, recipe)
    own_functions = archive.document["recipe"]["functions"]
    matrices = {MEAN: design.fixed.names[spec.family.ordinal :]} | {k: m.names for k, m in design.submodels.items()}
    if {k: list(names) for k, names in matrices.items()} != {
        k: list(own.names) for k, own in estimates.predictors.items()
    }:
        if own_functions:
            raise InputError(
                f"With this {', '.join(own_functions)} the model has other columns than it was saved with."
            )
        raise ValueError("its data do not give the columns of its model")
    setup = Setup.from_design(spec, design).with_nodes(known["nodes"])
    if not maximum.fits(setup):
        raise InputError("The saved estimates do not match the model's parameters. Check any structure in functions=.")
    scale = known["dispersion"] if spec.is_linear and spec.is_mixed else 1.0
    solution = partial(maximum.solution, [group.covariance / scale for group in estimates.groups.values()])
    likelihood = Likelihood(setup, solution, known["diagnostics"])
    if maximum.converged and (own_functions or _is_own(spec.family)):
        value = likelihood.criterion
        if not np.isclose(value, maximum.criterion, 1e-9, 1e-4):
            own = [*own_functions, *["family or link"] * _is_own(spec.family)]
            raise InputError(
                f"With the {', '.join(own)} passed to load, the log-likelihood is {value:.10g}, and the saved one is "
                f"{maximum.criterion:.10g}. Pass the same code that the fit used."
            )
    return likelihood
