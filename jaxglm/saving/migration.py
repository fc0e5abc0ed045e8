"""Bringing the document of an older file up to the present format."""

from jaxglm.model.covariances import STRUCTURES
from jaxglm.model.covariances.structure import all_entries
from jaxglm.saving.archive import Archive


def migrate(archive: Archive) -> None:
    if archive.document["version"] == 1:
        _from_version_1(archive)


def _from_version_1(archive: Archive) -> None:
    document = archive.document
    stored, null_spaces = document["statistics"], document["statistics"]["null_spaces"]
    stored |= {"nodes": document["call"]["nagq"], "indicators": [], "robust": None, "satterthwaite": None}
    document["recipe"] |= {"old_rules": True, "steps": {}}
    for coding in document["recipe"]["codings"].values():
        coding["names"] = None
    if document["data"] is not None:
        document["data"]["index"]["has_labels"] = True
    stored["diagnostics"]["inexact_groups"] = []
    mean = {"names": stored["names"], "finite": stored["beta"], "estimate": stored["coef"], "se": stored["se"]}
    stored["predictors"] = {"": mean | {"null_space": null_spaces[""]}}
    for name, own in stored["submodels"].items():
        finite = archive.copy(stored["raw_extras"][_extra_names(document["family"]).index(name)])
        stored["predictors"][name] = own | {"finite": finite, "estimate": own["coef"], "null_space": null_spaces[name]}
    for group in stored["groups"].values():
        group["covariance"] = group["covariances"]
    stored["coefficient_df"] = None
    if table := stored["default_table"]:
        values = archive.array(table["values"], None, len(table["columns"]))
        stored["coefficient_df"] = archive.add(values[:, table["columns"].index("df")])

    def entries(structure: str, k: int) -> list[tuple[int, int]]:
        is_own = structure in document["recipe"]["functions"]
        return all_entries(k) if is_own or k == 1 else STRUCTURES[structure].entries(k)

    sizes = {name: len(group["names"]) for name, group in stored["groups"].items()}
    stored["digest"]["terms"] = {
        group: [(structure, k, entries(structure, min(k, sizes[group], 64))) for structure, k in terms]
        for group, terms in stored["digest"]["term_widths"].items()
    }


def _extra_names(family: dict) -> list[str]:
    if "inner" not in family:
        return list(family["params"])
    return _extra_names(family["inner"]) + ["zi"] * (family["name"] != "zero_truncated")
