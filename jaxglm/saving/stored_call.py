"""The call that made a fit, in a saved file. Its formulas are in the recipe, and its arrays with the rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxglm.design import Recipe, parse_expression
from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting.curves.call import start_from
from jaxglm.fitting.estimates import Estimates
from jaxglm.fitting.level_predictors import written_submodels
from jaxglm.fitting.record import Record
from jaxglm.fitting.specification import Specification
from jaxglm.saving.archive import Archive

_KINDS = ("lm", "glm", "lmer", "glmer", "nls", "nlmer", "gls", "mmrm", "gam")
_PLAIN = ("firth", "reml", "nagq", "missing", "max_iter")


def write_call(fit: Record) -> dict[str, Any]:
    spec = fit.specification
    return {
        **{name: getattr(spec, name) for name in ("kind", *_PLAIN, "select", "correlation")},
        "contrasts": {} if isinstance(spec.contrasts, Mapping) else spec.contrasts,  # the recipe has those by column
        "weighted": spec.weights is not None,
        "fixed": spec.fixed and {name: float(value) for name, value in spec.fixed.items()},
        "knots": spec.knots and {name: np.asarray(knots, float).ravel() for name, knots in spec.knots.items()},
        "relmat": list(spec.relmat or ()),
        "has_prior": spec.log_prior is not None,
    }


def called_outside_formulas(fit: Record) -> list[str]:
    """The functions in a nonlinear mean and in `correlation=`, of which some may be the user's."""
    curve, correlation = curve_of(fit.family), fit.specification.correlation
    texts = [text for text in (curve and curve.text, correlation) if text]
    return [node.value for text in texts for node in parse_expression(text).walk() if node.kind == "call"]


def read_call(archive: Archive, recipe: Recipe, estimates: Estimates, log_prior: Any) -> Specification:
    stored, family = archive.document["call"], estimates.family
    assert family is not None
    if stored["kind"] not in _KINDS:
        raise ValueError("its kind of model is unknown")
    if stored.get("has_prior") and log_prior is None:
        raise InputError(
            "This fit used a log_prior, which is your own code and so is not saved. Pass it as log_prior=."
        )
    if log_prior is not None and not stored.get("has_prior"):
        raise InputError("This fit used no log_prior. To add one, load it without, and then use update(log_prior=...).")
    unknown = np.empty(0)  # an array that was not saved: a refit must stop, and not go on without it
    contrasts, fixed, knots = stored["contrasts"], stored.get("fixed"), stored.get("knots")
    if isinstance(contrasts, dict):
        contrasts = {label: coding.as_given() for label, coding in recipe.codings.items()}
    return Specification(
        stored["kind"],
        recipe.formula,
        family,
        submodels=dict(written_submodels(family, recipe)) or None,
        weights=recipe.weights_column or (unknown if stored["weighted"] else None),
        offset=unknown if recipe.has_array_offset else recipe.offset_column,
        functions=recipe.functions,
        contrasts=contrasts,
        start=start_from(family, estimates.predictors.values()),
        fixed=fixed and {name: float(value) for name, value in fixed.items()},
        correlation=stored.get("correlation"),
        knots=knots and {name: archive.array(member, None) for name, member in knots.items()},
        relmat=dict.fromkeys(stored.get("relmat", ())) or None,  # the matrices themselves are saved with the rows
        select=stored.get("select", False),
        log_prior=log_prior,
        **{name: stored[name] for name in _PLAIN},
    )
