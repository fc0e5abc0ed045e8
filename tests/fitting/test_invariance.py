"""Row order, labels, units, the table's library and copying change no result, on either side of each size switch."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit
from simulated import table

import jaxglm as jg
from jaxglm.design import row_products, sources
from jaxglm.fitting import columns
from jaxglm.model import layout, modes
from jaxglm.runtime import programs, tiles
from jaxglm.solve import stages, start

pytestmark = pytest.mark.filterwarnings("error::jaxglm.ConvergenceWarning", "ignore::jaxglm.SingularFitWarning")

# Each setting sends a small table down the path that a large one takes.
SWITCHES = {
    "plain": [],
    "pairs": [(layout, "_FLOPS_PER_PAIR", 0), (layout, "_SMALL_COUPLING", 0)],
    "scoring": [(stages, "_CHEAP_HESSIAN", 0), (modes, "_COSTLY_BLOCK", 1)],
    "tiles": [(tiles, "TILE", 64), (tiles, "_UNTILED_ROWS", 64), (tiles, "_TANGENT_BUDGET", 0)],
    "wide": [(columns, "_WIDE_FACTOR", 2), (columns, "_LONG_TABLE", 0), (row_products, "_WIDE_FACTOR", 2)],
    "subsample": [(stages, "_SUBSAMPLE_ROWS", 100), (start, "_SAMPLE_ROWS", 64), (sources, "_SMALL_TABLE", 0)],
}
DRAWS = {
    "gaussian": lambda rng, eta: eta + rng.normal(size=len(eta)),
    "student": lambda rng, eta: eta + rng.standard_t(3, len(eta)),
    "gamma": lambda rng, eta: rng.gamma(4, np.exp(eta) / 4),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "nbinom2": lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
    "binomial": lambda rng, eta: rng.binomial(1, expit(eta)),
    "ordinal": lambda rng, eta: np.digitize(eta + rng.logistic(size=len(eta)), [-1, 0, 1.5]),
}


class Case(NamedTuple):
    family: str
    terms: str
    switch: str
    submodel: str | None = None

    def fit(self, data):
        formula = "y ~ x + z + f" + self.terms
        if self.family == "gaussian" and not self.submodel:
            return (jg.lmer if self.terms else jg.lm)(formula, data, weights="w")
        link, submodels = "log" if self.family == "gamma" else None, self.submodel and {self.submodel: "~ z"}
        weights = "w" if self.has_precisions else None
        return (jg.glmer if self.terms else jg.glm)(formula, data, self.family, link, submodels, weights=weights)

    @property
    def has_precisions(self):
        """Whether the weights are relative, where in other models they count rows."""
        return self.family == "gaussian" or (self.family == "gamma" and not self.terms)


CASES = [
    Case("gaussian", "", "plain"),
    Case("gaussian", "", "wide"),
    Case("gamma", "", "subsample"),
    Case("student", "", "plain"),
    Case("ordinal", "", "tiles"),
    Case("nbinom2", "", "wide"),
    Case("gaussian", "", "subsample", "sigma"),
    Case("gaussian", " + (x | g) + (1 | h)", "plain"),
    Case("gaussian", " + (x || g) + (1 | h)", "pairs"),
    Case("gaussian", " + ar1(0 + t | g)", "scoring"),
    Case("gaussian", " + cs(0 + t | g)", "wide"),
    Case("poisson", " + (x | g)", "plain"),
    Case("binomial", " + (1 | g)", "tiles"),
    Case("gamma", " + (1 | g) + (1 | h)", "scoring"),
]


def simulated(case, rng, n=400):
    x, z = rng.normal(size=(2, n))
    g, h, f, t = (rng.permutation(n) % size for size in (30, 12, 4, 3))
    eta = 0.3 + 0.4 * x - 0.3 * z + 0.2 * f
    for term, effects in [
        ("| g", rng.normal(0, 0.7, 30)[g]),
        ("(x |", rng.normal(0, 0.4, 30)[g] * x),
        ("| h", rng.normal(0, 0.5, 12)[h]),
        ("t | g", rng.normal(0, 0.7, (30, 3))[g, t]),
    ]:
        eta = eta + effects * (term in case.terms)
    data = {"y": DRAWS[case.family](rng, eta), "x": x, "z": z, "g": g, "h": h, "w": rng.uniform(0.5, 2, n)}
    data = pd.DataFrame(data).assign(f=np.array(list("abcd"))[f], t=pd.Categorical(np.array(["t0", "t1", "t2"])[t]))
    data.loc[[7, 100], "z"] = np.nan
    return data


def results(fit, data, x_unit=1.0, y_unit=1.0, y_origin=0.0):
    """What a reader would report, in the original units and order of rows."""
    link_unit = y_unit if fit.family.link.name == "identity" else 1.0
    row = fit.coef_table().loc["x"]
    found = {"slope": np.array([row.estimate, row.se]) * x_unit / link_unit, "df": fit.coefficient_df[1]}
    counts_weights = fit.family.name == "gamma" and fit.design.weights is not None
    n_densities = fit.design.weights.sum() if counts_weights else fit.nobs - fit.rank * fit.reml
    found["loglik"] = fit.loglik + n_densities * np.log(y_unit) + fit.reml * np.log(x_unit)
    found["flags"] = [fit.converged, fit.singular, fit.separated, fit.nobs, fit.n_params]
    if fit.family.ordinal:
        found["predictions"] = fit.predict(data, type="probs").sort_index()
    else:
        found["fitted"] = fit.fitted.sort_index() / y_unit - y_origin
        found["errors"] = fit.predict(data, random=False, interval="confidence").se.sort_index() / y_unit
    return found


def variants(case, data, rng, path):
    """Each changed table or copied fit, with the units that `results` must undo."""
    fit = case.fit(data)
    yield "pickle", pickle.loads(pickle.dumps(fit)), data, {}
    fit.save(path)
    yield "file", jg.load(path), data, {}

    names, spaces = rng.permutation(30), rng.choice(["", " "], len(data))
    x_unit, y_unit, w_unit = 10.0 ** rng.uniform(-8, 8, 3)
    x_origin = 0 if "||" in case.terms else rng.choice([2020, 1e5])  # uncorrelated effects depend on the origin
    labels = {"g": [f"id {names[g]}{space}" for g, space in zip(data.g, spaces)], "h": -data.h}
    tables = {
        "shuffled": (data.sample(frac=1, random_state=rng), {}),
        "sorted": (data.sort_values(["y", "g"]), {}),
        "panel": (data.sort_values(["g", "t"]), {}),
        "labels": (data.assign(f=data.f.map(dict(zip("abcd", "zyxw"))), **labels), {}),
        "units of x": (data.assign(x=(data.x + x_origin) * x_unit), {"x_unit": x_unit}),
        "polars": (pl.from_pandas(data), {}),
        "arrow": (pa.table(data), {}),
        "dict": ({name: column.array for name, column in data.items()}, {}),
    }
    if case.family in ("gaussian", "student", "gamma"):
        y_origin = 0 if case.family == "gamma" else 1e4
        tables["units of y"] = data.assign(y=(data.y + y_origin) * y_unit), {"y_unit": y_unit, "y_origin": y_origin}
    if case.has_precisions:
        tables["units of weights"] = data.assign(w=data.w * w_unit), {}
    for name, (changed, units) in tables.items():
        yield name, case.fit(changed), changed, units


@pytest.mark.parametrize(("seed", "case"), [*enumerate(CASES)], ids=[" ".join(filter(None, case)) for case in CASES])
def test_nothing_irrelevant_changes_a_result(seed, case, monkeypatch, tmp_path):
    rng = np.random.default_rng(seed)
    data = simulated(case, rng)
    # The oracle's tests hold both sides of the mixed models' switches to one answer, which saves compiling both here.
    expected = None if case.terms else results(case.fit(data), data)
    if case.switch != "plain":
        monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    for setting in SWITCHES[case.switch]:
        monkeypatch.setattr(*setting)
    expected = expected or results(case.fit(data), data)
    for name, fit, changed, units in variants(case, data, rng, tmp_path / "fit"):
        for key, found in results(fit, changed, **units).items():
            if (case.family, name, key) == ("gamma", "units of weights", "loglik"):
                continue  # as in R, the weights multiply this log-likelihood
            tolerances = (0, 1e-5) if key == "loglik" else (1e-4, 1e-5)
            np.testing.assert_allclose(found, expected[key], *tolerances, err_msg=f"{name}: {key}")


FITS = {
    "lm": lambda data, **options: jg.lm("gaussian ~ x + z + f", data, **options),
    "glm": lambda data, **options: jg.glm("gamma ~ x + z + f", data, "gamma", "log", **options),
    "lmer": lambda data, **options: jg.lmer("gaussian ~ x + z + f + (x | g)", data, reml=False, **options),
    "glmer": lambda data, **options: jg.glmer("poisson ~ x + z + f + (x | g)", data, "poisson", **options),
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", FITS)
def test_units_order_and_labels(kind, seed):
    data, rng = table(seed=seed), np.random.default_rng(seed)
    x_unit, z_unit = 10.0 ** rng.uniform(-9, 9, 2)
    labels = rng.permutation(15)
    changed = data.assign(
        x=(data.x + rng.choice([0, 2020, 1e5])) * x_unit, z=data.z * z_unit, g=[f"id {labels[g]}" for g in data.g]
    )
    plain, other = FITS[kind](data), FITS[kind](changed.sample(frac=1, random_state=seed))
    assert other.loglik == pytest.approx(plain.loglik, abs=1e-6)
    assert other.singular == plain.singular
    units = np.array([x_unit, z_unit, 1, 1])
    np.testing.assert_allclose(other.coef[1:] * units, plain.coef[1:], rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(other.se[1:] * units, plain.se[1:], rtol=1e-4)
    np.testing.assert_allclose(other.fitted.sort_index(), plain.fitted, rtol=1e-5, atol=1e-6)
    if plain.is_mixed:
        assert other.varcorr["g"].loc["x", "x"] * x_unit**2 == pytest.approx(plain.varcorr["g"].loc["x", "x"], 1e-4)


@pytest.mark.parametrize("unit", [1e-10, 1e10])
def test_the_units_of_the_response(unit):
    data = table()
    plain, other = FITS["lmer"](data), FITS["lmer"](data.assign(gaussian=(data.gaussian + 1e5) * unit))
    np.testing.assert_allclose(other.se / unit, plain.se, rtol=1e-5)
    assert other.loglik + len(data) * np.log(unit) == pytest.approx(plain.loglik)


def test_whole_weights_repeat_rows():
    data = table().assign(w=np.arange(180) % 3)
    weighted, repeated = FITS["glmer"](data, weights="w"), FITS["glmer"](data.loc[data.index.repeat(data.w)])
    assert weighted.loglik == pytest.approx(repeated.loglik)
    np.testing.assert_allclose(weighted.se, repeated.se, rtol=1e-5)


@pytest.mark.parametrize("kind", FITS)
def test_the_table_is_not_modified(kind):
    data = table()
    data.loc[3, "x"] = np.nan
    before = data.copy(deep=True)
    fit = FITS[kind](data)
    assert list(fit.dropped) == [3]
    assert np.isnan(fit.residuals()[3])
    assert data.equals(before)
