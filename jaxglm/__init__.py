"""R's lm, glm, lmer and glmer, and the analysis around them, on JAX."""

from jaxglm import families
from jaxglm.api import Options, glm, glmer, lm, lmer
from jaxglm.errors import ConvergenceWarning, InputError, SeparationWarning, SingularFitWarning
from jaxglm.families import Family, Link
from jaxglm.fit import Fit
from jaxglm.inference.anova_tables import anova
from jaxglm.inference.hypotheses import hypothesis
from jaxglm.inference.marginal_effects import slopes
from jaxglm.inference.marginal_means import emmeans
from jaxglm.inference.multiplicity import p_adjust
from jaxglm.inference.own_likelihood import mle
from jaxglm.inference.random_terms import ranova
from jaxglm.inference.single_terms import add1, drop1
from jaxglm.inference.stepwise import step
from jaxglm.inference.weights import average, compare
from jaxglm.model.covariance import Covariance
from jaxglm.model.model import Model, Params
from jaxglm.report.storage import load
from jaxglm.simulation.null_distribution import bootstrap_lrt
from jaxglm.simulation.power_analysis import power, power_curve
from jaxglm.solve.estimate import Estimate, estimate

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Covariance",
    "Estimate",
    "Family",
    "Fit",
    "InputError",
    "Link",
    "Model",
    "Options",
    "Params",
    "SeparationWarning",
    "SingularFitWarning",
    "add1",
    "anova",
    "average",
    "bootstrap_lrt",
    "compare",
    "drop1",
    "emmeans",
    "estimate",
    "families",
    "glm",
    "glmer",
    "hypothesis",
    "lm",
    "lmer",
    "load",
    "mle",
    "p_adjust",
    "power",
    "power_curve",
    "ranova",
    "slopes",
    "step",
]
