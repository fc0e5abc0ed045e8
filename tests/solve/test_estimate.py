"""`estimate` under JAX's transformations, against refits."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from simulated import table

import jaxglm as jg

DATA = table(90, 9)
MODELS = {
    "glm": ("gamma ~ x", "gamma", "log"),
    "lmm": ("gaussian ~ x + (1 | g) + (1 | f)", "gaussian", None),
    "glmm": ("gamma ~ x + (1 | g)", "gamma", "log"),
}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def disturbed(kind):
    """A coefficient, its SE and the log-likelihood, as y, X, the weights and the offset each move by one of `by`."""
    formula, family, link = MODELS[kind]
    model = jg.Model.from_formula(formula, DATA.assign(gaussian=DATA.gaussian + (DATA.f == "a")), family, link)
    noise = np.random.default_rng(0).uniform(size=(4, len(DATA)))

    def results(by):
        y, column, weights, offset = by[:, None] * noise
        moved = model.replace(
            y=model.y + y, X=jnp.asarray(model.X).at[:, 1].add(column), weights=1 + weights, offset=offset
        )
        found = jg.estimate(moved)
        return jnp.array([found.beta[1], found.se[1], found.loglik])

    return results


def differences(function, step):
    steps = step * jnp.eye(4)
    values = jax.jit(jax.vmap(function))(jnp.concatenate([steps, -steps]))
    return ((values[:4] - values[4:]) / (2 * step)).T


@pytest.mark.parametrize("kind", MODELS)
def test_derivatives_in_every_array(kind):
    results = disturbed(kind)
    reverse = jax.jit(jax.jacrev(results))(jnp.zeros(4))
    np.testing.assert_allclose(reverse, differences(results, 1e-4), rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("kind", MODELS)
def test_second_derivatives(kind):
    results = disturbed(kind)
    hessian = jax.jit(jax.hessian(lambda by: results(by)[0]))(jnp.zeros(4))
    np.testing.assert_allclose(hessian, differences(jax.jacfwd(lambda by: results(by)[0]), 1e-4), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("optimizer", [optax.lbfgs(), optax.adam(optax.cosine_decay_schedule(0.1, 2000))])
def test_optax_reaches_the_same_maximum(optimizer):
    fit = jg.glmer("poisson ~ x + (1 | g)", DATA, "poisson")
    found = jg.estimate(fit.model, optimizer)
    assert found.converged
    np.testing.assert_allclose(found.beta, fit.coef, atol=1e-5)
    np.testing.assert_allclose(found.se, fit.se, rtol=1e-4)
    assert fit.model.loglik(found.params) == pytest.approx(fit.loglik)


def test_separation_is_not_convergence():
    assert not jg.estimate(jg.Model.from_formula("I(x > 0) ~ x", DATA, "binomial")).converged


def test_32_bits_are_refused():
    model = jg.lm("gaussian ~ x", DATA).model
    with jax.enable_x64(False), pytest.raises(jg.InputError, match="jax_enable_x64"):
        jg.estimate(model)


@pytest.mark.parametrize("terms", ["(x + z | g) + (x | h)", "(x + z | g)"])
def test_lapack_never_gets_a_batch(terms):
    """Two batched calls at once can deadlock XLA's threads."""
    data = DATA.assign(h=np.arange(90) % 6)
    model = jg.Model.from_formula(f"poisson ~ x + {terms}", data, "poisson", nagq=1 if "h" in terms else 3)
    batch = jax.vmap(lambda X: jg.estimate(model.replace(X=X)))
    text = jax.jit(batch).lower(jnp.broadcast_to(model.X, (3, *model.X.shape))).as_text()
    operands = re.findall(r"custom_call @lapack.* : \(tensor<([\dx]+)xf64>", text)
    assert operands
    assert jax.default_backend() != "cpu" or all(shape.count("x") == 1 for shape in operands)


X, Y = np.column_stack([np.ones(90), DATA.x]), DATA.poisson.to_numpy()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda build: build(X, Y, weights=-np.ones(90)), "weights holds -1"),
        (lambda build: build(X, ["low", "high"] * 45, "binomial"), "y must hold only numbers"),
        (lambda build: build(X, ["low", "high"] * 45, "ordinal"), "y must hold only numbers"),
        (lambda build: build(X, [0, 1, np.nan] * 30, "ordinal"), "y holds nan"),
        (lambda build: build(X, Y, "poisson", trials=Y), "no trials"),
        (lambda build: build(X, Y, groups=[np.where(Y > 0, DATA.g, np.nan)]), "no label"),
        (lambda build: build(X, Y, groups=[np.arange(90)]), "as many levels"),
        (lambda build: build(X, Y, submodels={"sigma": X[:5]}), r"shape \(5, 2\)"),
        (lambda build: build(X, Y).replace(y=None), "y has shape"),
        (lambda build: build(X, Y).loglik(np.zeros(2)), "jg.Params"),
        (lambda build: jax.jit(lambda y: build(X, y, "ordinal"))(Y), "with_levels"),
        (lambda build: jg.estimate(build(X, Y), "adam"), "Optax"),
    ],
)
def test_arrays_that_define_no_model(call, message):
    with pytest.raises(jg.InputError, match=message):
        call(jg.Model.from_arrays)
