"""Judging a residual structure's parameters where the solver stopped."""

from collections.abc import Sequence

import numpy as np

from jaxglm.fitting.correlation.estimates import Finding, natural_at
from jaxglm.fitting.correlation.visits import named_parameters, visits_of
from jaxglm.fitting.kriging import ENDLESS
from jaxglm.fitting.setup import Setup
from jaxglm.model.residuals import Named
from jaxglm.solve.doubts import SINGULAR_SD
from jaxglm.solve.newton import Solution

_FLAT = 1e-4  # as for the random terms: a standard error of over 100 times the parameter's size
_VAGUE = 0.01 / _FLAT  # a variance that is large enough to look for such a direction
_PROBE = 1e-4  # the step of the differences that show how the named parameters move
_MOVES = 3e-3  # of a parameter on an unbounded scale, along a flat direction of length 1
_LONG_STEP = 1e-2  # a Newton step this long at convergence belongs to an estimate that is still running away


def judge(setup: Setup, solution: Solution) -> Finding:
    """Which parameters no group informs, which lie at an end of their range, and which the data leave open."""
    problem, x = setup.problem, solution.x
    if setup.specification.term is None:
        return Finding()
    residuals, own = problem.residuals, problem.positions.theta[problem.residual_part]
    is_unseen = np.zeros(residuals.n_params, bool)
    if residuals.structure.by_pair:
        seen = np.concatenate([residuals.structure.determined(pairs) for pairs in visits_of(setup).together()])
        is_unseen[: len(seen)] = ~seen
    is_zero = residuals.is_squared() & (np.abs(x[own]) < SINGULAR_SD)
    may_be_flat = solution.converged and solution.inverse.diagonal().max() > _VAGUE
    if not (may_be_flat or is_unseen.any() or is_zero.any()):
        return Finding()
    named = named_parameters(setup)
    limits = {each.name: each.low for each, zero in zip(named, is_zero) if zero}
    unseen = tuple(each.name for each, missing in zip(named, is_unseen) if missing)
    if not may_be_flat:
        return Finding(limits, unseen)
    is_faded, positions = np.zeros_like(is_zero), visits_of(setup).positions
    faded = np.concatenate([residuals.structure.has_faded(theta, positions) for theta in residuals.split(x[own])[0]])
    is_faded[: len(faded)] = faded
    ends, undetermined, sigma = _along_flat_directions(setup, solution, named, is_unseen | is_zero | is_faded)
    ends |= {each.name: 0.0 for each, gone in zip(named, is_faded) if gone}
    return Finding(limits | ends, unseen, undetermined, sigma)


def _along_flat_directions(
    setup: Setup, solution: Solution, named: list[Named], is_settled: np.ndarray
) -> tuple[dict[str, float], tuple[str, ...], bool]:
    """The `limits`, `undetermined` and `sigma` of a `Finding`, from the directions in which the Hessian vanishes.

    A parameter that moves along such a direction has run to an end if the search was heading there, and is otherwise
    undetermined. Those that `is_settled` marks have been explained already.
    """
    problem, x = setup.problem, solution.x
    residuals, own = problem.residuals, problem.positions.theta[problem.residual_part]
    moving = np.flatnonzero(problem.free & (np.arange(len(x)) >= problem.predictors[0].width))
    size = np.where(moving >= problem.positions.theta[0], np.maximum(np.abs(x[moving]), 1), 1)
    values, vectors = np.linalg.eigh(solution.curvature[moving[:, None], moving] * size * size[:, None])
    flat = np.zeros(((np.abs(values) < _FLAT).sum(), len(x)))
    flat[:, moving] = vectors.T[np.abs(values) < _FLAT] * size
    step = solution.step
    if (endless := _endless_range(setup, solution, named)) is not None:
        # The ridge that leads there is curved, so a search stops on it while its curvature is still well above 0.
        step = solution.inverse[own[endless]] / solution.inverse[own[endless], own[endless]]
        flat = np.vstack([flat, step])

    def unbounded(at: np.ndarray) -> np.ndarray:
        return _unbounded(natural_at(problem, at), named)

    centre, sigma = unbounded(x), moving[moving < problem.positions.theta[0]]
    moves = np.array([np.abs(unbounded(x + _PROBE * direction) - centre) / _PROBE for direction in flat])
    is_flat = (moves.reshape(-1, len(named)) > _MOVES).any(0) & ~is_settled
    # An estimate on its way to an end still takes long steps, unless it has gone where the likelihood cannot feel it.
    heading = (unbounded(x + _PROBE * step) - centre) / _PROBE
    if not residuals.structure.by_pair:
        is_alone = np.linalg.norm(flat[:, own], axis=0) > 0.999 * size[np.searchsorted(moving, own)]
        far = x[own] - residuals.start()
        is_gone = is_alone & (np.abs(far) > 1)
        heading, is_flat = np.where(is_gone, np.sign(far), heading), is_flat | is_gone
    runs = is_flat & (np.abs(heading) > _LONG_STEP)
    ends = {each.name: each.high if way > 0 else each.low for each, way, run in zip(named, heading, runs) if run}
    undetermined = tuple(each.name for each, free in zip(named, is_flat & ~runs) if free)
    return ends, undetermined, bool((np.abs(flat[:, sigma]) > _MOVES).any())


def _endless_range(setup: Setup, solution: Solution, named: list[Named]) -> int | None:
    """The position among `named` of a range that the data hardly bound, and that is huge or still growing."""
    problem = setup.problem
    own, values = problem.positions.theta[problem.residual_part], natural_at(problem, solution.x)
    extent = np.linalg.norm(np.ptp(visits_of(setup).positions.coordinates, axis=0))
    is_long = values > np.where(solution.step[own] > _LONG_STEP, extent, ENDLESS * extent)
    is_endless = is_long & (solution.inverse.diagonal()[own] > _VAGUE)
    return next((j for j, each in enumerate(named) if each.name.endswith("range") and is_endless[j]), None)


def _unbounded(values: np.ndarray, named: list[Named]) -> np.ndarray:
    """Logs or logits, in which a parameter near an end of its range still moves visibly."""
    low, high = np.array([(each.low, each.high) for each in named]).T
    return np.log(np.maximum(values - low, 1e-300)) - np.log(np.clip(high - values, 1e-300, 1e300))


def warnings_of(setup: Setup, found: Finding, sound: bool) -> list[str]:
    """The texts of a `SingularFitWarning` for each thing amiss. A nugget of 0 is an ordinary estimate."""
    label, texts = getattr(setup.specification.term, "label", ""), []
    valid = "The fixed effects and the log-likelihood are valid. " * sound
    if found.unseen:
        texts.append(
            f"No group has the pair of positions that {_listed(found.unseen)} would describe, so {label} leaves those "
            f"entries NaN. {valid}A structure with fewer parameters, such as ar1, would give them a value."
        )
    if ends := {name: end for name, end in found.limits.items() if not (name.endswith("nugget") and end == 0)}:
        listed = _listed([f"{name} ran to {end:g}" for name, end in ends.items()])
        texts.append(f"In {label}, {listed}, the end of its range. {_advice_at(ends, found.sigma)}")
    if found.undetermined or (found.sigma and not ends):
        names = _listed([*found.undetermined, *["sigma"] * found.sigma])
        texts.append(
            f"The data do not determine {names} in {label}: other values fit just as well, so they are NaN. {valid}"
            "Look for a random term that repeats the structure, as (1 | id) repeats cs(id) and us(visit | id), or for "
            "too few rows in a group."
        )
    return texts


def _advice_at(ends: dict[str, float], moves_sigma: bool) -> str:
    is_all_nugget = any(name.endswith("nugget") for name in ends)  # a nugget of 0 is not among the ends
    if is_all_nugget or all((name.endswith("range") or "rho" in name) and end == 0 for name, end in ends.items()):
        return "The residuals show no such correlation, so the fit is the same without it."
    if all(-1 < end < 0 for end in ends.values()):  # only compound symmetry has such an end
        return (
            "The groups' mean residuals hardly vary, so errors of comparisons between groups are not reliable. If the "
            "groups are also a fixed factor, leave out either that or the correlation."
        )
    return (
        "Sigma and the intercept are then not determined. " * moves_sigma
        + "The residuals may not be stationary: add a trend or a random slope, or model their differences."
    )


def failure_advice(setup: Setup) -> str:
    """What to try when a fit with a residual correlation does not converge."""
    term = setup.specification.term
    assert term is not None
    if term.structure.position == "coordinates":
        return f"The matrix of {term.label} may be running to a singular one. Try nugget=True, or another structure."
    if not (term.by_visit or term.structure.by_pair):
        return (
            f"The correlation of {term.label} may be running to an end of its range. Look for rows that are copies, "
            "or for a response that is constant or centred within groups."
        )
    if term.by_visit and (visit := _exactly_fitted_visit(setup)) is not None:
        return (
            f"Where {term.positions[0].title} is {visit!r} the fixed effects can fit the response exactly, so the "
            "variance there runs to 0. If that is the baseline, leave out its rows and keep its value as a covariate."
        )
    return (
        f"With too few groups at some positions, the matrix of {term.label} runs to a singular one, where the "
        "likelihood has no maximum. Try a structure with fewer parameters (from most to fewest: us, toeph, ar1h, toep, "
        "ar1, cs), or leave out a sparse visit."
    )


def _exactly_fitted_visit(setup: Setup) -> str | None:
    """A visit at which the fixed effects leave no residual, as at a baseline whose score is also a covariate."""
    design, visits = setup.design, visits_of(setup)
    matrix, target = design.fixed.dense(), setup.observed.y - (0 if design.offset is None else design.offset)
    for visit, label in enumerate(visits.labels):
        rows = visits.positions.rows[visits.positions.visits == visit]
        coefs, _, rank, _ = np.linalg.lstsq(matrix[rows], target[rows])
        if rank < len(rows) and np.abs(target[rows] - matrix[rows] @ coefs).max() < 1e-9 * np.abs(target).max():
            return label
    return None


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)
