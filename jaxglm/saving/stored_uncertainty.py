"""A robust covariance, and rules for degrees of freedom, in a saved file."""

from dataclasses import fields
from typing import Any

from jaxglm.errors import InputError
from jaxglm.fitting.uncertainty import BellMcCaffrey, DegreesOfFreedom, Satterthwaite, Uncertainty
from jaxglm.saving.archive import Archive


def write_robust(robust: Uncertainty) -> dict[str, Any]:
    return _entries(robust) | {"df": write_rule(robust.df)}


def write_rule(rule: DegreesOfFreedom) -> dict[str, Any]:
    if type(rule) not in (DegreesOfFreedom, BellMcCaffrey, Satterthwaite):
        raise InputError(f"A fit with {rule.name} degrees of freedom cannot be saved. Save the plain fit.")
    return _entries(rule)


def _entries(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def read_robust(archive: Archive, stored: dict[str, Any]) -> Uncertainty:
    root = archive.array(stored["root"], None, None)
    return Uncertainty(
        root,
        read_rule(archive, stored["df"], len(root)),
        notes=tuple(map(str, stored["notes"])),
        resolution=float(stored["resolution"]),
        deficit=stored["deficit"] and archive.array(stored["deficit"], len(root), None),
        request=tuple(map(str, stored["request"])),
    )


def read_rule(archive: Archive, stored: dict[str, Any], n_parameters: int) -> DegreesOfFreedom:
    name, value = str(stored["name"]), stored["value"]
    value = value if isinstance(value, int) else float(value)
    if stored["basis"] is None:
        return DegreesOfFreedom(name, value)
    basis = archive.array(stored["basis"], n_parameters, None)
    if "slopes" in stored:
        square = basis.shape[1], basis.shape[1]
        covariance = archive.array(stored["covariance"], *square)
        slopes = archive.array(stored["slopes"], None, *square)
        spread = archive.array(stored["spread"], len(slopes), len(slopes))
        return Satterthwaite(name, value, basis, covariance=covariance, slopes=slopes, spread=spread)
    directions = archive.array(stored["directions"], None, basis.shape[1])
    leverages = archive.array(stored["leverages"], len(directions))
    clusters = archive.array(stored["clusters"], len(directions), kinds="i")
    return BellMcCaffrey(name, value, basis, directions=directions, leverages=leverages, clusters=clusters)
