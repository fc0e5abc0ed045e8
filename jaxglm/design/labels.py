"""Labels as people type them: spellings that are surely one label are merged, and doubtful ones get a warning."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxglm.design.factor import Factor, Levels
from jaxglm.design.syntax import quote_name
from jaxglm.errors import warn

# All that `str.strip` removes, and the zero-width spaces of pasted text, and the NULs that pad fixed-width exports.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u2060\ufeff\0"
_MISSING_MARKS = {"", ".", "..", "?", "??", "-", "--", "\u2013", "\u2014", "NA", "na", "NaN", "nan", "<NA>", "#N/A"}
_MISSING_MARKS |= {"n/a", "N/A", "N/a", "n.a.", "N.A.", "null", "NULL"}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}|(19|20)\d\d[-/](0[1-9]|1[0-2])"
    rf"|(\d\d?[-. ]+)?{_MONTH}[-, ]+(\d\d?,? )?(\d\d){{1,2}}|\d{{4}}年\d\d?月(\d\d?日)?)([ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_NO_SPACE_OR_STOP = re.compile(r"[!-\-/-~]*")  # all other visible ASCII
_LEVELS_SAMPLED = 200


def tidy_label(label: str) -> str:
    """Without the spaces around it, and with each accent in its composed form."""
    return unicodedata.normalize("NFC", label.strip(_SPACES))


def tidy(factor: Factor, *, sort: bool = False) -> Factor:
    """The factor with tidy labels, and those that then agree merged. Text is sorted again, as is all if `sort`."""
    if factor.kind == "logical" or pd.api.types.infer_dtype(factor.levels.values) != "string":
        return factor
    spelt = tuple(factor.levels.values.tolist())
    if _plainly_tidy(spelt) or (labels := tuple(map(tidy_label, spelt))) == spelt:
        return factor
    well_spelt = set(spelt)  # a level keeps the place of its proper spelling
    distinct = dict.fromkeys(new for new, old in zip(labels, spelt) if new == old or new not in well_spelt)
    levels = Levels(sorted(distinct) if sort or factor.kind == "text" else list(distinct))
    positions = pd.Index(levels.labels, dtype=object).get_indexer(labels)
    return replace(factor, codes=factor.lookup(positions, -1), levels=levels)


def _plainly_tidy(labels: tuple[str, ...]) -> bool:
    """A test of all labels at once, which is many times quicker than tidying each."""
    joined = f"|{'|'.join(labels)}|"
    spaces = (space for space in _SPACES if space in joined)
    return joined.isascii() and not any(f"|{space}" in joined or f"{space}|" in joined for space in spaces)


def find_typed(levels: Levels, typed: Levels) -> np.ndarray:
    """`levels.find` for labels that a user typed or took from the table, which have not been tidied."""
    found = levels.find(typed)
    return np.where(found < 0, levels.find(Levels([tidy_label(label) for label in typed])), found)


def warn_of_doubtful_labels(levels: Levels, name: str, *, is_term: bool) -> None:
    """Text that is probably not the set of labels it seems. Dates make sound groups, so only a term's are doubted."""
    meant = f"write factor({quote_name(name)})" if is_term else "make it a categorical"
    labels = levels.values.tolist()
    marks = _MISSING_MARKS.intersection(labels) - ({"-", "--"} if "+" in labels else set())
    if marks:
        warn(
            f"{name} holds {Levels(sorted(marks)).preview()}, which counts as a label and not as a missing value. If "
            f"it means missing, replace it with None, or read the file with na_values=. If it is a label, {meant}."
        )
    present = [label for label in labels if label not in marks]
    if alike := _alike(present):
        shown = "; ".join(Levels(group).preview(4) for group in alike[:4]) + "; ..." * (len(alike) > 4)
        warn(
            f"{name} has labels that differ only in letter case, width, spacing or a final full stop, and each counts "
            f"as its own level: {shown}. If they are the same, spell them alike. If they differ, {meant}."
        )
    sample = present[:: len(present) // _LEVELS_SAMPLED + 1]
    if is_term and 2 * sum(len(label) < 50 and bool(_DATE.fullmatch(label)) for label in sample) > len(sample):
        warn(
            f"{name} holds dates as text ({Levels(present).preview(3)}), so each date counts as its own level. For a "
            f"trend in time, convert it with pandas.to_datetime. For a level each, {meant}."
        )


def _alike(labels: list[str]) -> list[list[str]]:
    """The sets of labels that a reader would take for one."""
    joined = "".join(labels)
    if _NO_SPACE_OR_STOP.fullmatch(joined) and joined in (joined.lower(), joined.upper()):
        return []  # as for most identifiers, which can be too many to compare one by one
    keys = [" ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".\u3002").split()) for label in labels]
    if len(set(keys)) == len(keys):
        return []
    groups: dict[str, list[str]] = {}
    for key, label in zip(keys, labels):
        groups.setdefault(key, []).append(label)
    return [group for group in groups.values() if len(group) > 1]
