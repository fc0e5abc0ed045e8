"""What a doubtful fit says: what happened, and what to change."""

from collections.abc import Iterable

import numpy as np

from jaxglm.errors import InputError
from jaxglm.families import Family
from jaxglm.families.censored import is_censored
from jaxglm.families.curve import curve_of
from jaxglm.fitting.conventions import Maximum
from jaxglm.fitting.correlation.diagnosis import failure_advice
from jaxglm.fitting.curves.identification import unconverged_advice
from jaxglm.fitting.pointwise import natural, pointwise
from jaxglm.fitting.setup import Setup
from jaxglm.model.checks import most_nodes
from jaxglm.model.units import is_location
from jaxglm.runtime.programs import program


def singular(setup: Setup, groups: tuple[str, ...], sound: bool) -> str:
    """`sound` says that the fit has no other warning."""
    group = next(group for group in setup.groups if group.name == groups[0])
    written = next(bar.grouping.label for bar in setup.design.recipe.bars if bar.group == group.name)
    cure = (
        f"fewer effects, such as (1 | {written})" if len(group.columns) > 1 else f"leaving out {group.terms[0].label}"
    )
    return (
        f"Singular fit: the covariance of {' and '.join(groups)} has a variance of 0 or a correlation of 1 or -1. "
        f"{'The estimates are valid, but the' if sound else 'The'} data do not support every random term; "
        f"consider {cure}."
    )


def undetermined(groups: Iterable[str], sound: bool) -> str:
    valid = "The fixed effects and the log-likelihood are valid. " * sound
    return (
        f"The data do not determine the covariance of {' and '.join(groups)}: other values fit just as well, so those "
        f"entries are NaN, and so is any standard error that depends on them. {valid}Look for a random slope that is "
        "constant within levels, or a term that repeats a random term, a fixed term or the residual."
    )


def redundant(names: Iterable[str]) -> str:
    return (
        f"The data do not determine {', '.join(names)}: other values fit just as well, so they are NaN. The other "
        "estimates and the log-likelihood are valid. Hold an extra parameter with fixed=, or use a simpler family or "
        "submodel."
    )


def at_edge(family: Family) -> str:
    cause = "curve" if family.means else f"{family.link.name} link"
    return (
        f"The maximum lies on the edge of the parameter space: the {cause} takes a fitted mean to the end of its "
        "range. The estimates and the log-likelihood are right, but there are no standard errors or Wald tests. "
        f"Use a profile interval (fit.confint()), or another {'curve' if family.means else 'link'}."
    )


def every_range() -> str:
    return (
        "No row is known exactly, and the model can pass through every row's range with no error at all. Many "
        "coefficients do that equally well, so there are no estimates and no Wald tests. Use fewer terms, or add rows "
        "with narrower ranges."
    )


def runaway(names: Iterable[str]) -> str:
    return (
        f"The estimates of {', '.join(names)} run away: the likelihood keeps rising as they grow, so it has no "
        "maximum. Drop or merge those terms, or test them by jg.drop1."
    )


def separation(setup: Setup, infinite: dict[str, float], at_limit: Iterable[str]) -> str:
    family = setup.problem.family
    if list(infinite) == ["Intercept"] and (others := ", ".join(at_limit)):
        return (
            f"The Intercept has no finite estimate: it runs to a limit together with {others}, as when a truncated "
            "negative binomial becomes a log-series distribution. The other coefficients and the log-likelihood are "
            "those of the limiting model."
        )
    if not set(infinite) & set(setup.columns[0].names) and not family.means:
        return (
            f"Separation: {', '.join(infinite)} can take a parameter to the end of its range in some rows, so there is "
            "no finite estimate and no Wald test. The other coefficients and the log-likelihood are those of the "
            "limiting model. Consider a simpler submodel, or a family without that parameter."
        )
    if is_censored(family) and setup.specification.kind != "gam":
        return (
            f"The rows that determine {', '.join(infinite)} are all censored on one side, so there is no finite "
            "estimate and no Wald test. The other coefficients and the log-likelihood are valid. Merge those levels "
            "with others, or use a likelihood-ratio test (jg.drop1) or a profile interval (fit.confint())."
        )
    way = "Use a likelihood-ratio test (jg.drop1) or a profile interval (fit.confint())"
    if setup.specification.kind == "gam":
        way = "Compare fits with and without the term (jg.anova), or give a parametric term a log_prior="
    elif setup.specification.is_classical and not family.extra_names:
        way += ", or refit with firth=True"
    return (
        f"Separation: {', '.join(infinite)} can predict some rows perfectly, so there is no finite estimate and no "
        f"Wald test. The other coefficients and the log-likelihood are valid. {way}."
    )


def separated_groups(setup: Setup, groups: tuple[str, ...]) -> str:
    assert setup.problem.random is not None
    finer = min(25, most_nodes(setup.problem.random))
    cure = f"Refit with more quadrature nodes (nagq={finer})."
    if setup.problem.nagq > 1 or finer == 1 or setup.specification.nagq == "auto":
        cure = "The data set no upper limit to the SD: analyse one row for each group, or use fit.sample_posterior()."
    return (
        f"Separation within the levels of {', '.join(groups)}: with the random effects the response is predicted "
        f"almost perfectly. The large SD and coefficients are then an artefact of the approximation, and get no Wald "
        f"tests. {cure}"
    )


def inexact(groups: tuple[str, ...]) -> str:
    return (
        f"The levels of {', '.join(groups)} hold so little information that Laplace's approximation misplaces the "
        "estimates, often by a standard error or more, so there are no standard errors or tests: quadrature corrects "
        "only the factor with the smallest groups. Simplify the random effects, or pass nagq=1 to accept Laplace's "
        "approximation, as R's packages do."
    )


def failure(setup: Setup, maximum: Maximum) -> str:
    solution = maximum.solution
    problem, limit, link = setup.problem, setup.specification.max_iter, setup.problem.family.link
    if limit is not None and solution.evaluations >= limit:
        cure = f"It stopped at max_iter={limit}; raise that."
    elif problem.is_linear and np.exp(problem.split(solution.x).shared[0]) <= 1e-6 * np.abs(setup.observed.y).max():
        cure = "The model fits the response exactly, so the residual variance runs to 0."
    elif problem.is_linear and any(np.abs(root).max() > 500 for root in solution.roots):
        cure = (
            "A group SD is so many times the residual SD that rounding hides the maximum. Effects that large can be "
            "fixed terms, at no loss."
        )
    elif problem.family.nominal and (gaps := np.diff(maximum.predictors[1], axis=0).min(1)).min(initial=1) < 1e-4:
        cure = (
            f"The thresholds on either side of level {(setup.observed.levels or ())[1 + gaps.argmin()]!r} meet on some "
            "rows, as they do where that level never occurs. Merge it with a neighbouring level, or take the term out "
            "of the thresholds' submodel."
        )
    elif (vanished := rows_without_spread(setup, maximum)).any():
        cure = _without_spread(setup, vanished)
    elif setup.specification.term:
        cure = failure_advice(setup)
    elif curve := curve_of(problem.family):
        cure = unconverged_advice(curve)
    elif problem.family.is_own:
        cure = (
            "Check that the density is twice differentiable in every parameter (abs and max are not), or pass start=."
        )
    elif not problem.is_linear and (problem.family.edges or not (link.unitless or is_location(problem.family))):
        cure = f"The maximum may lie where the {link.name} link takes a mean to the end of its range; try another link."
    else:
        cure = "The likelihood may have no maximum: simplify the model, or pass start=."
    return (
        f"The fit did not converge in {solution.evaluations} evaluations (Newton decrement {solution.decrement:.2g}), "
        f"so its estimates and standard errors are not reliable. {cure}"
    )


def rows_without_spread(setup: Setup, maximum: Maximum) -> np.ndarray:
    """The rows on which a `sigma` that has a formula has fallen to a millionth of its largest value."""
    if "sigma" not in setup.submodel_names:
        return np.zeros(setup.design.n_rows, bool)
    log_sigmas = maximum.predictors[1][setup.problem.family.extra_names.index("sigma")]
    return log_sigmas < log_sigmas.max() + np.log(1e-6)


def _without_spread(setup: Setup, rows: np.ndarray) -> str:
    return (
        f"sigma runs to 0 on {rows.sum():,} rows that the model fits exactly, as it does a subject who always gives "
        f"the same answer. The first is row {setup.design.row_labels[int(rows.argmax())]}. Leave those rows out, or "
        "give sigma a simpler formula."
    )


def no_start(setup: Setup, maximum: Maximum) -> InputError:
    """The error for a likelihood that was never finite, with the first row at fault."""
    family, y, trials, weights, *_ = setup.observed
    eta, raw = maximum.predictors_at(np.nan_to_num(maximum.solution.x))
    wanted = ("log_density", "score", "curvature")
    values = np.array(pointwise(family, wanted, eta, raw, y, trials, weights))
    if np.isfinite(values).all() and setup.problem.penalty is not None:
        return InputError(
            "The log_prior has no finite value or derivatives at the start values. Pass start= with values that the "
            "prior allows, or make it finite everywhere."
        )
    if np.isfinite(values).all():
        return InputError(
            f"The likelihood of the {family.name} family has no finite value or derivatives at the start values. Check "
            "the density's derivatives in its extra parameters and any covariance function, or pass start=."
        )
    row = int(np.argmin(np.isfinite(values).all(0)))
    kind = int(np.argmin(np.isfinite(values[:, row])))
    extras = natural(tuple(float(r[row] if np.ndim(r) else r) for r in raw), family=family)
    mu = program(family.link.inverse)(float(eta[row]))
    shown = [
        "y = " + ", ".join(f"{value:g}" for value in np.ravel(y[..., row])),
        f"mu = {mu:g}",
        f"eta = {eta[row]:g}",
        *(f"{k} = {v.round(6)}" for k, v in extras.items()),
    ]
    label = setup.design.row_labels[row]
    what = ("log-density", "derivative of the log-density", "second derivative of the log-density")[kind]
    return InputError(
        f"The {what} of the {family.name} family is {values[kind, row]} at row {label} ({', '.join(shown)}), and at "
        "every other start that was tried. Check the response against the support and the link, or pass start=."
    )
