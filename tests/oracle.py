"""A mixed model's likelihood with every matrix written out, in NumPy and SciPy. It imports nothing from jaxglm.

Parameters are in the data's own units: the coefficients of each predictor, the extra parameters, and one covariance
matrix for each random term.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import linalg, special, stats

INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
LOG_DENSITIES = {
    "gaussian": lambda y, mu, sigma: stats.norm.logpdf(y, mu, sigma),
    "poisson": lambda y, mu: stats.poisson.logpmf(y, mu),
    "binomial": lambda y, mu: stats.bernoulli.logpmf(y, mu),
    "gamma": lambda y, mu, shape: stats.gamma.logpdf(y, shape, scale=mu / shape),
    "nbinom2": lambda y, mu, theta: stats.nbinom.logpmf(y, theta, theta / (theta + mu)),
}


def covariance(structure, values, k):
    """The matrix of a structure from its SDs and correlations, in the order in which `confint` lists them."""
    n_sds = 1 if structure == "ar1" else k
    sds, cors, matrix = np.resize(values[:n_sds], k), values[n_sds:], np.eye(k)
    if structure == "ar1":
        matrix = cors[0] ** np.abs(np.subtract.outer(np.arange(k), np.arange(k)))
    elif structure != "diag":
        matrix[np.triu_indices(k, 1)] = cors
        matrix = matrix + matrix.T - np.eye(k)
    return matrix * np.outer(sds, sds)


@dataclass
class Dense:
    """`terms` holds each random term's group codes and (rows, k) columns."""

    y: np.ndarray
    X: np.ndarray
    terms: list
    family: str = "gaussian"
    link: str = "identity"
    weights: np.ndarray | float = 1.0
    submodels: dict = field(default_factory=dict)

    def loadings(self, covariances):
        """Z times a square root of the effects' covariance, so that the effects are standard normal."""
        blocks = []
        for (codes, columns), matrix in zip(self.terms, covariances, strict=True):
            values, vectors = np.linalg.eigh(matrix)
            turned = columns @ vectors * np.sqrt(values.clip(0))
            blocks.append((np.eye(codes.max() + 1)[codes][:, :, None] * turned[:, None]).reshape(len(codes), -1))
        return np.hstack(blocks)

    def marginal_variance(self, sigma, covariances):
        loadings = self.loadings(covariances)
        return loadings @ loadings.T + np.diag(np.broadcast_to(sigma**2 / self.weights, len(self.y)))

    def gaussian(self, beta, sigma, covariances, reml):
        variance = self.marginal_variance(sigma, covariances)
        value = stats.multivariate_normal(self.X @ beta, variance).logpdf(self.y)
        information = self.X.T @ np.linalg.solve(variance, self.X)
        return value - reml * (np.linalg.slogdet(information)[1] - len(beta) * np.log(2 * np.pi)) / 2

    def rows(self, eta, extras):
        """Each row's weighted log-density. A submodel has the log link."""
        values = {n: np.exp(self.submodels[n] @ v) if n in self.submodels else v for n, v in extras.items()}
        mu, density = INVERSE_LINKS[self.link](eta), LOG_DENSITIES[self.family]
        if self.family == "gaussian":
            return density(self.y, mu, values["sigma"] / np.sqrt(self.weights))
        return self.weights * density(self.y, mu, **values)

    def laplace(self, beta, extras, covariances):
        """With the observed curvature, from five-point differences of the density."""
        loadings, fixed, step = self.loadings(covariances), self.X @ beta, 1e-2
        u = np.zeros(loadings.shape[1])
        for _ in range(100):
            a, b, centre, c, d = (self.rows(fixed + loadings @ u + j * step, extras) for j in range(-2, 3))
            slope = (a - 8 * b + 8 * c - d) / (12 * step)
            curvature = (a - 16 * b + 30 * centre - 16 * c + d) / (12 * step**2)
            information = np.eye(len(u)) + loadings.T * curvature @ loadings
            move = linalg.solve(information, loadings.T @ slope - u, assume_a="sym")
            if np.abs(move).max() < 1e-10:
                return centre.sum() - u @ u / 2 - np.linalg.slogdet(information)[1] / 2
            u += move / max(1, np.abs(move).max())
        raise AssertionError("The oracle found no mode.")

    def exact(self, beta, extras, sd):
        """For one random intercept, by the trapezoid rule on a fine grid."""
        ((codes, _),), nodes = self.terms, np.linspace(-9, 9, 1201)
        by_node = [np.bincount(codes, self.rows(self.X @ beta + sd * node, extras)) for node in nodes]
        masses = stats.norm.pdf(nodes) * (nodes[1] - nodes[0])
        return special.logsumexp(by_node, axis=0, b=masses[:, None]).sum()


def gradient(function, at, steps):
    return np.array([function(at + move) - function(at - move) for move in np.diag(steps)]).T / (2 * steps)


def hessian(function, at, steps):
    moves, found = np.diag(steps), np.zeros((len(at), len(at)))
    for i, j in zip(*np.tril_indices(len(at))):
        corners = [a * b * function(at + a * moves[i] + b * moves[j]) for a in (1, -1) for b in (1, -1)]
        found[i, j] = found[j, i] = sum(corners) / (4 * steps[i] * steps[j])
    return found
