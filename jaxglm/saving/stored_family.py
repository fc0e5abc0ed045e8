"""A fit's family in a saved file: built-in parts by name, a curve as text, and the user's own by a few values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxglm.errors import InputError
from jaxglm.families import Family, FamilyLike, Link, from_spec, to_spec
from jaxglm.families.censored import is_censored, kinds_of, with_censoring
from jaxglm.families.curve import curve_of
from jaxglm.fitting.curves.call import curve_family
from jaxglm.fitting.pointwise import pointwise
from jaxglm.fitting.response import MOST_LEVELS
from jaxglm.saving.archive import Archive

# Points at which a user's family is recorded, to recognise it without data. They are part of the format.
_PROBE_Y, _PROBE_ETA = (np.ravel(a) for a in np.meshgrid([0, 0.25, 1, 2, 5], [-1.1, 0.3, 0.8, 2.1]))


def is_own(family: Family) -> bool:
    return family.is_own or not family.base.link.built_in


def write_family(family: Family) -> dict[str, Any]:
    curve = curve_of(family)
    return {
        "family": to_spec(family),
        "family_probe": _probe(family) if is_own(family) else None,
        "curve": curve and {"text": curve.text, "parameters": curve.parameters},
    }


def _probe(family: Family) -> np.ndarray:
    """The log-density and the mean. Of a curve or a censored or truncated family, only the user's part is tried."""
    if family.columns or family.means or family.response_width > 1:
        family = family.base
    raw = tuple(0.3 + 0.1 * j for j in range(len(family.extra_names) + len(family.columns)))
    trials = np.full(len(_PROBE_Y), 5.0) if family.uses_trials else None
    y = _PROBE_Y if family.response_width == 1 else _PROBE_Y + np.arange(family.response_width)[:, None]
    found = pointwise(family, ("log_density", "mean"), _PROBE_ETA, raw, y, trials)
    return np.array([np.atleast_2d(values).sum(0) for values in found])


def read_family(archive: Archive, given: FamilyLike | None, link: Link | None, functions: Mapping[str, Any]) -> Family:
    stored = innermost = archive.document["family"]
    while "inner" in innermost:
        innermost = innermost["inner"]
    if max(innermost["levels"] or 0, len(innermost.get("labels") or ())) > MOST_LEVELS:
        raise ValueError("its response has too many levels")
    family = from_spec(stored, given, link)
    if curve := archive.document.get("curve"):
        about = curve_family(curve["text"], list(map(str, curve["parameters"])), family.uncensored, functions)
        family = with_censoring(about, kinds_of(family)) if is_censored(family) else about
    if is_own(family):
        saved = archive.array(archive.document["family_probe"], 2, len(_PROBE_Y))
        if not np.allclose(_probe(family), saved, 1e-6, 1e-8, equal_nan=True):
            raise InputError(
                "The family or link passed to load is not the one of this fit: its log-density or its mean differs, so "
                "it would not give the saved likelihood. Pass the one that the fit used."
            )
    return family
