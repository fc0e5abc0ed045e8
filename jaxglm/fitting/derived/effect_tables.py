"""A fit's random effects as labelled tables, one for each grouping factor."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from jaxglm.design import Recipe
from jaxglm.display.random_effects import ByGroup
from jaxglm.fitting.diagnosis import Diagnostics
from jaxglm.fitting.estimates import Estimates


def _undetermined(group: str, estimates: Estimates, found: Diagnostics) -> np.ndarray:
    k = len(estimates.groups[group].names)
    return np.isin(np.arange(k * k), found.undetermined.get(group, [])).reshape(k, k)


def covariances(estimates: Estimates, found: Diagnostics) -> dict[str, pd.DataFrame]:
    """The covariance matrix of each factor's effects, with NaN for an entry that the data do not determine."""
    return {
        name: pd.DataFrame(
            np.where(_undetermined(name, estimates, found), np.nan, own.covariance), own.names, own.names
        )
        for name, own in estimates.groups.items()
    }


def by_level(values: Mapping[str, np.ndarray], estimates: Estimates, found: Diagnostics, recipe: Recipe) -> ByGroup:
    """Label each factor's (levels, effects) values. An effect whose variance the data do not determine gets NaN."""
    tables = ByGroup()
    for name, own in estimates.groups.items():
        known = np.where(_undetermined(name, estimates, found).any(1), np.nan, values[name])
        tables[name] = pd.DataFrame(known, pd.Index(recipe.groups[name].labels, object, name=name), own.names)
    return tables


def with_fixed(
    random: Mapping[str, pd.DataFrame], coef: pd.Series, submodels: Iterable[pd.Series], means: Sequence[str]
) -> ByGroup:
    """Each level's effects plus `coef`, and plus the coefficients of `submodels` that have a random part."""
    tables, fixed = ByGroup(), pd.concat([coef, *submodels])
    for name, effects in random.items():
        # A curve's parameter that has no covariates goes by its name alone.
        effects = effects.rename(columns={f"{mean}:Intercept": mean for mean in means if mean in fixed})
        if effects.columns.has_duplicates:
            effects = effects.T.groupby(level=0, sort=False).agg(pd.Series.sum, skipna=False).T
        columns = fixed.index[fixed.index.isin([*coef.index, *effects.columns])].union(effects.columns, sort=False)
        tables[name] = effects.reindex(columns=columns, fill_value=0.0) + fixed.reindex(columns, fill_value=0.0)
    return tables
