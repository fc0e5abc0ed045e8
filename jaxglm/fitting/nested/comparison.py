"""What makes the likelihoods of several fits comparable."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from jaxglm.errors import InputError
from jaxglm.families.curve import curve_of
from jaxglm.fitting.level_predictors import written_submodels
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.nested.nesting import same_fixed_effects
from jaxglm.fitting.nodes import for_comparing
from jaxglm.fitting.record import Record
from jaxglm.fitting.setup import Setup

R = TypeVar("R", bound=Record)

REFITTED = "Likelihoods are those of refits by ML, since REML criteria are not comparable."


def comparable(*fits: R, refit: bool = True, beside: Sequence[Record] = ()) -> tuple[R, ...]:
    """The fits, with those by REML refitted by ML if `refit`, and all with the finest quadrature that any has.

    `beside` are more fits in the same comparison, which stay as they are.

    Raises:
        InputError: If their rows, responses or weights differ, or a family has no likelihood.
    """
    check_same_data(*fits)
    for fit in fits:
        check_likelihood(fit)
    return on_equal_terms(*fits, refit=refit, beside=beside)


def on_equal_terms(*fits: R, refit: bool = True, beside: Sequence[Record] = ()) -> tuple[R, ...]:
    """Each fit itself, or its refit by ML with the most nodes that any of them uses or that their comparison needs."""
    if not refit and any(fit.reml for fit in fits):
        _check_restricted(*fits)
        return with_shared_nodes(*fits)
    fits = tuple(map(by_ml, fits))
    n_nodes = max(fit.nagq for fit in fits)
    if any(fit.is_mixed and not fit.is_linear for fit in fits):
        compared: list[Record] = [*fits, *beside]
        n_nodes = max(n_nodes, for_comparing([(fit.likelihood.setup, fit.likelihood.solution) for fit in compared]))
    return tuple(by_ml(fit, n_nodes) for fit in fits)


def with_shared_nodes(*fits: R) -> tuple[R, ...]:
    """Each fit by its own criterion, with the most nodes that any of them uses."""
    most = max(fit.nagq for fit in fits)
    return tuple(
        _refitted(fit, fit.likelihood.setup.with_nodes(most)) if fit.is_mixed and fit.nagq < most else fit
        for fit in fits
    )


def _check_restricted(*fits: Record) -> None:
    """Refuse fits whose criteria cannot be compared without refits. Those by REML need the same fixed effects."""
    for number, fit in enumerate(fits[1:], 2):
        if fit.reml != fits[0].reml:
            raise InputError(
                f"Of models 1 and {number}, only one is by REML, so refit=False has nothing to compare. Fit both by "
                "REML (jg.gls does so without random effects), or leave out refit=False to compare them by ML."
            )
        if fit.reml and not same_fixed_effects(fits[0], fit):
            raise InputError(
                f"Models 1 and {number} differ in their fixed effects or in how those are coded, so their REML "
                "criteria are of different data. Leave out refit=False to compare them by ML."
            )


def refit_notes(fits: Sequence[Record], maxima: Sequence[Record]) -> list[str]:
    """What a table should say of the refits that `on_equal_terms` made."""
    notes = [REFITTED] if any(fit.reml and not own.reml for fit, own in zip(fits, maxima)) else []
    if all(own.reml and not own.is_additive for own in maxima):
        notes.append("Likelihoods are restricted ones (REML), which compare as the fixed effects are the same.")
    if any(own.nagq != fit.nagq for own, fit in zip(maxima, fits)):
        notes.append(f"Likelihoods are those of refits that share one quadrature, nagq={max(m.nagq for m in maxima)}.")
    return notes


def by_ml(fit: R, n_nodes: int | None = None) -> R:
    """The fit itself, or its refit by ML, with `n_nodes` if given."""
    own = fit.likelihood.setup
    return _refitted(fit, (own.by_ml() if fit.reml else own).with_nodes(n_nodes or fit.nagq))


def _refitted(fit: R, setup: Setup) -> R:
    if setup is fit.likelihood.setup:
        return fit
    refit = fit.of(Likelihood.maximised(setup, np.asarray(fit.likelihood.solution.x), keep_nodes=True))
    if not refit.converged:
        refit.diagnostics.warn()
    return refit


def model_names(fits: Sequence[Record], names: Any) -> list[str]:
    """The caller's names for the fits, or else their numbers."""
    if names is None:
        return [f"model {number}" for number in range(1, len(fits) + 1)]
    labels = [str(name) for name in names] if pd.api.types.is_list_like(names) else []
    if not len(labels) == len(set(labels)) == len(fits):
        raise InputError(f"names must be a list of {len(fits)} different names, one for each fit, not {names!r}.")
    return labels


def listing(fits: Sequence[Record], names: Sequence[str]) -> str:
    """A line for each model, with its family where those differ."""
    families, lines = [f"{fit.family.name}, {fit.family.link.name} link" for fit in fits], []
    for label, fit, family in zip(names, fits, families):
        details = [family] * (len(set(families)) > 1) + [f"{name} {text}" for name, text in other_formulas(fit).items()]
        details += [fit.specification.term.label] if fit.specification.term else []
        details += [f"relmat for {name}" for name in fit.specification.relmat or ()]
        details += [f"{name} = {value:g}" for name, value in (fit.specification.fixed or {}).items()]
        lines.append("; ".join([f"{label}: {fit.formula}", *details]))
    return "\n".join(lines)


def other_formulas(fit: Record) -> dict[str, str]:
    """The formulas that `fit.formula` does not show, by the name of an extra parameter or of one in a curve."""
    found = {name: text[text.index("~") :] for name, text in written_submodels(fit.family, fit.recipe).items()}
    if not curve_of(fit.family):
        return found
    found = {fit.family.means[0]: f"~ {fit.recipe.formula.right.text}"} | found
    return {name: text for name, text in found.items() if text != "~ 1" or name not in fit.family.means}


def check_fits(*fits: Any) -> None:
    if not fits:
        raise InputError("Pass at least one fitted model.")
    for fit in fits:
        if not isinstance(fit, Record):
            raise InputError(f"Expected a fitted model, as from jg.lm or jg.glmer, but got {type(fit).__name__}.")


def check_likelihood(fit: Record) -> None:
    if fit.family.quasi:
        raise InputError(
            f"The {fit.family.name} family has no likelihood, so there is no AIC and no likelihood-ratio test. Use "
            "the F test (test='f' in jg.anova or jg.drop1, criterion='p' in jg.step), the chi-square of the scaled "
            "deviance (test='Chisq'), or a full family such as nbinom2 or betabinomial."
        )


def check_same_data(*fits: Record) -> None:
    """Refuse fits that do not describe the same observations."""
    check_fits(*fits)
    for number, fit in enumerate(fits[1:], 2):
        pair = f"Models 1 and {number}"
        _check_rows(fits[0], fit, pair)
        own, theirs = fits[0].observed, fit.observed
        if not (_equal(own.y, theirs.y) and _equal(own.trials, theirs.trials)):
            first, other = fits[0].formula.response, fit.formula.response
            cause = f"{first} and {other}" if first != other else f"{first} has other values, trials or row order"
            raise InputError(f"{pair} have different responses ({cause}), so they cannot be compared.")
        if not _equal(own.weights, theirs.weights):
            raise InputError(f"{pair} have different weights, so they cannot be compared. Refit with the same weights.")


def _check_rows(first: Record, other: Record, pair: str) -> None:
    own, theirs = first.design, other.design
    same = own.n_rows == theirs.n_rows
    if same and own.table.index.equals(theirs.table.index) and own.rows is not None and theirs.rows is not None:
        same = np.array_equal(own.rows, theirs.rows)
    if same:
        return
    advice = "Fit both to the same table."
    if len(own.missing_rows) or len(theirs.missing_rows):
        differing = sorted(set(first.recipe.variables) ^ set(other.recipe.variables))
        among = f" (look at {', '.join(differing[:8])})" if differing else ""
        advice = f"Missing values{among} drop other rows from each; remove those rows from the table and refit both."
    raise InputError(
        f"{pair} were fitted to different rows ({own.n_rows:,} and {theirs.n_rows:,}), so they cannot be compared. "
        + advice
    )


def _equal(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    if a is not None and b is not None and a.shape != b.shape:
        return False
    return a is b or np.allclose(1.0 if a is None else a, 1.0 if b is None else b, rtol=1e-12, atol=0)
