"""A `Model` on other rows, from arrays with random slopes, and with smooths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from simulated import table

import jaxglm as jg

DATA = table(90, 9)
X = np.column_stack([np.ones(90), DATA.x])
SLOPES = jg.Params(np.array([0.4, 0.7]), {"sigma": np.log([1.3])}, np.array([0.8, 0.3, 0.5]))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def normal_loglik(rows, covariance):
    """Of `gaussian ~ x + (x | g)` at `SLOPES`, with the covariance of the rows written out."""
    x, g = np.column_stack([np.ones(len(rows)), rows.x]), rows.g.to_numpy()
    whole = x @ covariance @ x.T * (g[:, None] == g) + 1.3**2 * np.eye(len(rows))
    return stats.multivariate_normal(x @ SLOPES.beta, whole).logpdf(rows.gaussian)


def test_held_out_rows_have_the_plain_likelihood():
    train, test = DATA[DATA.g < 6], DATA[DATA.g > 3]
    model = jg.Model.from_formula("gaussian ~ x + (x | g)", train, reml=True)
    covariance = np.asarray(model.covariances(SLOPES)[0])
    assert model.on(test).loglik(SLOPES) == pytest.approx(normal_loglik(test, covariance))
    batch_loglik = jax.jit(lambda rows: model.take(rows).loglik(SLOPES))
    assert batch_loglik(np.array([5])) == pytest.approx(normal_loglik(train.iloc[[5]], covariance))


def test_predictions_use_the_given_effects_and_none_for_a_new_group():
    model = jg.Model.from_formula("gaussian ~ x + (x | g)", DATA)
    new, effects = model.on({"x": [2.0, 2.0], "g": [-1, 3]}), [np.arange(18.0).reshape(9, 2)]
    np.testing.assert_allclose(new.predict(SLOPES, effects), [1.8, 1.8 + 6 + 2 * 7])
    with pytest.raises(jg.InputError, match="can only predict"):
        new.loglik(SLOPES)


def test_other_rows_are_coded_as_the_first_were():
    data = DATA.assign(level=DATA.poisson.clip(upper=3), share=DATA.poisson.clip(upper=3) / 3, n=3.0)
    rows = np.flatnonzero(data.level.isin([0, 3]) & (data.f != "a"))
    for formula, family, options in [
        ("level ~ scale(x) + f", "ordinal", {}),
        ("share ~ ns(x, 3) + I(2 * z) + z", "binomial", {"weights": "n"}),
    ]:
        model = jg.Model.from_formula(formula, data, family, **options)
        moved = model.on(data.iloc[rows])
        np.testing.assert_allclose(moved.X, model.X[rows])
        np.testing.assert_array_equal(moved.y, model.y[rows])
        assert moved.family == model.family and (moved.trials is None) == (model.trials is None)


def test_a_range_means_the_same_in_held_out_series():
    data = DATA.assign(time=DATA.z * (1 + DATA.g))
    model = jg.Model.from_formula("gaussian ~ x", data[data.g < 3], correlation="exp(time | g)")
    params, test = SLOPES._replace(theta=np.array([0.2])), data[data.g > 6]
    lags, g = np.abs(np.subtract.outer(*[test.time.to_numpy()] * 2)), test.g.to_numpy()
    whole = 1.3**2 * np.exp(-lags / np.exp(0.2)) * (g[:, None] == g)
    expected = stats.multivariate_normal(0.4 + 0.7 * test.x, whole).logpdf(test.gaussian)
    assert model.on(test).loglik(params) == pytest.approx(expected)
    assert model.correlation_params(params)["range"] == pytest.approx(np.exp(0.2))
    with pytest.raises(jg.InputError, match="correlated"):
        model.take([0, 1])


def test_a_correlation_for_one_long_step_does_not_serve_another():
    data = DATA.assign(time=3600 * DATA.groupby("g").cumcount())
    model = jg.Model.from_formula("gaussian ~ x", data, correlation="ar1(time | g)")
    assert len(model.on(data[data.g > 3]).y) == (data.g > 3).sum()
    with pytest.raises(jg.InputError, match=r"rho\(7200\) in place of rho\(3600\)"):
        model.on(data[data.time % 7200 == 0])


def test_the_columns_of_random_slopes_may_be_traced():
    def loglik(x):
        columns = jnp.stack([jnp.ones(90), x], axis=1)
        return jg.Model.from_arrays(columns, DATA.gaussian, groups=[(DATA.g, columns)]).loglik(SLOPES)

    covariance = np.asarray(jg.Model.from_arrays(X, DATA.gaussian, groups=[(DATA.g, X)]).covariances(SLOPES)[0])
    value, gradient = jax.jit(jax.value_and_grad(loglik))(DATA.x.to_numpy())
    above, below = (normal_loglik(DATA.assign(x=DATA.x + step * DATA.z), covariance) for step in (1e-5, -1e-5))
    assert value == pytest.approx(normal_loglik(DATA, covariance))
    assert gradient @ DATA.z.to_numpy() == pytest.approx((above - below) / 2e-5, rel=1e-6)


def test_a_gam_is_penalised_least_squares_and_its_derivative_moves_the_smoothness():
    y = (np.sin(2 * DATA.x) + DATA.gaussian / 4).to_numpy()
    model = jg.Model.from_formula("y ~ s(x, k=6)", DATA.assign(y=y), reml=True)

    @jax.jit
    def along_z(step):
        def params(step):
            return jg.estimate(model.replace(y=y + step * DATA.z.to_numpy())).params

        return jax.jvp(params, (step,), (1.0,))

    (params, slopes), above, below = along_z(0.0), along_z(1e-4)[0], along_z(-1e-4)[0]
    penalty = np.diag(model.penalties[0][0] / params.theta[0] ** 2)
    np.testing.assert_allclose(params.beta, np.linalg.solve(model.X.T @ model.X + penalty, model.X.T @ y), atol=1e-8)
    np.testing.assert_allclose(slopes.beta, (above.beta - below.beta) / 2e-4, rtol=1e-4, atol=1e-7)
    assert abs(slopes.theta[0]) > 1e-3


GUESSING = jg.Family(logpdf=lambda y, mu, chance: -((y - mu - chance) ** 2), columns=["chance"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda build: build(X, DATA.x, GUESSING), "reads 'chance'"),
        (lambda build: build(X, DATA.x).replace(columns={"chance": DATA.z}), "has none"),
        (lambda build: build(X, DATA.x, groups=[(DATA.g, DATA.z)]), "a matrix with a row"),
        (lambda build: build(X, DATA.x, groups=[(DATA.g, {"sigma": X})]), "submodels="),
        (lambda build: build(X, DATA.x, groups=[(DATA.g, X, "free")]), "not 'free'"),
        (lambda build: build(X, DATA.gamma, "weibull", censored=True), "needs 3 columns"),
        (lambda build: build(X, DATA.x).on(DATA), "from arrays"),
        (lambda build: build(X, DATA.x).take([90]), "among 90 rows"),
        (lambda build: build(X, DATA.x).take([]), "take needs"),
        (lambda _: jg.Model.from_formula("x ~ z", DATA, weights=DATA.gamma).on(DATA), "has weights"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(jg.InputError, match=message):
        call(jg.Model.from_arrays)


def test_held_out_rows_may_all_be_censored():
    data = DATA.assign(seen=DATA.x > 0)
    model = jg.Model.from_formula("Surv(gaussian, seen) ~ x", data)
    rows, params = data[~data.seen], jg.Params(SLOPES.beta, SLOPES.extra, np.zeros(0))
    expected = stats.norm.logsf(rows.gaussian, 0.4 + 0.7 * rows.x, 1.3).sum()
    assert model.on(rows).loglik(params) == pytest.approx(expected)
