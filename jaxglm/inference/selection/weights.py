"""`compare` and `average`: several fits weighed by an information criterion."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import InputError, check_choice
from jaxglm.families.curve import curve_of
from jaxglm.fitting import (
    Record,
    check_likelihood,
    check_same_data,
    comparable,
    listing,
    model_names,
    refit_notes,
    with_shared_nodes,
)
from jaxglm.inference.selection.additive_tables import check_conditional

_CRITERIA = {"aic": "AIC", "aicc": "AICc", "bic": "BIC"}


def compare(*fits: Record, criterion: str = "aic", names: Iterable[str] | None = None, refit: bool = True) -> Table:
    """Information criteria and Akaike weights, for fits to the same rows. They need not be nested.

    Args:
        *fits: The models. Those fitted by REML are refitted by ML.
        criterion: "aic", "aicc" or "bic": what `delta` and `weight` are computed from.
        names: A label for each fit, in place of `model 1` and so on.
        refit: False compares REML fits by their own criteria, which needs the same fixed effects in all.

    Returns:
        A row for each fit, in the order given: `n_params, loglik, aic, aicc, bic, delta, weight`.
    """
    return _weigh(fits, criterion, names, refit)[1]


def average(*fits: Record, criterion: str = "aic", names: Iterable[str] | None = None) -> "Average":
    """Average coefficients and predictions over models, with the weights of `compare`."""
    return Average(*_weigh(fits, criterion, names))


def _weigh(fits: Sequence[Record], criterion: str, names: Any, refit: bool = True) -> tuple[tuple[Record, ...], Table]:
    check_choice("criterion", name := str(criterion).lower(), _CRITERIA)
    check_same_data(*fits)
    check_conditional(fits)
    # A gam's AIC is that of its fitted values, whichever criterion chose the smoothness.
    gams, others = [fit for fit in fits if fit.is_additive], [fit for fit in fits if not fit.is_additive]
    refits = iter(comparable(*others, refit=refit or bool(gams), beside=gams) if others else ())
    shared = iter(with_shared_nodes(*gams) if gams else ())
    maxima, labels = tuple(next(shared if fit.is_additive else refits) for fit in fits), model_names(fits, names)
    for fit in maxima:
        check_likelihood(fit)
    columns = {key: np.array([getattr(fit, key) for fit in maxima]) for key in ("n_params", "loglik", "aic")}
    k, spare = columns["n_params"], maxima[0].nobs - columns["n_params"] - 1
    columns["aicc"] = np.where(spare > 0, columns["aic"] + 2 * k * (k + 1) / np.maximum(spare, 1e-9), np.inf)
    columns["bic"] = np.array([fit.bic for fit in maxima])
    if not np.isfinite(least := columns[name].min()):
        number = int(np.argmin(columns[name])) + 1
        raise InputError(f"Model {number} has no finite {_CRITERIA[name]}: it has too many parameters for its rows.")
    columns["delta"] = columns[name] - least
    columns["weight"] = np.exp(-columns["delta"] / 2) / np.exp(-columns["delta"] / 2).sum()
    notes = refit_notes(fits, maxima)
    if any(fit.estimates.robust for fit in fits):
        notes.append("The criteria rest on the models' own variances, and take no account of robust errors.")
    notes += [f"Model {j} did not converge." for j, fit in enumerate(maxima, 1) if not fit.converged]
    if len({fit.family.discrete for fit in fits if not fit.family.is_own}) > 1:
        notes.append("Some likelihoods are densities and some are probabilities; these compare only roughly.")
    return maxima, Table.of(columns, f"Models weighed by {_CRITERIA[name]}\n{listing(fits, labels)}", notes, labels)


@dataclass(frozen=True, eq=False, repr=False)
class Average(Result):
    """Models averaged by their weights. A coefficient counts as 0 in a model that lacks it.

    Attributes:
        fits: The models, by ML.
        table: What `compare` gives for them.
    """

    fits: tuple[Any, ...]
    table: Table

    @property
    def weights(self) -> pd.Series:
        """The weight of each model."""
        return self.table["weight"]

    @cached_property
    def _by_model(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        if len({(fit.family.link, fit.family.ordinal) for fit in self.fits}) > 1:
            raise InputError("The models' links differ, so their coefficients cannot be averaged; predictions can.")
        if len({(curve_of(fit.family), fit.family.means) for fit in self.fits}) > 1:
            raise InputError("The models' curves differ, so their coefficients cannot be averaged; predictions can.")
        spellings: dict[tuple[str, ...], str] = {}  # `a:b` is `b:a`
        estimates, errors = [], []
        for fit in self.fits:
            names = [f"{name}:Intercept" if name in fit.family.means else name for name in fit.names]
            names = [spellings.setdefault(tuple(sorted(name.split(":"))), name) for name in names]
            aliased = fit.coef.isna() & ~fit.names.isin(list(fit.diagnostics.infinite))
            estimates.append(dict(zip(names, fit.coef.mask(aliased, 0.0))))
            errors.append(dict(zip(names, fit.se.mask(aliased, 0.0))))
        names = list(spellings.values())
        coef, se = (
            pd.DataFrame([[row.get(name, 0.0) for row in rows] for name in names], names, self.table.index)
            for rows in (estimates, errors)
        )
        return coef, se

    @property
    def coef(self) -> pd.Series:
        """The weighted mean of each coefficient."""
        return (self._by_model[0] @ self.weights).rename("estimate")

    @property
    def se(self) -> pd.Series:
        """Standard errors that include the spread between the models (Burnham and Anderson, 2004)."""
        coef, se = self._by_model
        return ((se**2 + coef.sub(self.coef, axis=0) ** 2) @ self.weights).pow(0.5).rename("se")

    @property
    def importance(self) -> pd.Series:
        """For each term, the total weight of the models that have it."""
        terms = dict.fromkeys(term for fit in self.fits for term in fit.formula.terms)
        totals = [self.weights[[term in fit.formula.terms for fit in self.fits]].sum() for term in terms]
        return pd.Series(totals, [term.label for term in terms], float, name="importance")

    def predict(self, newdata: Any = None, **options: Any) -> pd.Series:
        """The weighted mean of the models' predictions. The options are those of `Fit.predict`, but for `interval`."""
        if options.get("interval") is not None:
            raise InputError("An average of models has no prediction intervals; take them from one of its fits.")
        first, *others = (weight * fit.predict(newdata, **options) for weight, fit in zip(self.weights, self.fits))
        return sum((other.to_numpy() for other in others), first)
