"""Related factors against the likelihood with K (x) Sigma written out, and their predictions against Henderson's."""

from functools import cache

import jax
import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import linalg, spatial, special, stats

import jaxglm as jg
from jaxglm.model.covariances.relation import Kronecker
from jaxglm.model.related_step import RelatedStep
from jaxglm.runtime.programs import program

N_LEVELS, N_FITTED = 40, 30


def matern(first, second, reach, nu):
    """By its definition with a Bessel function, which the package does not use."""
    u = np.sqrt(2 * nu) * spatial.distance.cdist(first, second) / reach + 1e-30
    return 2 ** (1 - nu) / special.gamma(nu) * u**nu * special.kv(nu, u)


@cache
def study():
    """Lines with 12 markers, so that K is singular; the last ten have no rows. Each line grows at one place."""
    random = np.random.default_rng(3)
    markers, places = random.normal(size=(N_LEVELS, 12)), random.uniform(0, 500, (N_LEVELS, 2))
    line, block = np.arange(N_FITTED).repeat(5), random.integers(5, size=5 * N_FITTED)
    x, slopes = random.normal(size=len(line)), markers @ random.normal(0, [0.2, 0.1], (12, 2))
    field = linalg.cholesky(matern(places, places, 150, 1.5), lower=True) @ random.normal(0, 0.7, N_LEVELS)
    eta = 1 + 0.4 * x + slopes[line, 0] + x * slopes[line, 1] + random.normal(0, 0.5, 5)[block]
    data = pd.DataFrame({"line": line, "own": line, "block": block, "x": x, "w": random.uniform(0.5, 2, len(x))})
    data["y"] = eta + random.normal(0, 0.6, N_FITTED)[line] + random.normal(0, 0.5, len(x))
    data["count"] = random.poisson(np.exp(eta + field[line]))
    data["height"] = eta + field[line] + random.normal(0, 0.5, len(x))
    data[["east", "north"]] = places[line]
    return data, pd.DataFrame(markers @ markers.T / 3), places


class Written:
    """The joint covariance of all effects, and Z on any rows. A term is its codes' column, its columns and its K."""

    def __init__(self, fit, values, terms):
        self.terms, blocks = terms, []
        for group, (_, columns, between) in terms.items():
            own = values[[name for name in values.index if name.endswith(f"|{group})")]].to_numpy()
            between = between(values["range"]) if callable(between) else between
            blocks.append(np.kron(between, oracle.covariance("us", own, len(columns))))
        self.S, self.sizes = linalg.block_diag(*blocks), [len(block) for block in blocks]
        self.beta = values[fit.names].to_numpy()

    def matrices(self, data):
        data, parts = data.assign(one=1.0), []
        for (codes, columns, _), size in zip(self.terms.values(), self.sizes):
            marks = np.eye(size // len(columns))[data[codes]]
            parts.append((marks[:, :, None] * data[columns].to_numpy()[:, None]).reshape(len(data), -1))
        return data[["one", "x"]].to_numpy(), np.hstack(parts)


def likelihood(fit, values, terms, data):
    written, y = Written(fit, values, terms), data[str(fit.formula.response)].to_numpy()
    X, Z = written.matrices(data)
    model = oracle.Dense(y, X, [(np.zeros(len(y), int), Z)], fit.family.name, fit.family.link.name)
    if fit.is_linear:
        model.weights = data.w.to_numpy()
        return model.gaussian(written.beta, values["sigma"], [written.S], fit.reml)
    return model.laplace(written.beta, {}, [written.S])


@cache
def case(name):
    data, K, places = study()
    lines, slopes = ("line", ["one"], K.to_numpy()), ("line", ["one", "x"], K.to_numpy())
    blocks, own = ("block", ["one"], np.eye(5)), ("own", ["one"], np.eye(N_LEVELS))

    def field(nu):
        return "line", ["one"], lambda reach: matern(places, places, reach, nu)

    formula, terms = {
        "rotated": ("y ~ x + (1 | line) + (1 | block)", {"line": lines, "block": blocks}),
        "chained": ("y ~ x + (x | line) + (1 | own) + (1 | block)", {"line": slopes, "own": own, "block": blocks}),
        "field": ("height ~ x + matern(1 | east + north, nu=2.5)", {"east + north": field(2.5)}),
        "both": ("count ~ x + (x | line) + matern(1 | east + north)", {"line": slopes, "east + north": field(0.5)}),
    }[name]
    relmat = {"line": K} if "line" in terms else None
    if name == "both":
        return jg.glmer(formula, data, "poisson", relmat=relmat), terms
    return jg.lmer(formula, data, weights="w", relmat=relmat, reml=name != "field"), terms


def parameters(fit):
    values = {**fit.coef, **fit.family_params, **fit.correlation_params}
    for group, table in fit.varcorr.items():
        sds = np.sqrt(np.diagonal(table))
        values |= {f"sd({name}|{group})": sd for name, sd in zip(table, sds)}
        if len(table) == 2:
            values[f"cor({','.join(table)}|{group})"] = table.iloc[0, 1] / sds.prod()
    return pd.Series(values)


@pytest.mark.parametrize("name", ["rotated", "chained", "field", "both"])
def test_a_fit_is_the_maximum_of_the_written_likelihood(name):
    (fit, terms), data = case(name), study()[0]
    values = parameters(fit)

    def at(moved):
        return likelihood(fit, pd.Series(moved, values.index), terms, data)

    assert fit.converged
    assert fit.loglik == pytest.approx(at(values), abs=1e-6)
    sizes = values.abs().to_numpy()
    assert np.abs(oracle.gradient(at, values.to_numpy(), 1e-3 * sizes) * sizes).max() < 1e-3
    if not fit.is_linear:
        errors = np.sqrt(np.diagonal(np.linalg.inv(-oracle.hessian(at, values.to_numpy(), 1e-2 * sizes))))
        np.testing.assert_allclose(fit.se, errors[:2], rtol=2e-3)


@pytest.mark.parametrize("name", ["chained", "field"])
def test_levels_without_rows_get_the_best_linear_predictions_and_their_errors(name):
    (fit, terms), (data, _, places) = case(name), study()
    written, line = Written(fit, parameters(fit), terms), np.array([3, 31, 39, 3])
    new = pd.DataFrame({"line": line, "own": [3, 0, 5, 3], "block": [0, 1, 4, 2], "x": [0.5, -1, 2, 0]})
    new[["east", "north"]] = places[line]
    (X, Z), (new_X, new_Z), y = written.matrices(data), written.matrices(new), data[str(fit.formula.response)]
    inverse = np.linalg.inv(Z @ written.S @ Z.T + np.diag(fit.sigma**2 / data.w))
    gain = written.S @ Z.T @ inverse
    modes, given = gain @ (y - X @ written.beta), written.S - gain @ Z @ written.S
    left = new_X - new_Z @ gain @ X
    variances = np.diagonal(new_Z @ given @ new_Z.T + left @ np.linalg.inv(X.T @ inverse @ X) @ left.T)

    np.testing.assert_allclose(fit.predict(new), new_X @ written.beta + new_Z @ modes, atol=1e-6)
    np.testing.assert_allclose(fit.predict(new, interval="confidence").se, variances**0.5, rtol=1e-5)
    if name == "chained":
        many = fit.predict(pd.concat([new] * 30, ignore_index=True), interval="confidence")  # by another route
        np.testing.assert_allclose(many.se, np.tile(variances**0.5, 30), rtol=1e-5)
        np.testing.assert_allclose(fit.ranef()["line"], modes[: 2 * N_LEVELS].reshape(-1, 2), atol=1e-6)
        sds = np.sqrt(np.diagonal(given))[: 2 * N_LEVELS].reshape(-1, 2)
        np.testing.assert_allclose(fit.ranef_sd()["line"], sds, rtol=1e-5)


def test_the_units_of_the_matrix_and_of_the_places_change_only_what_they_must():
    data, K, _ = study()
    (lines, _), (field, _) = case("rotated"), case("field")
    scaled = lines.update(relmat={"line": 1e8 * K})
    assert scaled.loglik == pytest.approx(lines.loglik, abs=1e-8)
    np.testing.assert_allclose(1e8 * scaled.varcorr["line"], lines.varcorr["line"], rtol=1e-5)
    np.testing.assert_allclose(scaled.ranef()["line"], lines.ranef()["line"], atol=1e-6)
    moved = field.update(data=data.assign(east=data.east / 1e6 + 8, north=data.north / 1e6 - 47))
    assert moved.loglik == pytest.approx(field.loglik, abs=1e-6)
    assert 1e6 * moved.correlation_params["range"] == pytest.approx(field.correlation_params["range"], rel=1e-5)


def test_simulated_responses_have_the_written_covariance():
    (fit, terms), data = case("field"), study()[0]
    written = Written(fit, parameters(fit), terms)
    X, Z = written.matrices(data)
    root = linalg.cholesky(Z @ written.S @ Z.T + np.diag(fit.sigma**2 / data.w), lower=True)
    draws = fit.simulate(2000, seed=1).to_numpy() - (X @ written.beta)[:, None]
    squares = (linalg.solve_triangular(root, draws, lower=True) ** 2).sum(0)
    assert stats.kstest(squares, stats.chi2(len(data)).cdf).pvalue > 1e-4


def test_a_trend_sends_the_range_to_infinity_without_disturbing_the_rest():
    data = study()[0]
    trend = data.assign(height=data.east / 100 + data.x + np.random.default_rng(0).normal(0, 0.3 / data.w**0.5))
    with pytest.warns(jg.SingularFitWarning, match="runs to infinity"):
        fit = case("field")[0].update(data=trend, reml=True)
    assert fit.converged
    assert fit.correlation_params["range"] == np.inf
    assert fit.varcorr["east + north"].isna().all(axis=None)
    assert fit.sigma == pytest.approx(0.3, rel=0.15)
    assert fit.predict({"east": [250], "north": [250], "x": [0]}).item() == pytest.approx(2.5, abs=0.1)


def test_a_large_step_is_right_for_weights_of_any_sign():
    """From 500 levels, positive weights take a symmetric route."""
    random = np.random.default_rng(0)
    places = random.uniform(size=(512, 2))
    between, weights = matern(places, places, 0.05, 0.5), random.exponential(size=512) * (np.arange(512) > 4)

    @program
    def step(weights, between):
        def logdet(weights, between):
            found, value = RelatedStep.of(weights[:, None, None], Kronecker(between, np.eye(1)), None)
            return value, found.inverse

        return jax.value_and_grad(logdet, (0, 1), has_aux=True)(weights, between)

    for own in (weights, weights - 0.01):
        matrix = np.eye(512) + own[:, None] * between
        ((logdet, inverse), (d_weights, d_between)), expected = step(own, between), np.linalg.inv(matrix)
        assert logdet == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-12)
        np.testing.assert_allclose(inverse, expected, atol=1e-12)
        np.testing.assert_allclose(d_weights, np.diagonal(between @ expected), atol=1e-12)
        np.testing.assert_allclose(d_between, expected * own, atol=1e-12)
