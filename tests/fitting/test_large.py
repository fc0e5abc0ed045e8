"""The stages and layouts that only long tables take agree with the plain ones."""

import warnings

import numpy as np
import pandas as pd
import pytest
from simulated import table

import jaxglm as jg
from jaxglm.fitting import columns
from jaxglm.fitting.frames import mean_products
from jaxglm.solve import host, stages


def test_a_subsampled_start_and_a_wide_factor_kept_as_codes(monkeypatch):
    data = table(13_000, 30).sort_values("g")  # so that the subsample misses whole levels
    formula = "poisson ~ x * f + factor(g)"
    monkeypatch.setattr(stages, "_SUBSAMPLE_ROWS", 4_000)
    fit = jg.glm(formula, data, "poisson")
    assert fit.likelihood.problem.predictors[0].stored.codes
    monkeypatch.undo()
    monkeypatch.setattr(columns, "_WIDE_FACTOR", 1000)
    pd.testing.assert_frame_equal(fit.coef_table(), jg.glm(formula, data, "poisson").coef_table(), rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_scoring_then_one_hessian(family, monkeypatch):
    data, fits = table(1500, 60).assign(h=np.arange(1500) % 25), []
    for limit in (0, 10**12):
        monkeypatch.setattr(stages, "_CHEAP_HESSIAN", limit)
        with pytest.warns(jg.SingularFitWarning, match="of h"):
            fits.append(jg.glmer(f"{family} ~ x + z + (x | g) + (1 | h)", data, family))
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=1e-6)
    np.testing.assert_allclose(fits[0].se, fits[1].se, rtol=1e-4)
    np.testing.assert_allclose(fits[0].varcorr["g"], fits[1].varcorr["g"], rtol=1e-4, atol=1e-6)


def test_threads_share_out_the_rows_of_a_long_table(monkeypatch):
    data, fits = table(40_000, 30), []
    monkeypatch.setattr(stages, "_SUBSAMPLE_ROWS", 4_000)  # so few tiles that one thread has none
    for count in (1, 3):
        monkeypatch.setattr(host, "thread_count", lambda count=count: count)
        fits.append(jg.glm("poisson ~ x * f + z", data, "poisson"))
    assert fits[0].loglik == pytest.approx(fits[1].loglik, rel=1e-12)
    pd.testing.assert_frame_equal(fits[0].coef_table(), fits[1].coef_table(), rtol=1e-8)


@pytest.mark.parametrize("shape", [(0, 9), (3, 50), (30, 70_001)])
def test_products_of_columns_in_pieces(shape):
    dense = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(mean_products(dense, []), dense @ dense.T / shape[1], atol=1e-13)


@pytest.mark.parametrize("sds", [(0.3, 2.0), (0.0, 1.0)])
def test_crossed_intercepts_start_from_moments_and_end_at_the_same_maximum(sds, monkeypatch):
    rng = np.random.default_rng(0)
    a, b, w = rng.integers(90, size=6000), rng.integers(60, size=6000), rng.uniform(1, 4, 6000)
    y = sds[0] * rng.normal(size=90)[a] + sds[1] * rng.normal(size=60)[b] + rng.normal(size=6000) / w**0.5
    monkeypatch.setattr(stages, "_CHEAP_HESSIAN", 0)
    with warnings.catch_warnings(action="ignore", category=jg.SingularFitWarning):
        fit = jg.lmer("y ~ (1 | a) + (1 | b)", {"y": y, "a": a, "b": b}, weights=w)
        monkeypatch.setattr(host, "with_moments", lambda problem, sums, start: start)
        plain = fit.update()
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-6)
    assert not sds[0] or fit.diagnostics.iterations < plain.diagnostics.iterations
