"""A fast wave gives the criterion a second maximum, far above the one that a smooth start leads to."""

import numpy as np
import pandas as pd
import pytest

import jaxglm as jg

X = np.arange(200) * 0.6180339887 % 1
NOISE = np.sin(np.arange(200.0) ** 2)


def wave(size):
    return pd.DataFrame({"x": X, "y": size * np.sin(50 * X) + 4 * X**2 + 0.4 * NOISE})


# x <- (0:199 * 0.6180339887) %% 1; y <- sin(50 * x) + 4 * x^2 + 0.4 * sin((0:199)^2)
# summary(gam(y ~ s(x, k = 35), method = "REML", in.out = list(sp = 1e-6, scale = 0.1)))$edf, and likewise by ML.
# From its own start mgcv ends at the lower maximum, with an edf of 3.
@pytest.mark.parametrize(("reml", "edf"), [(True, 31.29919), (False, 31.31164)])
def test_a_fast_wave_is_found(reml, edf):
    assert jg.gam("y ~ s(x, k=35)", wave(1), reml=reml).smooth_table().edf.item() == pytest.approx(edf, rel=1e-4)


def test_a_refit_finds_a_wave_that_its_parent_lacks():
    refits = jg.gam("y ~ s(x, k=35)", wave(0)).refit_many(np.column_stack([wave(0).y, wave(1).y]))
    assert refits.family_params["sigma"].iloc[1] == pytest.approx(0.2805252, rel=1e-3)
