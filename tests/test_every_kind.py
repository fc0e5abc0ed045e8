"""Every public call on every kind of model beyond the four classical ones: it gives numbers, or is refused by name."""

import inspect
import pickle
import warnings
from functools import cache

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from jaxglm.habits import public_names


@cache
def table():
    rng = np.random.default_rng(1)
    (g, t), x = np.divmod(np.arange(120), 5), rng.uniform(0.2, 3, 120)
    data = pd.DataFrame({"g": g, "t": t, "visit": pd.Categorical(t), "x": x, "f": rng.choice(["a", "b"], 120)})
    data = data.assign(z=rng.normal(size=120), east=rng.random(24)[g], north=rng.random(24)[g])
    own = np.sin(5 * data.east) + rng.normal(0, 0.2, 24)[g]
    eta = 0.4 * x + 0.5 * (data.f == "b") + own
    time, noise = np.exp(eta) * rng.weibull(2, 120), rng.normal(size=120) * np.exp(rng.normal(0, 0.5, 24)[g])
    return data.assign(
        y=eta + 0.5 * noise,
        count=rng.poisson(np.exp(eta / 2 + np.sin(3 * x))),
        time=np.minimum(time, 6),
        status=time < 6,
        rate=(10 + own) * x / (0.7 + x) + 0.3 * noise,
        level=pd.Categorical(np.digitize(eta + rng.logistic(size=120), [0.5, 2])),
    )


def relatives():
    return pd.DataFrame(0.5 * np.eye(24) + 0.5 * np.kron(np.eye(6), np.ones((4, 4))))


def scaled_count():
    return jg.Family(lambda y, mu, x: y * jnp.log(mu * x) - mu * x, "log", mean=lambda mu, x: mu * x, columns=["x"])


SCALED_COUNT, CURVE = scaled_count(), "rate ~ SSmicmen(x, Vm, K)"
KINDS = {
    "effects in sigma": lambda d: jg.glmer(
        "y ~ x + f + (1 | g)", d, "gaussian", submodels={"sigma": "~ (1 | g)"}, nagq=1
    ),
    "columns": lambda d: jg.glm("count ~ x + f", d, SCALED_COUNT),
    "multinomial": lambda d: jg.glm("level ~ x + f", d, "multinomial"),
    "nominal": lambda d: jg.glm("level ~ x + f", d, "ordinal", submodels={"thresholds": "~ z"}),
    "censored": lambda d: jg.glm("Surv(time, status) ~ x + f", d, "weibull"),
    "nls": lambda d: jg.nls(CURVE, d, submodels={"Vm": "~ f"}),
    "nlmer": lambda d: jg.nlmer(CURVE, d, submodels={"Vm": "~ f + (1 | g)"}, nagq=1),
    "ar1": lambda d: jg.lmer("y ~ x + f + (1 | g)", d, correlation="ar1(t | g)"),
    "mmrm": lambda d: jg.mmrm("y ~ x + f + csh(visit | g)", d),
    "relmat": lambda d: jg.lmer("y ~ x + f + (1 | g)", d, relmat={"g": relatives()}),
    "matern": lambda d: jg.lmer("y ~ x + f + matern(1 | east + north, nu=1.5)", d),
    "meta-analysis": lambda d: jg.lmer("y ~ x + f + (1 | g)", d, weights="x", fixed={"sigma": 1}),
    "gam": lambda d: jg.gam("count ~ s(x) + f + (1 | g)", d, "poisson"),
    "gam with nodes": lambda d: jg.gam("count ~ s(x, k=6) + f + (1 | g)", d, "poisson", nagq=3),
    "reml": lambda d: jg.glmer("count ~ x + f + (1 | g)", d, "poisson", reml=True),
    "prior": lambda d: jg.glm("count ~ x + f", d, "poisson", log_prior=slope_prior),
}


def slope_prior(p):
    return -(p["x"] ** 2)


def smaller(fit):
    return (
        fit.update(submodels={"Vm": "~ 1" + " + (1 | g)" * fit.is_mixed})
        if "nl" in fit.kind
        else fit.update(". ~ . - f")
    )


def reloaded(fit, path):
    fit.save(path)
    own = {"family": SCALED_COUNT} if fit.family.is_own else {}
    loaded = jg.load(path, **own, **({"log_prior": slope_prior} if fit.specification.log_prior else {}))
    np.testing.assert_allclose(loaded.predict(table()), fit.predict(table()), rtol=1e-8)
    return loaded.coef_table()


QUIET = {"progress": False}
CALLS = {
    "predict": lambda fit: fit.predict(table().head(), interval="confidence"),
    "predict, prediction": lambda fit: fit.predict(table().head(), interval="prediction"),
    "predict, terms": lambda fit: fit.predict(type="terms"),
    "confint": lambda fit: fit.confint(parm=list(fit.coef.index[-1:])),
    "profile": lambda fit: fit.profile(list(fit.coef.index[-1:])),
    "delta": lambda fit: fit.delta(lambda p: p[fit.coef.index[-1]] ** 2),
    "robust": lambda fit: fit.robust(cluster="g").coef_table(),
    "update": lambda fit: fit.update(data=table()[::-1]).coef,
    "simulate": lambda fit: fit.simulate(2),
    "bootstrap": lambda fit: fit.bootstrap(8, **QUIET),
    "refit_many": lambda fit: fit.refit_many(fit.simulate(8), **QUIET),
    "sample_posterior": lambda fit: fit.sample_posterior(draws=10, warmup=50, chains=1, **QUIET),
    "plot_fitted": lambda fit: fit.plot_fitted("x"),
    "pickle": lambda fit: fit.family.is_own or pickle.loads(pickle.dumps(fit)).coef,
    "jg.anova": lambda fit: jg.anova(fit),
    "jg.anova, pair": lambda fit: jg.anova(smaller(fit), fit),
    "jg.drop1": jg.drop1,
    "jg.add1": lambda fit: jg.add1(fit, "~ . + east"),
    "jg.step": lambda fit: jg.step(fit).coef,
    "jg.ranova": jg.ranova,
    "jg.compare": lambda fit: jg.compare(smaller(fit), fit),
    "jg.average": lambda fit: jg.average(smaller(fit), fit),
    "jg.hypothesis": lambda fit: jg.hypothesis(fit, np.eye(len(fit.coef))[-1:]),
    "jg.emmeans": lambda fit: jg.emmeans(fit, "f").pairs(),
    "jg.emtrends": lambda fit: jg.emtrends(fit, "f", var="x").table,
    "jg.slopes": jg.slopes,
    "jg.regression_table": jg.regression_table,
    "jg.bootstrap_lrt": lambda fit: jg.bootstrap_lrt(smaller(fit), fit, 8, **QUIET),
    "jg.power": lambda fit: jg.power(fit, "f", n=8, **QUIET),
}
INTERNAL = {"of", "from_data", "with_uncertainty", "save"}


def calls(path):
    """Those above, and every other attribute and method of a fit, with no arguments."""

    def plain(name):
        return lambda fit: value() if inspect.ismethod(value := getattr(fit, name)) else value

    names = {name.removesuffix("()") for name in public_names(jg.Fit)} - INTERNAL
    return {name: plain(name) for name in sorted(names)} | CALLS | {"save": lambda fit: reloaded(fit, path)}


@pytest.mark.parametrize("kind", KINDS)
def test_every_call_works_or_is_refused(kind, tmp_path):
    fit, faults, refused = KINDS[kind](table()), {}, {}
    assert fit.converged and np.isfinite(fit.se).all()
    for name, call in calls(tmp_path / "fit.jaxglm").items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)
                warnings.simplefilter("error", RuntimeWarning)
                result = call(fit)
            str(result)
            if isinstance(result, pd.DataFrame | pd.Series) and result.size and result.isna().to_numpy().all():
                faults[name] = "every value is NaN"
        except jg.InputError as error:
            refused[name] = str(error)
        except Exception as error:  # all of a kind's faults are reported together
            faults[name] = repr(error)
        plt.close("all")
    assert not faults
    assert not refused.keys() & {"summary", "predict", "coef_table", "update", "save", "delta", "jg.emmeans"}, refused
