"""Each row's residual SD relative to sigma. The rows of a visit or an arm that has its own SD make up a *cell*."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxglm.design import Design, Levels, Table
from jaxglm.design.evaluate import Evaluator
from jaxglm.design.syntax import Node
from jaxglm.errors import InputError
from jaxglm.fitting.correlation.visits import visits_of
from jaxglm.fitting.setup import Setup
from jaxglm.model.problem import Problem


class LogRatios(NamedTuple):
    """The log of each row's ratio.

    Attributes:
        values: NaN at a visit or in an arm that the fit did not see.
        positions: The entry of theta that each value is, or -1 where it is none, as in the first cell.
        n_theta: The length of theta.
    """

    values: np.ndarray
    positions: np.ndarray
    n_theta: int


def row_sd_ratios(problem: Problem, x: np.ndarray, n_rows: int) -> np.ndarray:
    """The ratio on each of the fit's own rows. It is 1 unless there are several cells."""
    residuals, ratios = problem.residuals, np.ones(n_rows)
    if residuals is not None and residuals.cells is not None:
        real = np.asarray(residuals.groups) >= 0
        rows, cells = np.asarray(residuals.rows)[real], np.asarray(residuals.cells)[real]
        ratios[rows] = np.exp(_log_ratios(problem, x))[cells]
    return ratios


def log_ratios_on(setup: Setup, x: np.ndarray, design: Design) -> LogRatios:
    """The log ratios on the rows of any design, for a fit with a residual structure."""
    problem = setup.problem
    cells = design.kept(np.broadcast_to(_cells_on(setup, design.table), design.table.n_rows))
    positions = np.where(cells > 0, problem.residual_part.stop - problem.residuals.n_cells + cells, -1)
    return LogRatios(np.append(_log_ratios(problem, x), np.nan)[cells], positions, len(problem.positions.theta))


def _log_ratios(problem: Problem, x: np.ndarray) -> np.ndarray:
    """One for each cell."""
    return np.append(0.0, problem.residuals.split(problem.split(x).theta[problem.residual_part])[1])


def _cells_on(setup: Setup, table: Table) -> np.ndarray:
    """The cell of each row of the table, and -1 for one that the fit did not see."""
    if setup.problem.residuals.n_cells == 1:
        return np.zeros(1, int)
    visits, recipe = visits_of(setup), setup.design.recipe
    term, evaluator = visits.term, Evaluator(table, recipe.functions, recipe.memory)

    def codes(node: Node, labels: Sequence[str]) -> np.ndarray:
        if absent := [name for name in node.names if name not in table and name in setup.design.table]:
            raise InputError(f"Under {term.label} the residual SD depends on {absent[0]}, so the table needs it.")
        return evaluator.grouping(node).recode(Levels(list(labels))).codes

    cells = np.pad(setup.problem.residuals.cell_table, (0, 1), constant_values=-1)
    arms = codes(term.arm, visits.arms) if term.arm else 0
    return cells[arms, codes(term.positions[0], visits.labels) if term.by_visit else 0]
