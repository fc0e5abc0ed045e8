"""Regression and mixed models on JAX, with R's formulas and R's numbers."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from jaxglm.importing import collector_paused as _collector_paused

with _collector_paused():
    from jaxglm import families, habits
    from jaxglm.api import Options, gam, glm, glmer, gls, lm, lmer, load, mmrm, nlmer, nls
    from jaxglm.errors import ConvergenceWarning, InputError, SeparationWarning, SingularFitWarning
    from jaxglm.families import Family, Link
    from jaxglm.fit import Fit
    from jaxglm.fitting.pedigree import pedigree
    from jaxglm.inference.effects.marginal_effects import slopes
    from jaxglm.inference.effects.marginal_means import emmeans, emtrends
    from jaxglm.inference.multiplicity import p_adjust
    from jaxglm.inference.selection.anova_tables import anova
    from jaxglm.inference.selection.random_terms import ranova
    from jaxglm.inference.selection.single_terms import add1, drop1
    from jaxglm.inference.selection.stepwise import step
    from jaxglm.inference.selection.weights import average, compare
    from jaxglm.inference.wald.hypotheses import hypothesis
    from jaxglm.jax_layer.estimate import Estimate, estimate
    from jaxglm.jax_layer.mle import mle
    from jaxglm.jax_layer.model import Model
    from jaxglm.model.covariances import Covariance
    from jaxglm.model.params import Params
    from jaxglm.model.residuals import Correlation
    from jaxglm.report.side_by_side import regression_table
    from jaxglm.simulation.bootstrap_test import bootstrap_lrt
    from jaxglm.simulation.power import power, power_curve

__version__ = "0.2.0"

__all__ = [
    "ConvergenceWarning",
    "Correlation",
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
    "emtrends",
    "estimate",
    "families",
    "gam",
    "glm",
    "glmer",
    "gls",
    "hypothesis",
    "lm",
    "lmer",
    "load",
    "mle",
    "mmrm",
    "nlmer",
    "nls",
    "p_adjust",
    "pedigree",
    "power",
    "power_curve",
    "ranova",
    "regression_table",
    "slopes",
    "step",
]

if not _TYPE_CHECKING:  # a type checker should see the functions themselves, and report a name that does not exist
    globals().update(habits.guided_functions(globals(), __name__))

    def __getattr__(name: str) -> None:
        raise habits.no_attribute("jaxglm", name, habits.public_names(Fit), __all__)
