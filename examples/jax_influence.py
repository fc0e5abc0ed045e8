"""The influence of every row on a GLMM's coefficient from one gradient, checked against refits without each row."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxglm as jg

jax.config.update("jax_enable_x64", True)

data = pd.read_csv(Path(__file__).parent / "data" / "cbpp.csv")
model = jg.Model.from_formula("cbind(incidence, size - incidence) ~ period + (1 | herd)", data, "binomial")


def trend(weights):
    return jg.estimate(model.replace(weights=weights)).beta[1]


# Removing a row takes its weight from 1 to 0, so to first order the change is minus the gradient.
ones = jnp.ones(len(data))
whole, gradient = jax.jit(jax.value_and_grad(trend))(ones)
refits = jax.jit(jax.vmap(trend))(ones - jnp.eye(len(data)))

changes = data.assign(from_gradient=-np.asarray(gradient), from_refit=np.asarray(refits - whole))
print(f"The trend over periods is {whole:.3f}. The rows that move it most:")
print(changes.loc[changes.from_refit.abs().nlargest(5).index].round(3))
agreement = changes.from_gradient.corr(changes.from_refit)
print(f"Correlation of the two over all {len(data)} rows: {agreement:.3f}")
assert agreement > 0.97
