"""Building, naming, comparing, saving and misusing families and links."""

import json
import pickle

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxglm import families
from jaxglm.errors import InputError
from jaxglm.families import Family, Link, from_spec, resolve, resolve_link, to_spec

pytestmark = pytest.mark.quick


def logistic(**options):
    return Family(lambda x, m, scale: jax.scipy.stats.logistic.logpdf(x, m, scale), params={"scale": "log"}, **options)


@pytest.mark.parametrize(
    "build",
    [
        families.gaussian,
        families.tweedie,
        families.quasibinomial,
        lambda: families.binomial("cloglog"),
        lambda: families.quasi("log", "mu^2"),
        lambda: families.ordinal("probit").with_levels(5),
        lambda: families.zero_inflated(families.poisson()).with_link("sqrt"),
        lambda: families.hurdle(families.zero_truncated("nbinom2")),
    ],
)
def test_built_in_families_are_values(build):
    family = build()
    copies = [build(), pickle.loads(pickle.dumps(family)), from_spec(json.loads(json.dumps(to_spec(family))))]
    assert {family, *copies} == {family}
    assert family != family.with_link("cauchit")
    with pytest.raises(AttributeError):
        family.name = "other"


def test_names_in_r_spellings():
    assert resolve("Gamma") == resolve(families.gamma) == families.gamma("inverse")
    assert resolve("inverse.gaussian", "1/mu^2") == families.inverse_gaussian()
    assert resolve("hurdle(Poisson)", "sqrt") == families.hurdle(families.poisson("sqrt"))
    assert resolve("GAUSSIAN").is_linear and not resolve("gaussian", "log").is_linear


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("binomial(link=probit)", families.binomial("probit")),
        (' binomial (link = "probit") ', families.binomial("probit")),
        ("Gamma('log')", families.gamma("log")),
        ("poisson( )", families.poisson()),
        ("inverse.gaussian(link = 1/mu^2)", families.inverse_gaussian()),
        ('quasi(variance = "mu(1-mu)", logit)', families.quasi("logit", "mu(1-mu)")),
        ("hurdle( poisson(link = sqrt) )", families.hurdle("poisson", "sqrt")),
    ],
)
def test_calls_as_r_writes_them(text, family):
    assert resolve(text) == family


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: resolve("binomial(link = probit"), "closing bracket"),
        (lambda: resolve("binomial(probit, logit)"), "takes only link="),
        (lambda: resolve("negative.binomial(theta = 2)"), "is estimated"),
        (lambda: resolve("hurdle(" * 2000 + "poisson" + ")" * 2000), "too deeply"),
        (lambda: resolve("poison"), "Did you mean 'poisson'"),
        (lambda: resolve("binomial", "logti"), "Did you mean 'logit'"),
        (lambda: resolve("poisson", jnp.exp), r"Link\(inverse=f\)"),
        (lambda: resolve(lambda y, mu: -mu), r"Family\(logpdf=f\)"),
        (lambda: resolve("hurdle"), "wraps one other family"),
        (lambda: families.quasi(variance="mu^4"), r"'mu\^4'"),
        (lambda: families.ordinal("identity"), "not 'identity'"),
        (lambda: families.ordinal().with_levels(1), "at least 2 levels"),
        (lambda: families.hurdle("quasipoisson"), "no distribution"),
        (lambda: families.hurdle(families.zero_inflated("poisson")), "already has"),
        (lambda: Family(lambda y, mu, scale: 0.0), "asks for 'scale'"),
        (lambda: Family(lambda y, mu: 0.0, params={"scale": "log"}), "declares 'scale'"),
        (lambda: Family(lambda y, mu: 0.0, params={"eta": "log"}), "cannot be called 'eta'"),
        (lambda: Family(lambda y, mu, scale: 0.0, params=["scale"]), "must map each name"),
        (lambda: Family(lambda y: 0.0), "the response and the mean"),
        (lambda: Family("poisson"), "must be a function"),
        (lambda: Link("log"), "must be a function"),
        (lambda: logistic(support=(1, 0)), "is empty"),
        (lambda: logistic(start=(1.0,)), "one number by name"),
        (lambda: logistic(start={"scale": "1"}), "one number by name"),
        (lambda: logistic().draw(None, np.zeros(3), (0.0,)), r"sample=lambda key, mu"),
        (lambda: families.hurdle(logistic()).distribution(1.0, 0.0, (0.0, 0.0)), "cdf=lambda y, mu"),
        (lambda: logistic(sample=lambda key, mu: 1.0).draw(None, np.zeros(3), (0.0,)), r"shape \(\)"),
        (lambda: families.quasipoisson().draw(None, np.zeros(3), (0.0,)), "no distribution"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("family", "good", "bad", "trials", "message"),
    [
        ("poisson", 0, -99, None, "-99"),
        ("nbinom2", 1e10, 2.5, None, "2.5.*quasipoisson"),
        ("binomial", 0.3 / 0.1, 7, [5, 5], "more successes than trials: 7"),
        ("binomial", 1, 0.4, None, "0.4.*quasibinomial"),
        ("quasibinomial", 0.4, 1.2, None, "1.2"),
        ("gamma", 1e-9, 0, None, "above 0.*tweedie"),
        ("beta", 0.5, 1, None, "below 1"),
        ("gaussian", -3, np.inf, None, "inf"),
        ("zero_truncated(poisson)", 1, 0, None, "other than 0.*hurdle"),
        ("hurdle(beta)", 0, 1, None, r"\(or 0\)"),
        (families.ordinal().with_levels(3), 2, 3, None, "at most 2"),
        (logistic(support=(0, None)), 0, -1, None, "at least 0"),
        (logistic(support=lambda y: y % 2 == 0), 2, 3, None, "support function"),
    ],
)
def test_responses_outside_the_support(family, good, bad, trials, message):
    resolve(family).check_response([good, good], trials, "visits")
    with pytest.raises(InputError, match=message) as error:
        resolve(family).check_response([good, bad], trials, "visits")
    assert "'visits'" in str(error.value) and "1 of 2 rows" in str(error.value)


def test_counts_are_not_silently_wrapped_as_continuous():
    family = families.zero_inflated(Family(jax.scipy.stats.poisson.logpmf, "log"))
    with pytest.raises(InputError, match="discrete=True"):
        family.check_response([0, 3, 1], None, "visits")


def test_own_functions_receive_what_they_name():
    family = Family(lambda eta, trials, y, *, b, **rest: (eta, trials, y, b, rest), params={"a": "log", "b": "logit"})
    assert family.uses_trials and family.extra_names == ("a", "b")
    assert family.log_density(2.0, 0.5, (0.0, 0.0), 9.0) == (0.5, 9.0, 2.0, 0.5, {"a": 1.0})
    assert family.log_density(2.0, 0.5, (0.0, 0.0))[1] == 1.0
    normal = Family(jax.scipy.stats.norm.logpdf, "sqrt", {"scale": "sqrt"})
    assert float(normal.log_density(1.0, 2.0, (3.0,))) == pytest.approx(stats.norm.logpdf(1, 4, 9))
    assert not normal.has_mean and normal.expected(2.0, (3.0,)) == 4.0


def test_weights_multiply_except_where_they_are_precisions():
    gaussian, gamma = families.gaussian(), families.gamma("identity")
    assert float(gaussian.log_density(1.0, 2.0, (0.0,), None, 4.0)) == pytest.approx(stats.norm.logpdf(1, 2, 0.5))
    assert gaussian.log_density(1.0, 2.0, (0.3,), None, 0.0) == 0
    assert gaussian.var(2.0, (0.0,), None, 4.0) == 0.25
    assert float(gamma.log_density(1.0, 2.0, (0.0,), None, 4.0)) == pytest.approx(4 * stats.expon.logpdf(1, 0, 2))


@pytest.mark.parametrize(
    ("name", "link", "y", "eta"),
    [
        ("poisson", "identity", 0.0, -0.1),
        ("poisson", "sqrt", 0.0, -0.1),
        ("nbinom2", "identity", 0.0, -0.1),
        ("quasipoisson", "identity", 0.0, -0.1),
        ("tweedie", "identity", 0.0, -0.1),
        ("hurdle(poisson)", "identity", 0.0, -0.1),
        ("binomial", "log", 0.0, 0.1),
        ("binomial", "log", 1.0, 0.1),
        ("binomial", Link(lambda eta: eta), 0.0, -0.1),
        ("gamma", "inverse", 1.0, -0.1),
        ("inverse_gaussian", "identity", 1.0, -0.1),
    ],
)
def test_an_impossible_mean_has_no_density(name, link, y, eta):
    family = resolve(name, link)
    assert not jax.jit(family.log_density)(y, eta, (0.0,) * len(family.extra_names)) > -np.inf


@pytest.mark.parametrize("name", ["gaussian", "gamma", "inverse_gaussian", "quasipoisson", "quasibinomial"])
def test_dispersion_scales_the_deviance_and_the_variance(name):
    family = resolve(name, "identity")

    @jax.jit
    def measure(raw):
        gain = family.log_density(0.6, 0.6, raw) - family.log_density(0.6, 0.2, raw)
        information = -jax.hessian(family.log_density, 1)(0.2, 0.2, raw)
        return family.unit_deviance(0.6, 0.2, raw) / (2 * gain), information * family.var(0.2, raw)

    np.testing.assert_allclose(measure((family.raw_dispersion(2.5),)), [2.5, 1.0], rtol=1e-12)


@pytest.mark.parametrize(
    ("family", "y", "raw", "trials", "expected"),
    [  # at mu = 0.4, from the textbook formulas
        (families.poisson(), 0.0, (), None, 0.8),
        (families.poisson(), 3.0, (), None, 6 * np.log(7.5) - 5.2),
        (families.binomial(), 5.0, (), 5.0, -10 * np.log(0.4)),
        (families.binomial(), 1.0, (), 5.0, 2 * np.log(0.5) + 8 * np.log(4 / 3)),
        (families.nbinom2(), 3.0, (0.0,), None, 6 * np.log(7.5) - 8 * np.log(4 / 1.4)),
        (families.tweedie(), 0.0, (1.0, 0.0), None, 4 * 0.4**0.5),
        (families.tweedie(), 3.0, (1.0, 0.0), None, 4 * (3**0.5 - 0.4**0.5) ** 2 / 0.4**0.5),
        (families.quasi("log", "mu^2"), 0.0, (0.0,), None, 0.0),
        (families.quasi("log", "mu^3"), 2.0, (0.0,), None, 8.0),
    ],
)
def test_unit_deviances(family, y, raw, trials, expected):
    deviance = jax.jit(lambda mu: family.unit_deviance(y, family.link.forward(mu), raw, trials))(0.4)
    assert float(deviance) == pytest.approx(expected, rel=1e-12)


def test_zero_still_pulls_on_the_mean_under_variance_mu_squared():
    assert jax.grad(families.quasi("log", "mu^2").log_density, 1)(0.0, -1.0, (0.0,)) == -1.0


@pytest.mark.parametrize(
    ("name", "y"), [("nbinom1", [0, 1, 40]), ("beta", [0.01, 0.6]), ("hurdle(poisson)", [0, 1, 5])]
)
def test_searched_deviance_is_measured_from_the_best_mean(name, y):
    family, etas = resolve(name), np.r_[0.0, -40.0, np.linspace(-6, 6, 24_001)]

    def both(y):
        densities = jax.vmap(lambda eta: family.log_density(y, eta, (0.7,)))(etas)
        return family.unit_deviance(y, 0.0, (0.7,)), 2 * (densities.max() - densities[0])

    np.testing.assert_allclose(*jax.jit(jax.vmap(both))(np.array(y, dtype=float)), atol=1e-5)


def test_ordinal_thresholds_and_level_probabilities():
    family, raw = families.ordinal().with_levels(4), (-1.0, 0.0, np.log(2))
    assert family.extra_names == ("thresholds",) * 3
    np.testing.assert_allclose(family.natural(raw)["thresholds"], [-1, 0, 2], atol=1e-15)
    expected = np.diff(stats.logistic.cdf([-np.inf, -1, 0, 2, np.inf], loc=0.5))
    np.testing.assert_allclose(jax.jit(family.level_probabilities)(0.5, raw), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("inverse", "eta"),
    [
        (lambda eta: jnp.exp(-jnp.exp(-eta)), [-3.0, 0.0, 0.4, 9.0]),
        (lambda eta: 1 / eta, [-2.0, 1e-6, 0.3, 1e5]),
        (lambda eta: eta**2, [1e-3, 7.0]),
        (lambda eta: jnp.sqrt(3 + eta), [-2.9, 1e8]),
    ],
)
def test_the_forward_link_is_found_numerically(inverse, eta):
    round_trip = jax.value_and_grad(lambda eta: Link(inverse).forward(inverse(eta)))
    found, slope = jax.jit(jax.vmap(round_trip))(np.array(eta))
    np.testing.assert_allclose(found, eta, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(slope, 1.0, rtol=1e-8)


def test_own_link_at_and_beyond_the_ends_of_its_range():
    link = Link(lambda eta: jnp.exp(-jnp.exp(-eta)))
    assert np.isnan(jax.jit(link.forward)(np.array([-0.5, 1.5]))).all()
    certain = jax.vmap(jax.value_and_grad(families.binomial(link).log_density, 1))
    np.testing.assert_allclose(jax.jit(certain)(np.array([0.0, 1.0]), np.array([-9.0, 50.0])), 0.0, atol=1e-15)
    assert link.unitless and not resolve_link("sqrt").unitless


def test_own_family_is_unpickled_once_so_that_a_worker_compiles_it_once():
    family = families.hurdle(logistic(link=Link(lambda eta: 2 * eta)))
    first, second = (pickle.loads(cloudpickle.dumps(family)) for _ in range(2))
    assert first == second
    assert first.log_density(1.0, 0.2, (0.1, 0.3)) == family.log_density(1.0, 0.2, (0.1, 0.3))


def test_own_parts_must_be_passed_again_to_rebuild():
    link, own = Link(lambda eta: 2 * eta, name="double"), logistic(name="logistic")
    wrapped, relinked = families.hurdle(own), families.poisson(link)
    assert from_spec(to_spec(wrapped), family=own) == from_spec(to_spec(wrapped), family=wrapped) == wrapped
    assert from_spec(to_spec(relinked), link=link) == from_spec(to_spec(relinked), family=relinked) == relinked
    with pytest.raises(InputError, match="your own family 'logistic'"):
        from_spec(to_spec(wrapped))
    with pytest.raises(InputError, match="your own link 'double'"):
        from_spec(to_spec(relinked))
    with pytest.raises(InputError, match="not the family of this fit"):
        from_spec(to_spec(wrapped), family="gaussian")
    with pytest.raises(InputError, match="used the link 'log'"):
        from_spec(to_spec(families.poisson()), link="sqrt")


def test_mgcvs_names_for_families_are_understood():
    found = [resolve(name).name for name in ("nb()", "tw()", "betar(link = 'probit')", "scat")]
    assert found == ["nbinom2", "tweedie", "beta", "student"]
