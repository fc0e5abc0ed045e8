"""From a formula and a table to a fit, and everything about a fit that involves the solver.

This file is the seam. The analyses above it import only these names, and work in the caller's rows and units.
"""

from jaxglm.fitting.batch import statuses
from jaxglm.fitting.batch.conditional import conditional_effects
from jaxglm.fitting.batch.likelihood_ratios import ROUNDING, null_statistics
from jaxglm.fitting.batch.many import refit_each
from jaxglm.fitting.batch.resamples import resampled
from jaxglm.fitting.batch.responses import Draws, check_estimates
from jaxglm.fitting.batch.term_tests import TermTest
from jaxglm.fitting.derived.deletions import Deletions
from jaxglm.fitting.derived.nuisance import with_nuisance
from jaxglm.fitting.derived.profile_scales import landscape, scale_of
from jaxglm.fitting.derived.residuals import quantile_residuals, scaled_residuals
from jaxglm.fitting.derived.sandwich import sandwich
from jaxglm.fitting.groups import groups_of
from jaxglm.fitting.information import independent_rows
from jaxglm.fitting.likelihood import Likelihood
from jaxglm.fitting.log_prior import NOT_TRACEABLE, Named
from jaxglm.fitting.naming import MEAN, Parameter, label, labels, smooth_label
from jaxglm.fitting.nested.comparison import (
    REFITTED,
    by_ml,
    check_fits,
    check_likelihood,
    check_same_data,
    comparable,
    listing,
    model_names,
    on_equal_terms,
    other_formulas,
    refit_notes,
    with_shared_nodes,
)
from jaxglm.fitting.nested.components import Component
from jaxglm.fitting.nested.constraints import constraints, constraints_to, lies_within, score_statistic
from jaxglm.fitting.nested.fewer_columns import with_only
from jaxglm.fitting.nested.neighbours import Neighbours, with_random_terms
from jaxglm.fitting.nested.nesting import is_nested, same_but_for_fixed_terms, same_distribution
from jaxglm.fitting.nested.scan import Addition
from jaxglm.fitting.parameters import ParameterTable
from jaxglm.fitting.pointwise import pointwise
from jaxglm.fitting.posterior.target import posterior_values
from jaxglm.fitting.record import Record
from jaxglm.fitting.specification import Specification
from jaxglm.fitting.uncertainty import DegreesOfFreedom, Uncertainty

__all__ = [
    "Addition",
    "Component",
    "DegreesOfFreedom",
    "Deletions",
    "Draws",
    "Likelihood",
    "MEAN",
    "NOT_TRACEABLE",
    "Named",
    "Neighbours",
    "Parameter",
    "ParameterTable",
    "REFITTED",
    "ROUNDING",
    "Record",
    "Specification",
    "TermTest",
    "Uncertainty",
    "by_ml",
    "check_estimates",
    "check_fits",
    "check_likelihood",
    "check_same_data",
    "comparable",
    "conditional_effects",
    "constraints",
    "constraints_to",
    "groups_of",
    "independent_rows",
    "is_nested",
    "label",
    "labels",
    "landscape",
    "lies_within",
    "listing",
    "model_names",
    "null_statistics",
    "on_equal_terms",
    "other_formulas",
    "pointwise",
    "posterior_values",
    "quantile_residuals",
    "refit_each",
    "refit_notes",
    "resampled",
    "sandwich",
    "same_but_for_fixed_terms",
    "same_distribution",
    "scale_of",
    "scaled_residuals",
    "score_statistic",
    "smooth_label",
    "statuses",
    "with_nuisance",
    "with_only",
    "with_random_terms",
    "with_shared_nodes",
]
