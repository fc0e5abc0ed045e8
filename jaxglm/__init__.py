"""R's lm, glm, lmer and glmer, and the analysis around them, on JAX."""

from jaxglm import families
from jaxglm.api import Options, glm, glmer, lm, lmer
from jaxglm.errors import ConvergenceWarning, InputError, SeparationWarning, SingularFitWarning
from jaxglm.families import Family, Link
from jaxglm.fit import Fit
from jaxglm.model.covariance import Covariance
from jaxglm.model.model import Model, Params
from jaxglm.solve.estimate import Estimate, estimate

_LATER = {
    "anova": "inference.anova_tables",
    "drop1": "inference.single_terms",
    "add1": "inference.single_terms",
    "step": "inference.stepwise",
    "compare": "inference.weights",
    "average": "inference.weights",
    "hypothesis": "inference.hypotheses",
    "p_adjust": "inference.multiplicity",
    "emmeans": "inference.marginal_means",
    "slopes": "inference.marginal_effects",
    "mle": "inference.own_likelihood",
    "bootstrap_lrt": "simulation.null_distribution",
    "power": "simulation.power_analysis",
    "power_curve": "simulation.power_analysis",
    "load": "report.storage",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _LATER:
        raise AttributeError(name)
    return getattr(import_module(f"jaxglm.{_LATER[name]}"), name)
