"""The opening lines of a summary: what kind of model it is, how it was fitted, and the call."""

from collections.abc import Iterator

from jaxglm.families import Family
from jaxglm.families.censored import is_censored
from jaxglm.families.curve import curve_of
from jaxglm.fitting import Record, other_formulas
from jaxglm.inference.selection.three_tests import has_sums_of_squares
from jaxglm.inference.wald.coefficients import METHOD_NAMES, event

_MODELS = {"gam": "Generalized additive", "mmrm": "Repeated measures"}


def heading_lines(fit: Record, rule: str) -> Iterator[str]:
    """`rule` is that of the tests' degrees of freedom."""
    spec, family = fit.specification, fit.family
    model = "Generalized least squares" if fit.kind == "gls" else f"{_model(fit)} {'mixed ' * fit.is_mixed}model"
    yield f"{model} fit by {_method(fit)}"
    if rule not in ("asymptotic", "residual"):
        yield f"t-tests use {METHOD_NAMES[rule]}"
    if fit.is_additive or not (fit.is_linear or fit.has_residual_structure or has_sums_of_squares(fit)):
        variance = f", variance {family.traits.variance_function}" if family.name == "quasi" else ""
        yield f"Family: {family.uncensored.name} ({family.link.name} link{variance})"
    if event(fit):
        yield f"Event: {event(fit)} (rather than {(fit.response_levels or ())[0]})"
    if family.multinomial:
        yield f"Baseline: {fit.formula.response} = {(fit.response_levels or ())[0]}"
    given = {role: getattr(spec, role) for role in ("weights", "offset") if getattr(spec, role) is not None}
    arguments = {role: value if isinstance(value, str) else "<array>" for role, value in given.items()}
    if isinstance(spec.contrasts, str):
        arguments["contrasts"] = spec.contrasts
    if fit.kind in ("lm", "glm"):
        arguments = ({"family": family.uncensored.name} if fit.kind == "glm" else {}) | arguments
        yield f"Call: {fit.kind}({fit.formula}{''.join(f', {k} = {v}' for k, v in arguments.items())})"
    else:
        yield from (f"{role.title()}: {value}" for role, value in ({"formula": fit.formula} | arguments).items())
    if spec.term:
        yield f"{'Covariance' if fit.kind == 'mmrm' else 'Correlation'}: {spec.term.label}"
    for name, text in other_formulas(fit).items():
        yield f"{'Parameter' if name in family.means else 'Submodel'}: {name} {text}"
    if spec.fixed:
        yield f"Fixed: {', '.join(f'{name} = {value:g}' for name, value in spec.fixed.items())}"
    if fit.digest.censoring:
        yield f"Observations: {_censoring(fit.family.uncensored, fit.digest.censoring)}"


def _censoring(family: Family, counts: dict[str, int]) -> str:
    """Exact values are called events only where they can be times, and not amounts with a limit of detection."""
    are_times = family.support.low == 0 and not family.discrete and not counts["left"]
    exact = f"event{'s' * (counts['exact'] != 1)}" if are_times else "uncensored"
    censored = (f"{counts[kind]} {kind}-censored" for kind in ("left", "right", "interval") if counts[kind])
    late = f"; {counts['entry']} with delayed entry" if counts["entry"] else ""
    return ", ".join([f"{counts['exact']} {exact}", *censored]) + late


def _model(fit: Record) -> str:
    family = fit.family
    if curve_of(family):
        return "Nonlinear" if fit.is_mixed else "Nonlinear regression"
    if fit.kind in _MODELS:
        return _MODELS[fit.kind]
    if family.has_levels:
        return "Cumulative link" if family.ordinal else "Multinomial logit"
    if is_censored(family):
        return "Censored regression"
    return "Linear" if fit.is_linear or fit.kind == "lmer" else "Generalized linear"


def _method(fit: Record) -> str:
    spec = fit.specification
    if fit.is_classical and fit.has_pearson_dispersion and (fit.is_linear or has_sums_of_squares(fit)):
        method = "least squares" if spec.log_prior is None else "maximum likelihood"
    else:
        method = "REML" if fit.reml else "quasi-likelihood" if fit.family.quasi else "maximum likelihood"
    method += " with Firth's penalty" * spec.firth + " with a prior" * (spec.log_prior is not None)
    if fit.is_mixed and not (fit.is_linear or fit.has_residual_structure or fit.is_additive and fit.nagq == 1):
        quadrature = f"adaptive Gauss-Hermite quadrature, nagq = {fit.nagq}"
        method += f" ({'Laplace approximation' if fit.nagq == 1 else quadrature})"
    return method
