"""Saving the kinds of fit whose call holds more than formulas and a family. The reference cases save the others."""

import numpy as np
import pandas as pd
import pytest
from datasets import load
from simulated import table

import jaxglm as jg
from jaxglm.design.smooths import SmoothCalls
from jaxglm.saving import archive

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


@pytest.mark.parametrize(
    ("formula", "name", "family", "counts"),
    [
        # table(Surv(...)[, "status"]) in R, on the complete rows
        ("Surv(time, status) ~ ph.ecog", "lung", "weibull", "164 events, 63 right-censored"),
        ("Surv(durable, durable > 0, type='left') ~ age", "pr_tobin", "gaussian", "7 uncensored, 13 left-censored"),
        (
            "Surv(entry, exit, cens) ~ sex",
            "pr_channing",
            "weibull",
            "175 events, 282 right-censored; 457 with delayed entry",
        ),
        (
            "Surv(low, high, type='interval2') ~ dose",
            "pr_checkups",
            "lognormal",
            "31 uncensored, 21 left-censored, 14 right-censored, 84 interval-censored",
        ),
    ],
)
def test_the_summary_counts_censored_rows_even_without_the_data(tmp_path, formula, name, family, counts):
    fit = jg.glm(formula, load(name), family)
    fit.save(tmp_path / "fit.jaxglm", data=False)
    assert f"Observations: {counts}\n" in fit.summary()
    assert str(jg.load(tmp_path / "fit.jaxglm").summary()) == str(fit.summary())


def test_rows_without_weight_are_not_counted_and_a_file_without_the_counts_opens(tmp_path, monkeypatch):
    fit = jg.glm("Surv(time, status) ~ age", lung := load("lung"), "weibull", weights=2.0 * (lung.sex == 1))
    assert "Observations: 112 events, 26 right-censored\n" in fit.summary()
    write = archive.write

    def write_without_counts(path, document):
        del document["statistics"]["digest"]["censoring"]
        write(path, document)

    monkeypatch.setattr(archive, "write", write_without_counts)
    fit.save(tmp_path / "fit.jaxglm", data=False)
    assert "Observations" not in jg.load(tmp_path / "fit.jaxglm").summary()
