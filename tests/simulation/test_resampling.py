import jax
import numpy as np
import pandas as pd
import pytest
from datasets import load

import jaxglm as jg
from jaxglm.fitting.batch.row_samples import RowSamples, cluster_codes

pytestmark = pytest.mark.filterwarnings("ignore::jaxglm.SingularFitWarning", "ignore::jaxglm.SeparationWarning")


@pytest.fixture(scope="module")
def cars():
    return jg.lm("mpg ~ wt + hp", load("mtcars"))


def rows_of(fit, n, kind, cluster=None):
    samples = RowSamples.of(
        fit.likelihood.setup, cluster_codes(fit.likelihood.setup, cluster) if kind == "cluster" else None, 0
    )
    return [samples.draw(index) for index in range(n)]


def mixed_values(fit):
    return [*fit.coef, *(np.sqrt(table.iloc[0, 0]) for table in fit.varcorr.values()), fit.sigma]


def test_parametric_replicates_equal_single_fits_even_from_a_singular_parent():
    data = load("dyestuff2")
    fit = jg.lmer("Yield ~ 1 + (1|Batch)", data)
    boot = fit.bootstrap(60, seed=2)
    singles = [fit.update(data=data.assign(Yield=y)) for _, y in fit.simulate(60, seed=2).items()]
    assert fit.singular and boot.n_failed == 0
    assert list(boot.samples) == ["Intercept", "sd(Intercept|Batch)", "sigma"]
    np.testing.assert_allclose(boot.samples, [mixed_values(single) for single in singles], atol=1e-4)
    np.testing.assert_allclose(boot.estimate, mixed_values(fit))
    assert list(boot.status == "boundary") == [single.singular for single in singles]
    assert 10 < (boot.samples.iloc[:, 1] == 0).sum() < 50


@pytest.mark.quick
def test_case_replicates_equal_single_fits_with_rs_sigma(cars):
    singles = [cars.update(data=load("mtcars").iloc[rows]) for rows, _ in rows_of(cars, 10, "case")]
    np.testing.assert_allclose(cars.bootstrap(10, kind="case").samples, [[*s.coef, s.sigma] for s in singles])


def test_a_cluster_that_is_drawn_twice_is_two_groups_and_so_are_those_inside_it():
    data = load("pastes").drop([0, 1, 7, 20, 21, 22])
    fit = jg.lmer("strength ~ 1 + (1|batch/cask)", data)
    singles = [fit.update(data=data.iloc[rows].assign(batch=codes[0])) for rows, codes in rows_of(fit, 12, "cluster")]
    assert all(len(single.ranef()["batch"]) == 10 for single in singles)
    expected = [mixed_values(single) for single in singles]
    np.testing.assert_allclose(fit.bootstrap(12, kind="cluster").samples, expected, atol=1e-4)
    np.testing.assert_allclose(fit.bootstrap(12, kind="cluster", statistic=mixed_values).samples, expected, atol=1e-4)


def test_a_model_without_random_effects_resamples_a_column(cars):
    singles = [cars.update(data=load("mtcars").iloc[rows]) for rows, _ in rows_of(cars, 5, "cluster", "disp")]
    boot = cars.bootstrap(5, kind="cluster", cluster="disp")
    np.testing.assert_allclose(boot.samples, [[*single.coef, single.sigma] for single in singles])


def test_a_lost_baseline_blanks_the_coefficients_that_it_defines():
    data = load("mtcars").assign(f=["a"] + ["b", "c"] * 15 + ["b"])
    fit = jg.lm("mpg ~ wt + f", data)
    with pytest.warns(jg.ConvergenceWarning, match="lost level"):
        boot = fit.bootstrap(30, kind="case")
    lost = np.array([0 not in rows for rows, _ in rows_of(fit, 30, "case")])
    assert list(boot.status == "lost level") == list(lost) and boot.n_failed == lost.sum()
    assert boot.samples.loc[lost, ["Intercept", "f[T.b]", "f[T.c]"]].isna().all(axis=None)
    assert boot.samples[["wt", "sigma"]].notna().all(axis=None)


def test_separated_replicates_are_infinite_and_widen_the_interval():
    data = pd.DataFrame({"x": [0] * 10 + [1] * 10, "y": [0, 1] * 5 + [1] * 9 + [0]})
    fit = jg.glm("y ~ x", data, "binomial")
    with pytest.warns(jg.ConvergenceWarning, match="separated"):
        boot = fit.bootstrap(40)
    separated = fit.simulate(40).iloc[10:].all().to_numpy()
    assert list(boot.status == "separated") == list(separated)
    assert (boot.samples.x[separated] == np.inf).all() and boot.samples.x[~separated].abs().max() < 6
    assert boot.confint().upper["x"] == np.inf and np.isnan(boot.se["x"])
    assert f"{separated.sum()} separated" in repr(boot)
    with pytest.raises(jg.InputError, match="firth"):
        fit.update(data=data.assign(y=data.x)).bootstrap()


def test_intervals(cars):
    boot = cars.bootstrap(200)
    np.testing.assert_allclose(boot.confint(0.9), boot.samples.quantile([0.05, 0.95]).T)
    np.testing.assert_allclose(boot.confint(0.9, "basic").lower, 2 * boot.estimate - boot.confint(0.9).upper)


def test_a_statistic_sees_each_replicate_as_a_fit(cars):
    boot = cars.bootstrap(8, statistic=lambda fit: {"ratio": fit.coef["wt"] / fit.coef["hp"], "r2": fit.r2})
    plain = cars.bootstrap(8).samples
    np.testing.assert_allclose(boot.samples.ratio, plain.wt / plain.hp)
    assert boot.estimate["r2"] == cars.r2 and boot.samples.r2.nunique() == 8


def test_a_statistic_cannot_refit_the_original_response_by_mistake(cars):
    with pytest.raises(jg.InputError, match="its own 'mpg'"):
        cars.bootstrap(2, statistic=lambda fit: fit.update(". ~ . - hp").r2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kind": "wild"}, "kind"),
        ({"kind": "cluster"}, "no grouping factor"),
        ({"cluster": "cyl"}, "kind='cluster'"),
        ({"kind": "cluster", "cluster": "nope"}, "nope"),
        ({"statistic": "r2"}, "function"),
        ({"statistic": lambda fit: "text"}, "numbers"),
    ],
)
def test_bad_arguments(cars, options, words):
    with pytest.raises(jg.InputError, match=words):
        cars.bootstrap(5, **options)


def test_an_aliased_column_has_its_row_as_in_confint():
    fit = jg.lm("mpg ~ wt + I(2 * wt) + hp", load("mtcars"))
    intervals = fit.bootstrap(20).confint()
    pd.testing.assert_frame_equal(intervals.isna(), fit.confint().isna(), check_index_type=False)


def test_a_weak_ar1_correlation_is_sought_at_both_ends_of_its_range():
    random, row = np.random.default_rng(2), np.arange(40)
    data = pd.DataFrame({"y": random.normal(size=40), "g": random.integers(6, size=40), "t": row % 4})
    fit = jg.lmer("y ~ ar1(0 + factor(t) | g)", data)
    responses = fit.simulate(60)
    singles = [fit.update(data=data.assign(y=y)).loglik for _, y in responses.items()]
    np.testing.assert_allclose(fit.refit_many(responses).loglik, singles, atol=1e-5)


def test_a_bootstrap_centred_far_from_its_estimate_points_at_the_sampler():
    family = jg.Family(
        lambda y, mu, sd: jax.scipy.stats.norm.logpdf(y, mu, sd),
        params={"sd": "log"},
        sample=lambda key, mu, sd: mu + sd**2 * jax.random.normal(key, mu.shape),
        log_concave=True,
    )
    with pytest.warns(UserWarning, match="centred far.*sd is 2.9.*family's sample"):
        jg.glm("mpg ~ wt", load("mtcars"), family).bootstrap(100)
