"""How random effects print: their covariances as SDs and correlations, and their tables by grouping factor."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from jaxglm.display.layout import Grid, Section, filled
from jaxglm.display.numbers import column, with_decimals
from jaxglm.display.results import Result
from jaxglm.display.tables import Table

Terms = Sequence[tuple[str, int, Sequence[tuple[int, int]]]]
"""Of each random term of one grouping factor: its structure, its number of effects and its free entries."""

NO_ESTIMATES = "Numbers in brackets are where the optimiser stopped. They are not estimates."


class ByGroup(dict[str, pd.DataFrame]):
    """A dict with a DataFrame for each grouping factor, which a notebook shows as tables."""

    def _repr_html_(self) -> str:
        return "".join(Table.of_terms(table, name)._repr_html_() for name, table in self.items())


class VarCorr(Result, dict[str, pd.DataFrame]):
    """A dict with the covariance matrix of each grouping factor, which prints as SDs and correlations."""

    def __init__(
        self,
        matrices: Mapping[str, pd.DataFrame],
        terms: Mapping[str, Terms] | None = None,
        sigma: float | None = None,
        artefact: bool = False,
    ) -> None:
        super().__init__(matrices)
        self._terms, self._sigma, self._artefact = terms or {}, sigma, artefact

    def _shown(self) -> str | list[Section]:
        if not self:
            return "No random effects"
        notes = [NO_ESTIMATES] * self._artefact
        return [Section(grid=random_grid(self, self._terms, self._sigma, self._artefact, variances=False), lines=notes)]


def correlations_of(covariance: np.ndarray) -> np.ndarray:
    sds = np.sqrt(np.diagonal(covariance))
    with np.errstate(divide="ignore", invalid="ignore"):
        return covariance / sds / sds[:, None]


def _effect_rows(
    covariance: pd.DataFrame, structure: str, entries: Sequence[tuple[int, int]]
) -> list[tuple[str, float, list[str]]]:
    """Each effect's name, variance and correlations with those before it. A shared parameter appears once."""
    names, variances = list(map(str, covariance.columns)), np.diagonal(covariance)
    correlations = correlations_of(covariance.to_numpy())
    pairs, k = [(i, j) for i, j in entries if i < j], len(names)
    shown: list[list[str]] = [[] for _ in names]
    if len(pairs) == 1 and (k > 2 or len(entries) == 2):
        # Another pair shows a shared correlation if one of the first two effects has vanished.
        values = [correlations[pairs[0]], *correlations[np.tril_indices(k, -1)]]
        shared = next((r for r in values if not np.isnan(r)), np.nan)
        shown[1] = [f"{with_decimals(shared, 2)} ({structure})"]
    else:
        for i, j in pairs:
            shown[j].append(with_decimals(correlations[i, j], 2))
    if sum(i == j for i, j in entries) == 1 < k:
        return [(f"{names[0]} .. {names[-1]}", variances[0], shown[1])]
    return list(zip(names, variances, shown))


def random_grid(
    matrices: Mapping[str, pd.DataFrame],
    terms: Mapping[str, Terms],
    sigma: float | None,
    artefact: bool,
    variances: bool = True,
) -> Grid:
    """lme4's table of random effects. If they are an `artefact` of where the optimiser stopped, they get brackets."""
    rows: list[tuple[str, str, float, list[str]]] = []
    for group, covariance in matrices.items():
        start, size = 0, len(covariance)
        for structure, k, entries in terms.get(group) or [("us", size, list(zip(*np.triu_indices(size))))]:
            block = slice(start, start := start + k)
            effects = _effect_rows(covariance.iloc[block, block], structure, entries)
            rows += [("" if i else group, *effect) for i, effect in enumerate(effects)]
    if sigma is not None:
        rows.append(("Residual", "", sigma**2, []))
    groups, names, values, correlations = zip(*rows)
    spreads = ({"Variance": column(values)} if variances else {}) | {"Std.Dev.": column(np.sqrt(values))}
    numbers = [[f"({cell})" if artefact else cell for cell in cells] for cells in spreads.values()]
    n_correlations = max(map(len, correlations))
    header = ["Groups", "Name", *spreads, *("" if j else "Corr" for j in range(n_correlations))]
    cells = [filled([*row, *rest], len(header)) for *row, rest in zip(groups, names, *numbers, correlations)]
    return Grid(header, cells, "<<" + ">" * (len(header) - 2))
