"""Saving the kinds of fit whose call holds more than formulas and a family. The reference cases save the others."""

import numpy as np
import pandas as pd
import pytest
from simulated import table

import jaxglm as jg
from jaxglm.design.smooths import SmoothCalls

DATA = table(90, 9).assign(time=lambda data: data.groupby("g").cumcount(), dose=lambda data: np.exp(data.x))


def reloaded(fit, folder, data, **options):
    fit.save(folder / "fit.jaxglm", data=data)
    loaded = jg.load(folder / "fit.jaxglm", **options)
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_series_equal(loaded.predict(DATA[:5]), fit.predict(DATA[:5]))
    if data:
        np.testing.assert_allclose(loaded.fitted, fit.fitted)
    return loaded


@pytest.mark.parametrize("data", [True, False])
def test_a_gam_keeps_its_bases_and_its_tests(tmp_path, monkeypatch, data):
    fit = jg.gam("gaussian ~ s(x, bs='cr', k=4) + s(z, k=5)", DATA, knots={"x": [-2, 0, 1, 2]}, select=True)
    monkeypatch.delattr(SmoothCalls, "learn")
    loaded = reloaded(fit, tmp_path, data)
    pd.testing.assert_frame_equal(loaded.smooth_table(), fit.smooth_table())
    assert (loaded.edf, loaded.specification.select) == (fit.edf, True)
    assert loaded.specification.knots["x"].tolist() == [-2, 0, 1, 2]


@pytest.mark.parametrize("data", [True, False])
def test_correlated_residuals_keep_their_covariance(tmp_path, data):
    fit = jg.gls("gaussian ~ x", DATA, correlation="ar1(time | g)")
    loaded = reloaded(fit, tmp_path, data)
    assert loaded.correlation_params == pytest.approx(fit.correlation_params)
    pd.testing.assert_frame_equal(loaded.residual_cov, fit.residual_cov)


def test_a_curves_own_function_is_asked_for(tmp_path):
    own = {"saturate": lambda x, half: x / (half + x)}
    fit = jg.nls("gaussian ~ top * saturate(dose, half)", DATA, start={"top": 2, "half": 1}, functions=own)
    assert reloaded(fit, tmp_path, False, functions=own).formula == fit.formula
    with pytest.raises(jg.InputError, match="your own saturate"):
        jg.load(tmp_path / "fit.jaxglm")


def test_a_relmat_read_from_a_file_still_matches_categories_that_are_numbers(tmp_path):
    data = DATA.assign(line=pd.Categorical(pd.factorize(DATA.g)[0]))
    labels = [f"{line}.0" for line in range(9)]
    fit = jg.lmer("gaussian ~ x + (1 | line)", data, relmat={"line": pd.DataFrame(np.eye(9) + 0.3, labels, labels)})
    fit.save(tmp_path / "fit.jaxglm")
    assert jg.load(tmp_path / "fit.jaxglm").update().loglik == pytest.approx(fit.loglik)
