"""Names from R and statsmodels, and our spelling of each. They make an error helpful; none of them is an alias.

A key lists names that share one answer. Case, dots and underscores do not count, so `re.form` is also `re_form`.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, wraps
from inspect import getattr_static, isfunction, signature
from typing import Any, TypeVar

from jaxglm.errors import InputError

T = TypeVar("T")

# An attribute of a fit, or a function of the package: R's `fixef(fit)` may be tried as either.
NAMES = {
    "params fe_params fixef coefficients coefs": "fit.coef",
    "bse bse_fe std_errors": "fit.se",
    "pvalues p_value pvals": 'fit.coef_table()["p_value"]',
    "tvalues zvalues": 'fit.coef_table()["statistic"]',
    "tidy coeftest summary2": "fit.coef_table()",
    "conf_int intervals": "fit.confint()",
    "cov_params": "fit.vcov",
    "get_robustcov_results vcovHC HC0_se HC1_se HC2_se HC3_se": 'fit.robust(cov="HC3")',
    "vcovCL vcovCR": 'fit.robust(cluster="g")',
    "llf": "fit.loglik",
    "rsquared": "fit.r2",
    "rsquared_adj adj_r_squared": "fit.adj_r2",
    "fvalue": "fit.f_statistic",
    "df_residual": "fit.df_resid",
    "scale": "fit.dispersion or fit.sigma",
    "theta zeta": "fit.family_params",
    "fittedvalues": "fit.fitted",
    "resid resid_deviance": "fit.residuals()",
    "resid_pearson": 'fit.residuals("pearson")',
    "resid_response": 'fit.residuals("response")',
    "get_prediction": 'fit.predict(interval="confidence")',
    "get_influence hatvalues cooks_distance rstandard": "fit.influence()",
    "random_effects": "fit.ranef()",
    "cov_re": "fit.varcorr",
    "isSingular": "fit.singular",
    "exog": "fit.model_matrix()",
    "gam_check k_check": "fit.check_basis() and fit.plot()",
    "gam_vcomp": "fit.varcorr",
    "getVarCov": "fit.residual_cov",
    "ACF": "fit.plot_autocorrelation()",
    "Variogram": "fit.plot_variogram()",
    "bootMer": "fit.bootstrap(100)",
    "deltaMethod": 'fit.delta(lambda p: p["x"] ** 2)',
    "t_test f_test wald_test linearHypothesis": 'jg.hypothesis(fit, "x = 0")',
    "anova anova_lm wald_test_terms": "jg.anova(fit, type=2)",
    "lrtest compare_lr_test compare_f_test": "jg.anova(smaller, fit)",
    "drop1 dropterm": "jg.drop1(fit)",
    "step stepAIC": "jg.step(fit)",
    "emmeans lsmeans": 'jg.emmeans(fit, "f")',
    "TukeyHSD pairwise_tukeyhsd t_test_pairwise glht pairs": 'jg.emmeans(fit, "f").pairs()',
    "get_margeff avg_slopes margins": "jg.slopes(fit)",
    "stargazer modelsummary tab_model texreg summary_col": "jg.regression_table(fit)",
    "ols wls": 'jg.lm("y ~ x", data)',
    "aov": 'jg.anova(jg.lm("y ~ f", data))',
    "logit binomial": 'jg.glm("y ~ x", data, "binomial")',
    "poisson": 'jg.glm("y ~ x", data, "poisson")',
    "glm_nb": 'jg.glm("y ~ x", data, "nbinom2")',
    "polr clm OrderedModel": 'jg.glm("y ~ x", data, "ordinal")',
    "zeroinfl": 'jg.glm("y ~ x", data, jg.families.zero_inflated("poisson"), submodels={"zi": "~ x"})',
    "mixedlm lme": 'jg.lmer("y ~ x + (1 | g)", data)',
    "nominal_test": 'jg.add1(fit, "~ a + b", component="thresholds")',
    "nlsLM curve_fit selfStart getInitial": 'jg.nls("y ~ a * x^b", data, start={"a": 1, "b": 1})',
    "survreg": 'jg.glm("Surv(time, status) ~ x", data, "weibull")',
    "multinom MNLogit": 'jg.glm("y ~ x", data, "multinomial")',
    "bam gamm gamm4 GLMGam": 'jg.gam("y ~ s(x) + (1 | g)", data)',
    "nlme": 'jg.nlmer("y ~ SSlogis(x, Asym, xmid, scal)", data, submodels={"Asym": "~ 1 + (1 | g)"})',
    "rma": 'jg.lmer("yi ~ 1 + (1 | study)", data, weights="precision", fixed={"sigma": 1})',
    "glmmTMB glmer_nb": 'jg.glmer("y ~ x + (1 | g)", data, "nbinom2")',
}

# A keyword of any function or method. It is offered only where that function has the keyword named here.
KEYWORDS = {
    "typ": "type=2",
    "which mode": 'type="link"',
    "alpha conf_level": "level=0.95",
    "cov_type vcov": 'cov="HC3"',
    "cov_kwds groups": 'cluster="g"',
    "re_form exclude": "random=False",
    "allow_new_levels": "new_levels=True",
    "se_fit": 'interval="confidence"',
    "exog data": "newdata=data",
    "nsim": "n=100",
    "random_state": "seed=1",
    "lmer_df": 'ddf="kenward-roger"',
    "k": 'criterion="bic"',
    "exp": "exponentiate=True",
}

# An option of a fitting function, or a function in a formula.
MODEL_PARTS = {
    "family link": "Use jg.glm or jg.glmer.",
    "submodels": "jg.glm, glmer, gls, lmer, gam, nls and nlmer take submodels=.",
    "firth": "It is for jg.glm.",
    "reml": "jg.lmer, glmer, gls, mmrm and gam take reml=; the others use maximum likelihood.",
    "method": "jg.lmer, gls, mmrm and gam use REML unless reml=False, and jg.glmer takes reml=True. Choose Kenward and "
    "Roger's method after the fit, as in fit.summary(ddf='kenward-roger').",
    "nagq": "jg.glmer and jg.nlmer take nagq=.",
    "subset": "Pass only those rows of the table.",
    "na_action": "Use missing=.",
    "maxit maxiter control": "Use max_iter=.",
    "start_params": "Use start=.",
    "freq_weights var_weights sample_weight": "Use weights=.",
    "exposure": "Add offset(log(exposure)) to the formula.",
    "cov_type cov cluster vcov": 'Fit the model, then use fit.robust(cov="HC3") or fit.robust(cluster="g").',
    "groups random re_formula vc_formula": 'Write random effects in the formula: jg.lmer("y ~ x + (1 + x | g)", data).',
    "ziformula zi exog_infl": 'In jg.glm or jg.glmer, use family=jg.families.zero_inflated("poisson") with '
    'submodels={"zi": "~ x"}.',
    "dispformula varIdent varExp": 'In jg.gls, lmer or glmer, use submodels={"sigma": "~ x"}, with the name of the '
    'family\'s own parameter, such as "theta" for nbinom2.',
    "Error": 'Write each stratum as a random effect: Error(block/plot) is jg.lmer("y ~ f + (1 | block/plot)", data).',
    "correlation corAR1 cov_struct": 'jg.gls and jg.lmer take correlation="ar1(time | id)". For another family, add '
    "an AR(1) process to the formula of jg.glmer: ar1(0 + factor(time) | g).",
    "corCompSymm": 'jg.gls and jg.lmer take correlation="cs(id)".',
    "corSymm": 'jg.gls and jg.lmer take correlation="us(visit | id)"; jg.mmrm also gives each visit a variance.',
    "corExp corCAR1 corGaus": 'jg.gls and jg.lmer take correlation="exp(x + y | id)" or "gau(x + y | id)".',
    "pdDiag": "Write diag(x | g).",
    "pdSymm": "Write (x | g).",
    "pdCompSymm": "Write cs(0 + f | g).",
    "cr rcs t2": "For a penalised smooth write s(x) or te(x, z) in jg.gam; for fixed degrees of freedom, ns(x, df=4).",
    "knots select": "It is for jg.gam.",
    "strata": 'Give each stratum its own scale with submodels={"sigma": "~ f"}.',
    "frailty": "Write a random intercept, (1 | g), in jg.glmer.",
    "dist": "Name the distribution as the family, as in jg.glm(formula, data, 'weibull').",
    "nominal": 'Use submodels={"thresholds": "~ x"}.',
    "Q": "Put an awkward column name between backticks.",
    "center standardize": "Write scale(x), or scale(x, scale=False) to centre only.",
}


def _folded(name: str) -> str:
    return name.replace("_", "").replace(".", "").lower()


def _look_up(table: Mapping[str, str], name: str) -> str:
    return next((ours for theirs, ours in table.items() if _folded(name) in _folded(theirs).split()), "")


def model_advice(name: str) -> str:
    """A sentence, after a space, on an option or a formula's function that we lack. Empty if it is no known habit."""
    advice = _look_up(MODEL_PARTS, name)
    return advice and f" {advice}"


def no_attribute(owner: str, name: str, fit_names: Iterable[str], package_names: Iterable[str] = ()) -> AttributeError:
    """The error for a name that a fit or the package lacks. `fit_names` have their brackets if they need them."""
    message = f"{owner} has no attribute {name!r}"
    if name.startswith("_") or name.endswith("_"):  # a probe by pickle, a notebook or scikit-learn
        return AttributeError(message)
    ours = {own.removesuffix("()"): f"fit.{own}" for own in fit_names} | {own: f"jg.{own}" for own in package_names}
    if spelling := _look_up(ours, name) or _look_up(NAMES, name):
        return AttributeError(f"{message}. Use {spelling}.")
    if name == "fit":
        return AttributeError(f"{message}. jg.lm and the others return a model that is already fitted.")
    advice = model_advice(name) if name.startswith(("cor", "pd", "var")) else ""
    return AttributeError(f"{message}.{advice}" if advice else message)


def public_names(owner: type) -> list[str]:
    """As `no_attribute` takes them."""
    members = {name: getattr_static(owner, name) for name in dir(owner) if not name.startswith("_")}
    return [name + "()" * (not isinstance(member, property | cached_property)) for name, member in members.items()]


def guided(function: Callable[..., T]) -> Callable[..., T]:
    """The same function, except that a keyword from R or statsmodels gets an error with our spelling."""

    @wraps(function)
    def call(*args: Any, **options: Any) -> T:
        try:
            return function(*args, **options)
        except TypeError as error:
            name = next((name for name in options if f"unexpected keyword argument {name!r}" in str(error)), "")
            known = signature(function).parameters
            ours = _look_up(KEYWORDS, name) or _look_up({own: own for own in known}, name)
            if name and name not in known and (keyword := ours.partition("=")[0]) in known:
                spelling = f"{keyword}=" + f", as in {ours}" * (ours != keyword)
                raise InputError(f"{function.__name__} has no option {name}. Ours is {spelling}.") from None
            raise

    return call


def guided_functions(namespace: Mapping[str, Any], module: str, prefix: str = "") -> dict[str, Any]:
    """The public functions of a module or a class, `guided`, under the names by which pickle will look for them."""
    functions = {name: guided(value) for name, value in namespace.items() if isfunction(value) and name[0] != "_"}
    for name, function in functions.items():
        function.__module__, function.__qualname__ = module, prefix + name
    return functions


def with_guided_methods(owner: type[T]) -> type[T]:
    for name, method in guided_functions(vars(owner), owner.__module__, f"{owner.__qualname__}.").items():
        setattr(owner, name, method)
    return owner
