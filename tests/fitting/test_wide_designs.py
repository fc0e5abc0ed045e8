"""Past a few hundred columns the algebra takes other routes, which must give the same numbers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import xlogy

import jaxglm as jg
from jaxglm.fitting.information import invert_information

LEVELS, ROWS = 510, 8200
RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame({"g": np.arange(ROWS) % LEVELS, "x": RANDOM.normal(size=ROWS), "t": RANDOM.uniform(2, 5, ROWS)})
DATA = DATA.assign(y=DATA.x + RANDOM.normal(size=ROWS), count=RANDOM.poisson(DATA.t), between=np.cos(DATA.g))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("aliased", ["", " + between"])
def test_a_wide_factor_gives_the_within_estimator(aliased):
    fit = jg.lm(f"y ~ x + factor(g){aliased}", DATA)
    x, y = (DATA[name] - DATA.groupby("g")[name].transform("mean") for name in "xy")
    slope = x @ y / (x @ x)
    squares = ((y - slope * x) ** 2).sum()
    assert_allclose([fit.coef["x"], fit.deviance], [slope, squares], rtol=1e-11)
    assert_allclose(fit.se["x"] ** 2, squares / (ROWS - LEVELS - 1) / (x @ x), rtol=1e-10)
    assert_allclose(fit.fitted, DATA.y - y + slope * x, atol=1e-10)
    if aliased:
        assert list(fit.names[fit.coef.isna()]) == ["between"]
        with pytest.warns(UserWarning, match="not estimable"):
            assert list(fit.predict(DATA.head(2).assign(between=[1.0, 0.0])).isna()) == [False, True]


def test_a_large_information_matrix_is_inverted_or_found_not_positive():
    root = RANDOM.normal(size=(300, 400))
    information, free = root @ root.T, np.ones(300, bool)
    assert_allclose(invert_information(information, free, 300) @ information, np.eye(300), atol=1e-10)
    assert np.isnan(invert_information(-information, free, 300)).all()


def test_the_null_deviance_of_a_wide_model_is_that_of_the_constant():
    fit = jg.glm("count ~ factor(g) + offset(log(t))", DATA, "poisson")
    mean = DATA.t * DATA["count"].sum() / DATA.t.sum()
    assert_allclose(fit.null_deviance, 2 * xlogy(DATA["count"], DATA["count"] / mean).sum(), rtol=1e-10)
