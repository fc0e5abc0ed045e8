"""What a user reads of a gam, beyond the reference cases."""

import jax.numpy as jnp
import numpy as np
import pytest
from datasets import load
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxglm as jg
from jaxglm.fitting.derived.chi_square_sums import upper_tail


@pytest.mark.parametrize("df", [np.inf, 1, 30, 1e6])
@pytest.mark.parametrize("count", [1, 2, 7, 500])
def test_equal_weights_give_the_chi_square_and_f_tails(count, df):
    exact = stats.chi2(count) if np.isinf(df) else stats.f(count, df, scale=count)
    for statistic in exact.isf([1 - 1e-9, 0.7, 0.3, 1e-4, 1e-12]):
        assert_allclose(upper_tail(3 * statistic, np.full(count, 3.0), df), exact.sf(statistic), rtol=1e-6)


@pytest.mark.parametrize("statistic", [0.5, 2, 20])
def test_one_large_weight_among_many_small_ones(statistic):
    small = stats.chi2(1000, scale=1e-3)
    exact, _ = integrate.quad(lambda s: small.pdf(s) * stats.chi2.sf(statistic - s, 1), 0.6, 1.5)
    assert_allclose(upper_tail(statistic, np.append(1, np.full(1000, 1e-3))), exact, rtol=1e-6)


@pytest.fixture(scope="module")
def plants():
    return jg.gam("uptake ~ s(conc, k=6) + s(conc, Plant, bs='fs', k=5, m=1)", load("sm_co2"))


def test_curves_by_level_have_mgcvs_test_and_check(plants):
    # summary and k.check of gam(uptake ~ s(conc, k=6) + s(conc, Plant, bs='fs', k=5, m=1), data=CO2, method="REML")
    row, check = plants.smooth_table().loc["s(conc,Plant)"], plants.check_basis()
    assert_allclose([row.edf, row.ref_df, row.statistic], [38.697517, 59, 22.06836], rtol=1e-4)
    assert list(check.k) == [5, 60]
    assert_allclose(check.k_index, 0.7687381, rtol=1e-4)
    assert (check.p_value < 0.05).all()


def test_a_curve_is_drawn_with_the_band_of_its_term(plants):
    curve, by_plant = plants.plot_smooths(level=0.9, residuals=True).axes
    conc, drawn = curve.lines[0].get_data()
    terms = plants.predict({"conc": conc[[0, -1]]}, type="terms", random=False)
    assert_allclose(drawn[[0, -1]], terms["s(conc)"], rtol=1e-8)
    smooth = plants.design.fixed.smooths[0]
    loadings = smooth.basis.at([conc[:1]]).T @ plants.cov_root[smooth.columns]
    band = curve.collections[1].get_paths()[0].vertices
    assert_allclose(
        np.ptp(band[band[:, 0] == conc[0], 1]) / 2, stats.t.ppf(0.95, plants.df_resid) * np.linalg.norm(loadings)
    )
    assert len(by_plant.collections[0].get_segments()) == 12
    with pytest.raises(jg.InputError, match="smooths='s.conc.'"):
        plants.plot_smooths(ax=curve)


def test_a_surface_is_drawn_where_there_are_data():
    fit = jg.gam("z ~ s(x, y)", load("sm_topo"))
    mesh = fit.plot_smooths().axes[0].collections[0]
    corners, heights = mesh.get_coordinates(), mesh.get_array()
    x, y = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2).T
    expected = fit.predict({"x": x, "y": y}).to_numpy().reshape(heights.shape) - fit.coef["Intercept"]
    assert 0 < heights.mask.mean() < 0.3
    assert_allclose(heights[~heights.mask], expected[~heights.mask], atol=1e-6)


def test_your_own_family_has_mgcvs_statistics():
    """Its expected information comes from quadrature, since nothing is known of it but its density."""

    def logpdf(y, mu, phi):
        a, b = mu * phi, (1 - mu) * phi
        return gammaln(phi) - gammaln(a) - gammaln(b) + (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y)

    family = jg.Family(logpdf=logpdf, link="logit", params={"phi": "log"}, support=(0, 1))
    fit = jg.gam("I(Ozone / 200) ~ Wind + s(Temp)", load("airquality"), family)
    # summary(g <- gam(I(Ozone / 200) ~ Wind + s(Temp), betar, airquality, method="REML")); AIC(g)
    assert_allclose(fit.smooth_table().iloc[0, :2], [2.889906, 3.624503], atol=0.005)
    assert_allclose(fit.coef, [-0.58415699, -0.08819706], rtol=1e-3)
    assert_allclose(fit.se, [0.18799940, 0.01881249], rtol=0.01)
    assert_allclose(fit.aic, -240.55921, atol=0.3)


@pytest.mark.parametrize("call", ["smooth_table", "check_basis", "plot_smooths"])
def test_a_fit_without_smooths_says_so(call):
    with pytest.raises(jg.InputError, match=f"{call} is for a fit with smooths"):
        getattr(jg.lm("mpg ~ wt", load("mtcars")), call)()


def test_a_spread_that_is_modelled_is_no_pattern():
    fit = jg.gam("accel ~ s(times, bs='cr', k=15)", load("sm_mcycle"), submodels={"sigma": "~ s(times, k=8)"})
    assert (fit.check_basis().k_index > 0.8).all()


def test_a_quasi_family_has_mgcvs_errors_and_leverages():
    # g <- gam(Ozone ~ Wind + s(Temp), quasipoisson, airquality, method="REML"); predict(g, new, se.fit=TRUE); g$hat
    fit = jg.gam("Ozone ~ Wind + s(Temp)", load("airquality"), "quasipoisson")
    predicted = fit.predict({"Wind": [5, 15], "Temp": [90, 60]}, type="link", interval="confidence")
    assert_allclose(predicted[["estimate", "se"]], [[4.5533888, 0.071414042], [2.4436179, 0.216493759]], rtol=1e-4)
    assert_allclose(fit.influence().hat[:4], [0.050028353, 0.036393342, 0.024430010, 0.054337760], rtol=1e-4)


def test_rows_of_weight_0_set_no_knots_or_constraints():
    air, formula = load("airquality").dropna(), "Ozone ~ Wind + s(Temp, bs='cr')"
    weighted = jg.gam(formula, air.assign(w=1.0 * (air.Temp < 90)), "nbinom2", weights="w")
    removed = jg.gam(formula, air[air.Temp < 90].assign(w=1.0), "nbinom2", weights="w")
    assert_allclose([weighted.aic, weighted.edf, *weighted.coef], [removed.aic, removed.edf, *removed.coef], rtol=1e-9)
