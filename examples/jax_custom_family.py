"""A mixed model from your own log-density: Weibull lifetimes, with a random slope for each batch."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxglm as jg

weibull = jg.Family(
    logpdf=lambda y, mu, k: jnp.log(k / mu) + (k - 1) * jnp.log(y / mu) - (y / mu) ** k,
    link="log",
    params={"k": "log"},
    sample=lambda key, mu, k: mu * jax.random.exponential(key, mu.shape) ** (1 / k),
    mean=lambda mu, k: mu * jnp.exp(jax.scipy.special.gammaln(1 + 1 / k)),
    name="weibull",
)

rng = np.random.default_rng(1)
batch, stress = np.repeat(np.arange(30), 20), rng.normal(size=600)
intercepts, slopes = rng.normal(6, 0.5, 30), rng.normal(-0.8, 0.3, 30)
hours = np.exp(intercepts[batch] + slopes[batch] * stress) * rng.weibull(2.0, 600)
data = pd.DataFrame({"hours": hours, "stress": stress, "batch": batch})

fit = jg.glmer("hours ~ stress + (stress | batch)", data, weibull)
print(fit.summary())

print("\nDo the batches differ in their response to stress?")
print(jg.anova(fit.update(". ~ stress + (1 | batch)"), fit))

print("\nThe sampler gives a parametric bootstrap:")
print(fit.bootstrap(500, progress=False).confint())
