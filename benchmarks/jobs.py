"""The benchmark models and their simulated data: correlated covariates, unequal groups, shuffled rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

INTERCEPT_SD, SLOPE_SD = 0.6, 0.25


@dataclass(frozen=True)
class Job:
    """`groups` gives each grouping factor's number of levels; `slopes` is the number of random slopes in each."""

    family: str
    rows: int
    covariates: int
    groups: tuple[int, ...] = ()
    slopes: int = 0
    nested: bool = False
    factors: tuple[int, ...] = ()
    submodels: dict[str, str] = field(default_factory=dict)
    peers: tuple[str, ...] = ("glmm",)

    def formula(self, covariates: int | None = None) -> str:
        terms = [f"x{j}" for j in range(covariates or self.covariates)] + [f"f{j}" for j in range(len(self.factors))]
        effects = " + ".join(["1", *(f"x{j}" for j in range(self.slopes))])
        return "y ~ " + " + ".join(terms + [f"({effects} | g{j})" for j in range(len(self.groups))])

    def data(self, seed: int = 0) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        common = rng.standard_normal(self.rows)
        columns = {f"x{j}": 0.5 * common + 0.85 * rng.standard_normal(self.rows) for j in range(self.covariates)}
        eta = 0.3 + sum(x * rng.normal(0, 0.6 / self.covariates**0.5) for x in columns.values())
        for j, levels in enumerate(self.factors):
            codes = _codes(rng, self.rows, levels)
            columns[f"f{j}"], eta = _categorical(codes, levels), eta + rng.normal(0, 0.3, levels)[codes]
        for j, levels in enumerate(self.groups):
            inside = self.nested and j > 0
            codes = _codes(rng, self.groups[j - 1], levels)[codes] if inside else _codes(rng, self.rows, levels)
            columns[f"g{j}"], effects = _categorical(codes, levels), rng.standard_normal(levels)
            eta = eta + INTERCEPT_SD * effects[codes]
            for k in range(self.slopes):
                eta += SLOPE_SD * (0.3 * effects + 0.95 * rng.standard_normal(levels))[codes] * columns[f"x{k}"]
        return pd.DataFrame({"y": self._response(rng, eta, columns["x0"]), **columns})

    def _response(self, rng: np.random.Generator, eta: np.ndarray, x: np.ndarray) -> np.ndarray:
        if self.family == "gaussian":
            return eta + rng.standard_normal(self.rows)
        if self.family == "binomial":
            return (rng.logistic(size=self.rows) < eta).astype(float)
        if self.family == "poisson":
            return rng.poisson(np.exp(eta)).astype(float)
        counts = rng.poisson(np.exp(eta + 0.7) * rng.gamma(2, 1 / 2, self.rows))
        return counts * (rng.logistic(size=self.rows) > 0.5 * x - 1).astype(float)


def _codes(rng: np.random.Generator, n: int, levels: int) -> np.ndarray:
    shares = rng.lognormal(0, 0.6, levels)
    return rng.permutation(np.append(np.arange(levels), rng.choice(levels, n - levels, p=shares / shares.sum())))


def _categorical(codes: np.ndarray, levels: int) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, [f"l{level:06}" for level in range(levels)])


MIXED = ("glmm", "gpboost")
SMALL = {
    "small_glm": Job("binomial", 200, 3, peers=("glmm", "glm")),
    "small_lmm": Job("gaussian", 180, 2, (18,), 1, peers=("glmm", "lme4")),
    "small_glmm": Job("binomial", 300, 3, (20,), peers=("glmm", "lme4")),
}
LARGE = {
    "glm_dense": Job("binomial", 1_000_000, 30, peers=("glum", "glmm", "glm")),
    "glm_factors": Job("poisson", 1_000_000, 5, factors=(50, 200), peers=("glum", "fixest")),
    "lmm_slopes": Job("gaussian", 1_000_000, 6, (50_000,), 1, peers=("glmm", "lme4")),
    "lmm_nested": Job("gaussian", 500_000, 6, (50_000, 5_000, 200), nested=True, peers=("glmm", "lme4")),
    "lmm_crossed": Job("gaussian", 75_000, 4, (3_000, 1_100), peers=(*MIXED, "lme4")),
    "lmm_maximal": Job("gaussian", 4_000, 4, (80, 48), 3, peers=("glmm", "lme4")),
    "glmm_intercept": Job("binomial", 200_000, 8, (10_000,), peers=(*MIXED, "glmmTMB")),
    "glmm_slopes": Job("poisson", 100_000, 5, (2_000,), 1, peers=("glmm", "glmmTMB")),
    "glmm_crossed": Job("binomial", 50_000, 5, (2_000, 200), peers=(*MIXED, "glmmTMB")),
    "glmm_zinb": Job("zinb", 50_000, 4, (1_000,), submodels={"zi": "~ x0"}, peers=("glmmTMB",)),
}
SCALE = {
    "scale_glm": Job("binomial", 10_000_000, 20, peers=()),
    "scale_lmm": Job("gaussian", 10_000_000, 4, (500_000,), peers=()),
    "scale_crossed": Job("gaussian", 1_000_000, 2, (6_000, 3_700), peers=()),
}
BOOTSTRAPS = {
    "boot_glm": Job("poisson", 200, 3, peers=("glmm", "glm")),
    "boot_lmm": SMALL["small_lmm"],
    "boot_glmm": SMALL["small_glmm"],
    "boot_crossed": Job("gaussian", 600, 2, (30, 20)),
    "boot_long": Job("binomial", 20_000, 3, (200,)),
}
JOBS = SMALL | LARGE | SCALE | BOOTSTRAPS
