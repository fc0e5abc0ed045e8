"""A small neural network learns a GLMM's features, by Optax through the marginal likelihood.

The counts depend on two covariates in a way that no linear term can follow, and on their site.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxglm as jg

jax.config.update("jax_enable_x64", True)

rng = np.random.default_rng(0)
inputs, site = rng.uniform(-2, 2, (1600, 2)), np.arange(1600) % 40
signal = np.sin(2 * inputs[:, 0]) + 0.4 * inputs[:, 0] * inputs[:, 1]
counts = rng.poisson(np.exp(0.5 + signal + rng.normal(0, 0.5, 40)[site]))
train, test = slice(None, 1200), slice(1200, None)


def with_intercept(columns):
    return jnp.column_stack([jnp.ones(len(columns)), columns])


def features(network, inputs):
    return with_intercept(jnp.tanh(with_intercept(inputs) @ network["hidden"]) @ network["output"])


def model(X):
    return jg.Model.from_arrays(X, counts[train], "poisson", groups=[site[train]])


def held_out_loglik(X):
    """The mean log-probability of the held-out counts, given each site's conditional mode."""
    fitted = model(X[train])
    estimate = jg.estimate(fitted)
    (effects,) = fitted.effects(estimate.params)
    rate = jnp.exp(X[test] @ estimate.beta + effects[site[test], 0])
    return float(jax.scipy.stats.poisson.logpmf(counts[test], rate).mean())


def loss(state):
    network, params = state
    return -model(features(network, inputs[train])).loglik(params) / 1200


optimizer = optax.adam(0.02)


@jax.jit
def step(state, moments):
    updates, moments = optimizer.update(jax.grad(loss)(state), moments)
    return optax.apply_updates(state, updates), moments


network = {"hidden": rng.normal(size=(3, 16)), "output": rng.normal(0, 0.3, (16, 2))}
state = (network, jg.estimate(model(features(network, inputs[train]))).params)
moments = optimizer.init(state)
for _ in range(800):
    state, moments = step(state, moments)

linear, neural = held_out_loglik(with_intercept(inputs)), held_out_loglik(features(state[0], inputs))
print(f"Held-out log-likelihood a row: linear {linear:.3f}, neural {neural:.3f}")
assert neural > linear
