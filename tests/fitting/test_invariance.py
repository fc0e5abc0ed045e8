"""Units, origins, row order and labels change nothing that they should not."""

import numpy as np
import pytest
from simulated import table

import jaxglm as jg

pytestmark = pytest.mark.filterwarnings("error::jaxglm.ConvergenceWarning", "ignore::jaxglm.SingularFitWarning")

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
