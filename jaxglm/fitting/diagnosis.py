"""Judging where the solver stopped."""

from dataclasses import dataclass, field, replace

import numpy as np

from jaxglm.errors import ConvergenceWarning, SeparationWarning, SingularFitWarning, warn
from jaxglm.families.censored import is_censored, open_sides
from jaxglm.families.curve import curve_of
from jaxglm.fitting import advice
from jaxglm.fitting.columns import Columns
from jaxglm.fitting.conventions import Maximum
from jaxglm.fitting.correlation.diagnosis import judge, warnings_of
from jaxglm.fitting.correlation.estimates import Finding
from jaxglm.fitting.curves.identification import undetermined_advice, undetermined_coefficients
from jaxglm.fitting.identification import redundant_parameters, running, undetermined_entries, uninformed
from jaxglm.fitting.naming import smooth_groups
from jaxglm.fitting.pointwise import pointwise
from jaxglm.fitting.separation import infinite_coefficients
from jaxglm.fitting.setup import Setup
from jaxglm.solve.doubts import EXTREME_SD, SINGULAR_SD
from jaxglm.solve.newton import Solution

_LONG_STEP = 1e-2  # a step this long that gains nothing belongs to an estimate on its way to infinity
_WHOLE_STEP = 0.2
_ONE_SIDED = 0.85  # of the groups with no success, or with no failure
_FLAT_ROW = 1e-4
_VAGUE = 1e3  # of the variance of a standardised coefficient


@dataclass(frozen=True)
class Diagnostics:
    """How a fit ended.

    Attributes:
        iterations: Evaluations of the likelihood.
        decrement: Twice the log-likelihood that one more Newton step would gain.
        singular_groups: Grouping factors whose covariance is on its boundary.
        infinite: Coefficients that separation leaves with no finite estimate, each with its limit (NaN when the
            data do not even fix the sign, or when other parameters can stand in for it).
            A submodel's are named "parameter:column".
        separated_groups: Grouping factors within whose levels the response is separated.
        at_limit: Extra parameters that ran to an end of their range, with that end on the link scale; NaN if the
            data do not determine them.
        messages: The class name and text of each warning.
        undetermined: By grouping factor, the flat positions in its covariance matrix that the data do not determine.
        undetermined_sigma: Whether the residual SD can be traded against those entries.
        at_edge: Whether a fitted mean lies at an end of its range, which leaves no standard errors.
        inexact_groups: Grouping factors for which Laplace's approximation is too poor for standard errors.
        structure: What is amiss with the parameters of a residual correlation.
    """

    converged: bool
    iterations: int
    decrement: float
    singular_groups: tuple[str, ...] = ()
    infinite: dict[str, float] = field(default_factory=dict)
    separated_groups: tuple[str, ...] = ()
    at_limit: dict[str, float] = field(default_factory=dict)
    messages: tuple[tuple[str, str], ...] = ()
    undetermined: dict[str, list[int]] = field(default_factory=dict)
    undetermined_sigma: bool = False
    at_edge: bool = False
    inexact_groups: tuple[str, ...] = ()
    structure: Finding = field(default_factory=Finding)

    @property
    def has_no_errors(self) -> bool:
        """Whether the estimates are artefacts of an approximation, so that none has a standard error."""
        return bool(self.separated_groups or self.inexact_groups)

    def with_inexact(self, groups: tuple[str, ...]) -> "Diagnostics":
        if self.has_no_errors:
            return self
        others = (message for message in self.messages if message[0] != SingularFitWarning.__name__)
        messages = ((ConvergenceWarning.__name__, advice.inexact(groups)), *others)
        return replace(self, converged=False, inexact_groups=groups, messages=messages)

    @property
    def terms(self) -> tuple[str, ...]:
        """Everything at fault."""
        return (
            *self.infinite,
            *self.separated_groups,
            *self.inexact_groups,
            *dict.fromkeys((*self.singular_groups, *self.undetermined)),
        )

    def warn(self) -> None:
        classes = {c.__name__: c for c in (ConvergenceWarning, SeparationWarning, SingularFitWarning, UserWarning)}
        for name, text in self.messages:
            warn(text, classes[name])


def diagnose(setup: Setup, maximum: Maximum) -> Diagnostics:
    solution = maximum.solution
    if not np.isfinite(solution.value):
        raise advice.no_start(setup, maximum)
    problem, messages, at_edge = setup.problem, [], bool(solution.at_edge)
    converged, steps = bool(solution.converged), problem.split(solution.step).coefs
    if problem.random and any(problem.targets):  # rounding can stop an effect on its way to a sigma of 0
        converged &= not advice.rows_without_spread(setup, maximum).any()
    is_curve = curve_of(problem.family) is not None
    infinite, runaway = ({}, False) if is_curve else _infinite_in_mean(setup, maximum)
    if is_curve:
        found = undetermined_coefficients(problem.family, setup.columns, *maximum.predictors, steps * converged)
        infinite = {name: np.nan for _, name in found}
    first = maximum.n_means if is_curve else 1
    for j in range(first, len(steps)) if converged else ():
        if np.abs(steps[j]).max() > _LONG_STEP or _reach(setup, setup.columns[j], steps[j]) > _WHOLE_STEP:
            infinite |= running(setup.columns[j], steps[j])
            infinite |= {name: np.nan for name in uninformed(setup, solution, j) if name not in infinite}
    if problem.border and converged and not is_curve:
        for j in range(0 if problem.family.multinomial else 1, problem.border.n_predictors):
            infinite |= uninformed(setup, solution, j)  # the search takes no steps in a border's coefficients
    separated_groups = _separated_groups(setup, maximum) if not infinite else ()
    at_limit = _at_limit(setup, solution)
    if _fits_every_range(setup, maximum):
        infinite = {own.names[j]: np.nan for own in setup.columns for j in own.unpenalised().kept}
        at_limit = {name: np.nan for name in setup.shared_names if name not in setup.model.held}
        messages.append((SeparationWarning.__name__, advice.every_range()))
    elif is_curve and np.isnan([*infinite.values()]).any():
        converged = False
        messages.append((ConvergenceWarning.__name__, undetermined_advice([*infinite])))
    elif infinite:
        converged = converged or (problem.random is None and solution.decrement < 1e-3)
        messages.append((SeparationWarning.__name__, advice.separation(setup, infinite, at_limit)))
    elif separated_groups:
        messages.append((SeparationWarning.__name__, advice.separated_groups(setup, separated_groups)))
    elif at_edge:
        messages.append((ConvergenceWarning.__name__, advice.at_edge(problem.family)))
    elif not converged and _fits_perfectly(setup, maximum):
        converged = True
    elif runaway and converged:
        converged = False
        messages.append((ConvergenceWarning.__name__, advice.runaway(running(setup.columns[0], steps[0]))))
    elif not converged:
        messages.append((ConvergenceWarning.__name__, advice.failure(setup, maximum)))
    coefs, shared = ([], []) if messages or at_limit or is_curve else redundant_parameters(setup, solution)
    if coefs or shared:
        infinite, at_limit = dict.fromkeys(coefs, np.nan), dict.fromkeys(shared, np.nan)
        messages.append((SingularFitWarning.__name__, advice.redundant([*coefs, *shared])))
    singular = tuple(group.name for group, sd in zip(setup.groups, solution.least_sds) if sd < SINGULAR_SD)
    undetermined, undetermined_sigma = undetermined_entries(setup, solution)
    sound = not messages
    unknown = [own.name for own in setup.groups if len(undetermined.get(own.name, ())) == len(own.columns) ** 2]
    if degenerate := tuple(name for name in singular if name not in (*unknown, *smooth_groups(setup.design.recipe))):
        messages.append((SingularFitWarning.__name__, advice.singular(setup, degenerate, sound)))
    if undetermined:
        messages.append((SingularFitWarning.__name__, advice.undetermined(undetermined, sound)))
    structure = judge(setup, solution)
    messages += [(SingularFitWarning.__name__, text) for text in warnings_of(setup, structure, sound)]
    undetermined_sigma |= structure.sigma
    facts = (int(solution.evaluations), float(solution.decrement), singular, infinite, separated_groups, at_limit)
    return Diagnostics(converged, *facts, tuple(messages), undetermined, undetermined_sigma, at_edge, (), structure)


def _infinite_in_mean(setup: Setup, maximum: Maximum) -> tuple[dict[str, float], bool]:
    """The main formula's coefficients that separation leaves infinite, and whether its last step was long."""
    problem, solution, mean = setup.problem, maximum.solution, setup.columns[0]
    step, converged = problem.split(solution.step).coefs[0], bool(solution.converged)
    reach = 0.0 if problem.is_exact else _reach(setup, mean, step)
    separable, suspect = _is_separable(setup), reach > _LONG_STEP or not converged
    if problem.border and separable:  # the search takes no steps in a border's coefficients
        suspect |= np.diagonal(solution.by_products.covariance)[~problem.border.penalised].max(initial=0) > _VAGUE
    infinite = _separation(setup, maximum) if separable and suspect and not problem.family.means else {}
    # A row that is merely far out moves a long way too, so where separation is ruled out most rows must move.
    runaway = np.abs(step).max() > _LONG_STEP if separable else reach > _WHOLE_STEP
    if (converged or solution.decrement < 1e-3) and separable and not (problem.family.classical or problem.border):
        # Thresholds and truncation make other rows perfectly predictable than the linear programme knows of.
        if not infinite and runaway:
            infinite = running(mean, step)
        infinite = _unfelt(mean, solution.curvature) | infinite
    if problem.penalty is not None and problem.penalty.reads_coefficients:
        # The linear programme does not know which of the separating directions the prior has closed.
        moving = (
            infinite.keys() - problem.penalty.prior.reads if problem.border else running(mean, step) if runaway else ()
        )
        infinite = {name: limit for name, limit in infinite.items() if name in moving}
    return infinite, bool(runaway)


def _reach(setup: Setup, columns: Columns, step: np.ndarray) -> float:
    """How far the step moves the row that it moves most, or 0 if that is plainly not far."""
    n_rows = setup.design.n_rows
    if n_rows * (step @ step) < _LONG_STEP**2:
        return 0.0
    return float(np.abs(columns.times(step, n_rows)).max() / columns.predictor.unit)


def _is_separable(setup: Setup) -> bool:
    """Whether the response can lie at an end of its range that the link reaches only in the limit."""
    family = setup.problem.family
    has_ends = family.discrete or family.quasi or family.traits.zero_mass or family.is_own
    if is_censored(family):
        return family.link.unitless or family.link.is_identity
    return bool(has_ends and family.link.unitless and not setup.problem.firth)


def _at_limit(setup: Setup, solution: Solution) -> dict[str, float]:
    """Extra parameters that are still on their way out, or so far out that the likelihood no longer feels them."""
    problem = setup.problem
    if not solution.converged or problem.family.ordinal or not problem.n_shared:
        return {}
    if problem.is_linear:  # with an effect for every row, as in ar1, a residual SD of 0 is a proper model
        saturated = sum(group.n_levels * len(group.columns) for group in setup.groups) >= setup.design.n_rows
        vanished = saturated and max(np.abs(root).max() for root in solution.roots) > 300
        return {"sigma": -np.inf} if vanished else {}

    def is_unfelt(name: str, value: float, curvature: float) -> bool:
        if abs(value) <= 15:
            return False
        large_change = 1.0 if problem.family.params[name].unitless else value
        return abs(curvature) * large_change**2 < 1e-6

    ends = (problem.split(vector).shared for vector in (solution.x, solution.step, np.diagonal(solution.curvature)))
    return {
        name: float(np.sign(value) * np.inf)
        for name, value, move, curvature in zip(setup.shared_names, *ends)
        if name not in setup.model.held and (move * np.sign(value) > _LONG_STEP or is_unfelt(name, value, curvature))
    }


def _unfelt(columns: Columns, hessian: np.ndarray) -> dict[str, float]:
    """Coefficients that no row's likelihood depends on, such as a hurdle's for a level that has only zeros."""
    rank = len(columns.kept)
    values, vectors = np.linalg.eigh(hessian[:rank, :rank])
    flat = np.pad(
        vectors[:, np.abs(values) < 1e-15 * rank * values.max(initial=0)], [(0, len(columns.free) - rank), (0, 0)]
    )
    return {name: np.nan for direction in flat.T for name in running(columns, direction)}


def _separation(setup: Setup, maximum: Maximum) -> dict[str, float]:
    family, y, trials, *_ = setup.observed
    solution, (eta, raw) = maximum.solution, maximum.predictors
    # Only a response at an end of its range can be fitted ever better as the predictor grows.
    if is_censored(family):
        ends = open_sides(family, y, trials)
    elif family.response_width > 1:
        return {}
    else:
        top = 1.0 if trials is None else trials
        ends = (y == y.max()) if family.ordinal else family.mean_is_probability & (y == top) & (not family.edges)
        ends = (ends.astype(float) - (y == 0)) * (top > 0)
    (score,) = pointwise(family, ("score",), eta, raw, y, trials)
    orientation = np.sign((ends * score).sum()) or 1.0  # a user's link may fall
    if solution.converged:
        ends *= np.abs(score) * setup.columns[0].predictor.unit < _FLAT_ROW
    mean = setup.columns[0].unpenalised()
    found = infinite_coefficients(mean, ends * orientation, setup.problem.split(solution.step).coefs[0])
    return {mean.names[index]: float(limit) for index, limit in found.items()}


def _separated_groups(setup: Setup, maximum: Maximum) -> tuple[str, ...]:
    """Laplace's approximation rewards an absurd SD once the groups' own effects split the 0s from the 1s."""
    family, y, trials, *_ = setup.observed
    if (
        not setup.groups
        or family.response_width > 1
        or not (family.uses_trials or family.ordinal)
        or not family.link.unitless
    ):
        return ()
    spreads = [np.linalg.norm(root, axis=1).max() for root in maximum.solution.roots]
    if max(spreads) < EXTREME_SD or (setup.problem.penalty is not None and "sd" in setup.problem.penalty.kinds):
        return ()
    (log_density,) = pointwise(family, ("log_density",), *maximum.predictors, y, trials)
    perfect = log_density.min() > np.log(0.5) and (trials is None or ((y == 0) | (y == trials)).all())
    top = y.max() if trials is None else trials
    codes = setup.groups[int(np.argmax(spreads))].factor.codes
    one_sided = max((np.bincount(codes, away) == 0).mean() for away in (y, top - y)) > _ONE_SIDED
    if not perfect and (setup.problem.nagq > 1 or not (max(spreads) >= 12 or one_sided)):
        return ()
    return tuple(group.name for group, spread in zip(setup.groups, spreads) if spread >= EXTREME_SD)


def _fits_every_range(setup: Setup, maximum: Maximum) -> bool:
    """Whether all rows are censored, and the fit is certain of each. Any other fit through the ranges is as good."""
    family, y, trials, *_ = setup.observed
    if not is_censored(family) or (y[0] == y[1]).any() or setup.problem.penalty is not None:
        return False
    return bool(pointwise(family, ("log_density",), *maximum.predictors, y, trials)[0].min() > -1e-6)


def _fits_perfectly(setup: Setup, maximum: Maximum) -> bool:
    """Then a dispersion runs to 0, but the coefficients are exact."""
    family, y, trials, *_ = setup.observed
    if setup.problem.residuals:
        return False
    if family.dispersion is None or family.response_width > 1 or setup.groups or len(setup.columns) > maximum.n_means:
        return False
    (mean,) = pointwise(family, ("mean",), *maximum.predictors, trials=trials)
    return bool(np.abs(y - mean).max() <= 1e-6 * np.abs(y).max())
