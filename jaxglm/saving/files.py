"""Saving a fit to one file, and loading it. docs/saving.md describes the format."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxglm.design import Matrix, Recipe, recipe_from_json, recipe_to_json
from jaxglm.errors import InputError
from jaxglm.families import FamilyLike, Link
from jaxglm.fitting.estimates import Coefficients, Estimates
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup
from jaxglm.fitting.specification import Specification
from jaxglm.saving import archive as container
from jaxglm.saving.archive import Archive
from jaxglm.saving.migration import migrate
from jaxglm.saving.stored_call import called_outside_formulas, read_call, write_call
from jaxglm.saving.stored_family import is_own, read_family, write_family
from jaxglm.saving.stored_maximum import StoredMaximum
from jaxglm.saving.stored_rows import read_rows, write_rows
from jaxglm.saving.stored_statistics import read_estimates, read_known, read_table, write_statistics

R = TypeVar("R", bound=Record)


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
        "call": write_call(self),
        **write_family(self.family),
        "recipe": recipe_to_json(self.recipe, called_outside_formulas(self)),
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
    log_prior: Any = None,
) -> R:
    """The fit in a file. The arguments are those of `jg.load`."""
    archive = Archive(Path(path).expanduser())
    with archive.reading():
        migrate(archive)
        stored, statistics = archive.document, archive.document["statistics"]
        recipe = recipe_from_json(stored["recipe"], functions)
        in_use = {name: recipe.functions[name] for name in stored["recipe"]["functions"]}
        estimates = read_estimates(archive, statistics, recipe, read_family(archive, family, link, in_use))
        spec, known = read_call(archive, recipe, estimates, log_prior), read_known(archive, statistics, estimates)
        steps = statistics["path"] and read_table(archive, statistics["path"])
        if stored["data"] is None:
            return cls(spec, recipe, None, estimates, known, steps)
        likelihood = _read_likelihood(archive, spec, recipe, estimates, known)
        return cls(likelihood.setup.specification, likelihood.design.recipe, likelihood, estimates, known, steps)


def _read_likelihood(
    archive: Archive, spec: Specification, recipe: Recipe, estimates: Estimates, known: dict[str, Any]
) -> Likelihood:
    """The model at its saved maximum, on the saved rows.

    It is evaluated now only if there is code of the user's to check. Otherwise its compilation can wait.
    """
    maximum = StoredMaximum.read(archive, archive.document["estimates"])
    spec, design = read_rows(archive, archive.document["data"], spec, recipe)
    own_functions = archive.document["recipe"]["functions"]
    if not _has_columns(design.matrices, estimates.predictors):
        if own_functions:
            raise InputError(
                f"With this {', '.join(own_functions)} the model has other columns than it was saved with."
            )
        raise ValueError("its data do not give the columns of its model")
    setup = Setup.from_design(spec, design).with_nodes(known["nodes"])
    if not maximum.fits(setup):
        raise InputError("The saved estimates do not match the model's parameters. Check any structure in functions=.")
    scale = maximum.scale or (known["dispersion"] if spec.is_linear and recipe.groups else 1.0)
    solution = partial(maximum.solution, [group.covariance / scale for group in estimates.groups.values()])
    likelihood = Likelihood(setup, solution, known["diagnostics"])
    own_code = list(own_functions)
    if is_own(spec.family):
        own_code.append("family or link")
    if spec.log_prior is not None:
        own_code.append("log_prior")
    if maximum.converged and own_code and not np.isclose(likelihood.criterion, maximum.criterion, 1e-9, 1e-4):
        raise InputError(
            f"With the {', '.join(own_code)} passed to load, the log-likelihood is {likelihood.criterion:.10g}, and "
            f"the saved one is {maximum.criterion:.10g}. Pass the same code that the fit used."
        )
    return likelihood


def _has_columns(matrices: Mapping[str, Matrix], saved: Mapping[str, Coefficients]) -> bool:
    """Whether each predictor's matrix has the columns of its saved coefficients."""
    return matrices.keys() == saved.keys() and all(
        matrices[name].n_columns == len(own.finite)
        and tuple(np.array(matrices[name].names, object)[own.shown]) == own.names
        for name, own in saved.items()
    )
