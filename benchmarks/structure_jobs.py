"""The benchmarks of models with several predictors, a covariance structure or smooths, and each peer's call.

Every model has the covariate x0, whose coefficient shows whether a peer agrees. A peer in R is an expression in the
table `d` and the matrix `K`, and gives that coefficient after it has computed the standard errors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Tables = tuple[pd.DataFrame, pd.DataFrame | None]


class Job(NamedTuple):
    """`ours` takes the package, the table and the matrix, and gives a table of coefficients."""

    data: Callable[[np.random.Generator], Tables]
    ours: Callable[..., pd.DataFrame]
    peers: dict[str, str | Callable[..., float]]
    coefficient: str = "x0"


def _covariates(rng: np.random.Generator, n: int, p: int) -> tuple[pd.DataFrame, np.ndarray]:
    x = 0.5 * rng.standard_normal((n, 1)) + 0.85 * rng.standard_normal((n, p))
    return pd.DataFrame(x, columns=[f"x{j}" for j in range(p)]), x @ rng.normal(0, 0.6 / p**0.5, p)


def _labels(codes: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, [f"l{level:06}" for level in range(codes.max() + 1)])


def _location_scale(rng: np.random.Generator) -> Tables:
    (data, eta), g = _covariates(rng, 100_000, 3), rng.integers(2000, size=100_000)
    sd = np.exp(0.2 * data.x0 + rng.normal(0, 0.3, 2000)[g])
    return data.assign(g=_labels(g), y=rng.normal(eta + rng.normal(0, 0.6, 2000)[g], sd)), None


def _weibull(rng: np.random.Generator) -> Tables:
    data, eta = _covariates(rng, 1_000_000, 5)
    time, end = np.exp(1 + eta) * rng.weibull(1.5, len(eta)), rng.exponential(6, len(eta))
    return data.assign(time=np.minimum(time, end), status=(time < end).astype(int)), None


def _multinomial(rng: np.random.Generator) -> Tables:
    data, _ = _covariates(rng, 300_000, 5)
    utilities = data.to_numpy() @ rng.normal(0, 0.3, (5, 5)) + rng.gumbel(size=(len(data), 5))
    return data.assign(y=pd.Categorical.from_codes(utilities.argmax(1), list("abcde"))), None


def _nonlinear(rng: np.random.Generator) -> Tables:
    g, age = np.arange(3000).repeat(8), np.tile(np.linspace(1, 15, 8), 3000) + rng.uniform(-0.5, 0.5, 24_000)
    top, middle = rng.multivariate_normal([100, 7], [[100, 3], [3, 0.8]], 3000)[g].T
    return pd.DataFrame({"g": _labels(g), "age": age, "y": rng.normal(top / (1 + np.exp((middle - age) / 2)), 3)}), None


def _trial(rng: np.random.Generator) -> Tables:
    (g, visit), sds = np.divmod(np.arange(10_000), 10), np.linspace(1, 2, 10)
    correlation = 0.3 + 0.7 * 0.6 ** np.abs(np.subtract.outer(np.arange(10), np.arange(10)))
    noise = rng.multivariate_normal(np.zeros(10), correlation * np.outer(sds, sds), 1000).ravel()
    x0, arm = rng.standard_normal(1000)[g], g % 2
    columns = {"g": _labels(g), "visit": _labels(visit), "arm": _labels(arm), "x0": x0}
    return pd.DataFrame(columns | {"y": 0.5 * x0 + 0.1 * arm * visit + noise})[rng.random(10_000) < 0.8], None


def _series(rng: np.random.Generator, n_series: int, length: int, sd: float) -> Tables:
    from scipy.signal import lfilter

    (data, eta), (g, time) = _covariates(rng, n_series * length, 3), np.divmod(np.arange(n_series * length), length)
    noise = lfilter([1], [1, -0.6], rng.standard_normal((n_series, length + 20)))[:, 20:].ravel()
    return data.assign(g=_labels(g), time=time, y=eta + rng.normal(0, sd, n_series)[g] + noise), None


def _kin(rng: np.random.Generator, n_levels: int, size: int) -> Tables:
    """Markers of families of ten, and their relationship matrix. With one row a level the response is normal."""
    markers = rng.standard_normal((n_levels // 10, 3000)).repeat(10, 0) + rng.standard_normal((n_levels, 3000))
    markers /= 6000**0.5
    (data, eta), g = _covariates(rng, n_levels * size, 3), _labels(np.arange(n_levels).repeat(size))
    eta += (markers @ rng.standard_normal(3000))[g.codes]
    y = rng.normal(eta) if size == 1 else (rng.logistic(size=len(eta)) < eta).astype(int)
    return data.assign(g=g, y=y), pd.DataFrame(markers @ markers.T, g.categories, g.categories)


def _field(rng: np.random.Generator) -> Tables:
    (data, eta), places = _covariates(rng, 1200, 2), rng.random((1200, 2))
    covariance = 0.5 * np.exp(-np.linalg.norm(places - places[:, None], axis=2) / 0.1)
    y = rng.poisson(np.exp(1 + eta + np.linalg.cholesky(covariance) @ rng.standard_normal(1200)))
    return data.assign(east=places[:, 0], north=places[:, 1], y=y), None


def _curves(rng: np.random.Generator, n: int, family: str, n_groups: int = 1) -> Tables:
    (data, eta), (a, b, c, d), g = _covariates(rng, n, 1), rng.random((4, n)), rng.integers(n_groups, size=n)
    eta += 0.6 * np.sin(6 * a) + 0.8 * np.exp(-20 * (b - 0.4) ** 2) + c**2 + 0.3 * np.cos(9 * d)
    eta += rng.normal(0, 0.5 * (n_groups > 1), n_groups)[g] - 0.6
    y = {
        "gaussian": lambda: rng.normal(eta),
        "binomial": lambda: (rng.logistic(size=n) < eta + np.sin(5 * a * b)).astype(int),
        "poisson": lambda: rng.poisson(np.exp(eta)),
    }[family]()
    return data.assign(a=a, b=b, c=c, d=d, g=_labels(g), y=y), None


def _statsmodels(data: pd.DataFrame) -> float:
    import statsmodels.api as sm

    fit = sm.MNLogit(data.y.cat.codes.to_numpy(), sm.add_constant(data.drop(columns="y"))).fit(disp=False)
    assert fit.bse is not None
    return fit.params.iloc[1, 0]


def _gpboost(data: pd.DataFrame) -> float:
    import gpboost

    model = gpboost.GPModel(gp_coords=data[["east", "north"]], cov_function="exponential", likelihood="poisson")
    model.fit(data.y, np.column_stack([np.ones(len(data)), data.x0, data.x1]))
    return np.asarray(model.get_coef(std_err=True))[0, 1]


def _gamrs(data: pd.DataFrame, family: str, grouped: bool) -> float:
    import gamrs

    terms = [gamrs.ParametricTerm("x0"), *(gamrs.CrTerm(name, k=10) for name in "abcd"), *[gamrs.ReTerm("g")] * grouped]
    table = data[["x0", *"abcd"]].assign(**{"g": data.g.cat.codes.astype(float)} if grouped else {})
    model = gamrs.Gam(terms=terms, family=family, method="fREML").fit(table, data.y.to_numpy(float))
    return float(np.diff(model.predict(table.iloc[[0, 0]].assign(x0=[0.0, 1.0]), scale="link"))[0])


def _fitted_by(name: str, formula: str, ddf: Any = None, related: bool = False, **options: Any) -> Callable[..., Any]:
    def table(jg: Any, data: pd.DataFrame, matrix: pd.DataFrame | None) -> pd.DataFrame:
        fit = getattr(jg, name)(formula, data, **options, **({"relmat": {"g": matrix}} if related else {}))
        assert fit.converged
        return fit.coef_table(ddf=ddf) if name == "mmrm" else pd.DataFrame({"estimate": fit.coef, "se": fit.se})

    return table


def _additive(formula: str, family: str, n: int, n_groups: int = 1, **options: Any) -> Job:
    in_mgcv = formula.replace("(1 | g)", "s(g, bs='re')")
    bam = f"mgcv::bam({in_mgcv}, {family}, d, discrete=TRUE, nthreads=2)$coefficients[['x0']]"
    peers = {"bam": bam} | ({} if "te(" in formula else {"gamrs": lambda data: _gamrs(data, family, n_groups > 1)})
    ours = _fitted_by("gam", formula, family=family, **options)
    return Job(lambda rng: _curves(rng, n, family, n_groups), ours, peers)


_THREE, _FIVE = "y ~ x0 + x1 + x2", "x0 + x1 + x2 + x3 + x4"
_MMRM = "y ~ x0 + arm * visit + us(visit | g)"
_KENWARD_ROGER = "method='Kenward-Roger', vcov='Kenward-Roger-Linear'"
_SMOOTHS = "s(c, bs='cr') + s(d, bs='cr')"
_FOUR_SMOOTHS = f"y ~ x0 + s(a, bs='cr') + s(b, bs='cr') + {_SMOOTHS}"

PREDICTORS = {
    "location_scale": Job(
        _location_scale,
        _fitted_by("glmer", f"{_THREE} + (1 | g)", family="gaussian", submodels={"sigma": "~ x0 + (1 | g)"}, nagq=1),
        {"glmmTMB": f"glmmTMB::fixef(glmmTMB::glmmTMB({_THREE} + (1 | g), d, dispformula=~x0 + (1 | g)))$cond[['x0']]"},
    ),
    "weibull": Job(
        _weibull,
        _fitted_by("glm", f"Surv(time, status) ~ {_FIVE}", family="weibull"),
        {"survival": f"coef(survival::survreg(survival::Surv(time, status) ~ {_FIVE}, d))[['x0']]"},
    ),
    "multinomial": Job(
        _multinomial, _fitted_by("glm", f"y ~ {_FIVE}", family="multinomial"), {"statsmodels": _statsmodels}, "b:x0"
    ),
    "nonlinear": Job(
        _nonlinear,
        _fitted_by(
            "nlmer",
            "y ~ SSlogis(age, Asym, xmid, scal)",
            submodels=dict.fromkeys(["Asym", "xmid"], "~ 1 + (1 | p | g)"),
            nagq=1,
        ),
        {
            "nlme": "nlme::fixef(nlme::nlme(y ~ SSlogis(age, Asym, xmid, scal), d, Asym + xmid + scal ~ 1, "
            "Asym + xmid ~ 1 | g, start=coef(nls(y ~ SSlogis(age, Asym, xmid, scal), d))))[['Asym']]"
        },
        "Asym",
    ),
}
COVARIANCE = {
    "mmrm": Job(_trial, _fitted_by("mmrm", _MMRM), {"mmrm": f"coef(summary(mmrm::mmrm({_MMRM}, d)))['x0', 1]"}),
    "mmrm_kr": Job(
        _trial,
        _fitted_by("mmrm", _MMRM, "kenward-roger"),
        {"mmrm": f"coef(summary(mmrm::mmrm({_MMRM}, d, {_KENWARD_ROGER})))['x0', 1]"},
    ),
    "lme_ar1": Job(
        lambda rng: _series(rng, 5000, 20, 0.8),
        _fitted_by("lmer", f"{_THREE} + (1 | g)", correlation="ar1(time | g)"),
        {"nlme": f"nlme::fixef(nlme::lme({_THREE}, d, ~1 | g, nlme::corAR1(form=~time | g)))[['x0']]"},
    ),
    "long_ar1": Job(
        lambda rng: _series(rng, 1, 1_000_000, 0),
        _fitted_by("gls", _THREE, correlation="ar1(time)", reml=False),
        {"stats": "coef(arima(d$y, c(1, 0, 0), xreg=d[c('x0', 'x1', 'x2')]))[['x0']]"},
    ),
    "kinship_lmm": Job(
        lambda rng: _kin(rng, 2500, 1),
        _fitted_by("lmer", f"{_THREE} + (1 | g)", related=True),
        {"rrBLUP": "rrBLUP::mixed.solve(d$y, K=K, X=model.matrix(~x0 + x1 + x2, d))$beta[[2]]"},
    ),
    "kinship_glmm": Job(
        lambda rng: _kin(rng, 800, 4),
        _fitted_by("glmer", f"{_THREE} + (1 | g)", related=True, family="binomial", nagq=1),
        {
            "glmmTMB": "{d$all <- factor(1); dimnames(K) <- rep(list(paste0('g', levels(d$g))), 2); "
            f"glmmTMB::fixef(glmmTMB::glmmTMB({_THREE} + propto(0 + g | all, K), d, binomial))$cond[['x0']]}}"
        },
    ),
    "matern": Job(
        _field,
        _fitted_by("glmer", "y ~ x0 + x1 + matern(1 | east + north, nu=0.5)", family="poisson", nagq=1),
        {"gpboost": _gpboost},
    ),
}
SMOOTHS = {
    "gam": _additive(_FOUR_SMOOTHS, "gaussian", 500_000),
    "gam_surface": _additive(f"y ~ x0 + te(a, b, k=7) + {_SMOOTHS}", "binomial", 500_000),
    "gamm": _additive(f"{_FOUR_SMOOTHS} + (1 | g)", "poisson", 30_000, 1500),
}
SCALE = {
    "scale_gamm": _additive(f"{_FOUR_SMOOTHS} + (1 | g)", "gaussian", 1_000_000, 50_000)._replace(peers={}),
    "scale_kinship": COVARIANCE["kinship_lmm"]._replace(data=lambda rng: _kin(rng, 10_000, 1), peers={}),
}
GROUPS = {"predictors": PREDICTORS, "covariance": COVARIANCE, "smooths": SMOOTHS}
# The default corrects this job by quadrature, which its peers do not.
AS_THE_PEERS = {"gamm_laplace": _additive(f"{_FOUR_SMOOTHS} + (1 | g)", "poisson", 30_000, 1500, nagq=1)}
JOBS = PREDICTORS | COVARIANCE | SMOOTHS | AS_THE_PEERS | SCALE
