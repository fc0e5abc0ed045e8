"""`regression_table`: several fits side by side, as a paper prints them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design import Levels
from jaxglm.display.layout import Grid, Section
from jaxglm.display.numbers import criterion, format_df, number, stars
from jaxglm.display.random_effects import correlations_of
from jaxglm.display.results import Result
from jaxglm.errors import InputError, check_choice
from jaxglm.fitting import Record, check_fits, label, model_names
from jaxglm.inference.selection.three_tests import has_sums_of_squares
from jaxglm.inference.wald.coefficients import coef_table, error_notes, event, event_note, kind_of_tests
from jaxglm.inference.wald.smooths import smooth_table
from jaxglm.report.summary_tables import why_no_estimate

_DETAILS = {
    "se": "standard errors in parentheses",
    "interval": "{level:g}% Wald intervals in brackets",
    "statistic": "test statistics",
    "df": "degrees of freedom",
    "p_value": "p-values",
}
_STARS = "* p < 0.05, ** p < 0.01, *** p < 0.001."
_MOST_DECIMALS = 8
_CRITERIA = ("Observations", "Groups", "R-squared", "Adjusted R-squared", "Log-likelihood", "REML", "AIC", "BIC")

Block = dict[tuple[str, str], list[str]]
"""One fit's cells in a part of the table. A row is keyed by what it belongs to and its name, and has several lines."""


@dataclass(frozen=True, eq=False, repr=False)
class RegressionTable(Result):
    """What `regression_table` returns. It prints as text, and has `to_html`, `to_latex` and `to_markdown`.

    Attributes:
        table: The numbers behind the coefficients' cells: the columns of `coef_table`, by model and term.
    """

    sections: tuple[Section, ...]
    table: pd.DataFrame

    def _shown(self) -> tuple[Section, ...]:
        return self.sections


def regression_table(
    *fits: Record,
    names: Sequence[str] | None = None,
    exponentiate: bool | Sequence[bool] = False,
    show: str | Sequence[str] = "interval",
    level: float = 0.95,
    terms: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int = 3,
    stars: bool = True,
    ddf: str | None = None,
) -> RegressionTable:
    """A column for each fit: its coefficients, its submodels', its other parameters, and how well it fits.

    The errors and tests are those of `coef_table`, so pass `fit.robust()` for robust ones.

    Args:
        *fits: Any fits, of the same data or not.
        names: A heading for each column.
        exponentiate: Give odds or rate ratios, for all fits or by a list for each.
        show: What stands under each estimate: "interval", "se", "statistic", "df" or "p_value", or a list of them.
        level: The coverage of the intervals.
        terms: The coefficients to show and their order, with a submodel's named as in `zi:x`. The default is all.
        labels: Other text for the name of any row, such as `{"wt": "Weight (tons)"}`.
        digits: The number of decimals. A number gets more where its standard error would not show two digits.
        stars: Whether to mark p-values below 0.05, 0.01 and 0.001.
        ddf: As in `coef_table`.
    """
    if len(fits) == 1 and isinstance(fits[0], list | tuple):
        raise InputError("Pass the fits one by one, as in jg.regression_table(*fits).")
    check_fits(*fits)
    headings, ratios = model_names(fits, names), _for_each(exponentiate, len(fits))
    details = list(show) if pd.api.types.is_list_like(show) else [str(show)]
    for detail in details:
        check_choice("show", detail, _DETAILS)
    if not isinstance(digits, Integral) or not 0 <= digits <= 15:
        raise InputError(f"digits must be a whole number from 0 to 15, not {digits!r}.")

    tables = [coef_table(fit, ddf, exponentiate=own, level=level, component="all") for fit, own in zip(fits, ratios)]
    coefficients = [_coefficients(*own, details, digits, stars) for own in zip(fits, tables, ratios)]
    others, criteria = [dict(_other_parameters(fit, digits)) for fit in fits], [dict(_criteria(fit)) for fit in fits]
    models = [dict(_model(fit)) for fit in fits]
    differing = [key for key in _keys(models) if any(model[key] != models[0][key] for model in models)]
    parts = [
        (models, differing),
        (coefficients, _chosen(_keys(coefficients), terms)),
        (others, _keys(others)),
        (criteria, sorted(_keys(criteria), key=lambda key: _CRITERIA.index(key[0]))),
    ]
    titles = [[label(*key) if blocks is coefficients else key[1] for key in keys] for blocks, keys in parts]
    labels = _checked_labels(labels, [*(label(*key) for key in _keys(coefficients)), *sum(titles, [])])
    rows: list[list[str]] = []
    rules = set()
    for (blocks, keys), own_titles in zip(parts, titles):
        rules.add(len(rows))
        for key, title in zip(keys, own_titles):
            rows += _lines(str(labels.get(title, title)), [block.get(key, []) for block in blocks])
    grid = Grid(["", *headings], rows, "<" + "^" * len(fits), rules - {0})

    shown = " and ".join(_DETAILS[detail].format(level=100 * level) for detail in details)
    notes = [f"Under each estimate are {shown}."] * bool(details) + [_STARS] * stars
    notes += _shared([list(_notes(fit, own, ddf)) for fit, own in zip(fits, ratios)], headings)
    sections = Section(grid=grid), Section(lines=notes, prose=True)
    return RegressionTable(sections, pd.concat(map(pd.DataFrame, tables), keys=headings, names=["model", "term"]))


def _for_each(exponentiate: Any, count: int) -> list[bool]:
    values = list(exponentiate) if pd.api.types.is_list_like(exponentiate) else [exponentiate] * count
    if len(values) != count:
        raise InputError(f"exponentiate must be True, False or a list of {count} of them, not {exponentiate!r}.")
    return list(map(bool, values))


def _keys(blocks: list[Block]) -> list[tuple[str, str]]:
    """All the fits' rows in order of first appearance, with each predictor's together and its intercept first."""
    keys = list(dict.fromkeys(key for block in blocks for key in block))
    owners = {owner: j for j, owner in enumerate(dict.fromkeys(["", *(owner for owner, _ in keys)]))}
    return sorted(keys, key=lambda key: (owners[key[0]], key[1] != "Intercept"))


def _chosen(keys: list[tuple[str, str]], terms: Any) -> list[tuple[str, str]]:
    if terms is None:
        return keys
    by_name, wanted = {label(*key): key for key in keys}, list(terms) if pd.api.types.is_list_like(terms) else [terms]
    _check_known("terms", wanted, list(by_name))
    return [by_name[name] for name in wanted]


def _checked_labels(labels: Any, known: list[str]) -> Mapping[str, str]:
    if not isinstance(labels, Mapping | None):
        raise InputError(f"labels must be a dict, such as {{'wt': 'Weight'}}, not {labels!r}.")
    _check_known("labels", list(labels or ()), list(dict.fromkeys(known)))
    return labels or {}


def _check_known(argument: str, names: list[Any], known: list[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        listed = Levels(known).preview(20)
        raise InputError(f"{argument} names {unknown[0]!r}, which is no row of this table. Choose from {listed}.")


def _lines(title: str, cells: list[list[str]]) -> list[list[str]]:
    depth = max(map(len, cells))
    return [["" if i else title, *(cell[i] if i < len(cell) else "" for cell in cells)] for i in range(depth)]


def _fixed(value: float, size: float, digits: int) -> str:
    """With `digits` decimals, or as many more as give `size` two digits."""
    needed = 1 - int(np.floor(np.log10(size))) if 0 < size < np.inf else 0
    if needed > max(digits, _MOST_DECIMALS) or np.isnan(value) or abs(value) >= 1e9:
        return number(value, max(digits, 3))
    return f"{value:z.{max(digits, needed)}f}"


def _coefficients(
    fit: Record, table: pd.DataFrame, ratios: bool, details: list[str], digits: int, marked: bool
) -> Block:
    submodels = [(own, name) for own, values in fit.submodel_coef.items() for name in values.index]
    block, keys = {}, [*(("", name) for name in fit.names), *submodels]
    for key, row in zip(keys, table.to_dict("records")):
        estimate, se, p_value = row["estimate"], row["se"], row["p_value"]
        size = np.fmin(se, estimate) if ratios else se if se > 0 else abs(estimate)
        if (reason := why_no_estimate(fit, label(*key), estimate)) or fit.diagnostics.has_no_errors:
            block[key] = [reason or "no estimate"]
        else:
            ends = (_fixed(row[end], np.fmin(size, row[end]) if ratios else size, digits) for end in ("lower", "upper"))
            under = {
                "se": f"({_fixed(se, size, digits)})",
                "interval": f"[{', '.join(ends)}]",
                "statistic": f"{'z' if row['df'] == np.inf else 't'} = {_fixed(row['statistic'], 1, 2)}",
                "df": f"df = {format_df(row['df'], 'NA')}",
                "p_value": "p < 0.001" if p_value < 0.001 else f"p = {_fixed(p_value, 1, 3)}",
            }
            mark = stars(p_value).strip(".") * marked
            block[key] = [_fixed(estimate, size, digits) + mark, *(under[detail] for detail in details)]
    return block


def _other_parameters(fit: Record, digits: int) -> Iterator[tuple[tuple[str, str], list[str]]]:
    """The random effects' SDs and correlations, named as in `confint`, then thresholds and extra parameters."""

    def cell(value: float, size: float) -> list[str]:
        return ["no estimate" if fit.diagnostics.has_no_errors else _fixed(value, abs(size), digits)]

    for group, table in fit.varcorr.items():
        names, start, correlations = list(table.columns), 0, correlations_of(table.to_numpy())
        for _, k, entries in fit.digest.terms[group]:
            for i, j in np.add(entries, start).tolist():
                if i == j:
                    yield ("", f"sd({names[i]}|{group})"), cell(sd := np.sqrt(table.iat[i, i]), sd)
                else:
                    yield ("", f"cor({names[i]},{names[j]}|{group})"), cell(correlations[i, j], 1)
            start += k
    for name, edf in smooth_table(fit)["edf"].items() if fit.recipe.smooths else ():
        yield ("", f"edf of {name}"), [_fixed(edf, 1, 2)]
    extras = [(name, value) for name, value, _ in fit.digest.extras]
    if has_sums_of_squares(fit) or (fit.family.is_linear and "sigma" in fit.family_params):
        extras = [("sigma", fit.sigma)]
    elif fit.has_pearson_dispersion:
        extras = [("dispersion", fit.dispersion)]
    # Where visits or arms have SDs of their own, sigma is only the first, so their ratios are shown too.
    for name, value in (fit.correlation_params | fit.structure_params).items():
        yield ("family", name), cell(value, value)
    for name, value in extras:
        yield ("family", f"threshold({name})" if fit.family.ordinal else name), cell(value, value)


def _model(fit: Record) -> Iterator[tuple[tuple[str, str], list[str]]]:
    yield ("", "Response"), [event(fit) or str(fit.formula.response)]
    yield ("", "Family"), [f"{fit.family.uncensored.name} ({fit.family.link.name})"]


def _criteria(fit: Record) -> Iterator[tuple[tuple[str, str], list[str]]]:
    yield ("Observations", "Observations"), [str(fit.nobs)]
    if counts := fit.digest.censoring:
        yield ("Observations", "Censored"), [str(counts["left"] + counts["right"] + counts["interval"])]
    for group in fit.varcorr:
        yield ("Groups", f"Groups: {group}"), [str(len(fit.recipe.groups[group]))]
    values = {"R-squared": fit.r2, "Adjusted R-squared": fit.adj_r2} if fit.kind == "lm" else {}
    yield from (((name, name), [_fixed(value, 1, 3)]) for name, value in values.items())
    if fit.reml and not fit.is_additive:
        # The criterion cannot be compared with a likelihood, so it has a row of its own and no AIC.
        yield ("REML", "REML criterion"), [criterion(-2 * fit.loglik)]
    elif not fit.family.quasi:
        values = {"Log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic}
        yield from (((name, name), [criterion(value)]) for name, value in values.items())


def _notes(fit: Record, ratios: bool, ddf: str | None) -> Iterator[str]:
    if ratios:
        yield "Coefficients are exponentiated, and their tests are of a ratio of 1."
    yield from event_note(fit)
    tests, but_sigma = kind_of_tests(fit, ddf), fit.has_residual_structure and "sigma" in fit.submodel_coef
    yield f"The p-values are from {tests}{', and those of sigma from z tests' * (but_sigma and tests != 'z tests')}."
    yield from error_notes(fit)
    if not fit.converged:
        yield "The fit did not converge."
    if fit.separated:
        yield "Separation leaves some coefficients with no finite estimate."
    if fit.singular:
        yield "The fit is singular: a random-effect covariance lies on its boundary."


def _shared(notes: list[list[str]], headings: list[str]) -> Iterator[str]:
    """Each note once, after the names of its models unless it holds for all."""
    for note in dict.fromkeys(note for own in notes for note in own):
        models = [heading for heading, own in zip(headings, notes) if note in own]
        yield note if len(models) == len(headings) else f"{', '.join(models)}: {note}"
