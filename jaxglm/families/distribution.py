"""Calling a family's functions: each quantity of one observation, from its predictor and its raw parameters."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.errors import ConcretizationTypeError, TracerArrayConversionError

from jaxglm.errors import InputError
from jaxglm.families.links import Link
from jaxglm.families.signature import LEADING, Call
from jaxglm.families.special import Real, log1mexp
from jaxglm.families.traits import Traits

Raw = tuple[Real, ...]
"""The extra parameters on their link scales, one for each of `Family.extra_names`, and then `Family.columns`."""


class Distribution:
    """The part of a `Family` that computes."""

    name: str
    link: Link
    traits: Traits
    extra_names: tuple[str, ...]
    columns: tuple[str, ...]
    response_width: int
    _params: dict[str, Link]
    _calls: dict[str, Call]

    @property
    def params(self) -> dict[str, Link]:
        """The link of each extra parameter, in order."""
        return dict(self._params)

    @property
    def inner(self) -> Self:
        """The family that a combinator wraps. Only a combinator has one."""
        assert self.traits.inner is not None
        return self.traits.inner

    @property
    def quasi(self) -> bool:
        """Whether `log_density` is only an extended quasi-likelihood."""
        return self.traits.variance_function is not None

    @property
    def ordinal(self) -> bool:
        """Whether y is the 0-based code of an ordered level."""
        return self.traits.constructor == "ordinal"

    @property
    def nominal(self) -> bool:
        """Whether each threshold of an ordinal family is an extra parameter of its own, named like `1|2`."""
        return self.ordinal and self.traits.labels is not None

    @property
    def multinomial(self) -> bool:
        """Whether y is the 0-based code of an unordered level, or a count for each level."""
        return self.traits.constructor == "multinomial"

    @property
    def has_levels(self) -> bool:
        """Whether `level_probabilities` is available."""
        return self.ordinal or self.multinomial

    @property
    def has_cdf(self) -> bool:
        """Whether `distribution`, `log_distribution` and `log_survival` are available, from any one of them."""
        return any(role in self._calls for role in ("cdf", "logcdf", "logsf"))

    @property
    def has_tails(self) -> bool:
        """Whether both `logcdf` and `logsf` were given, so that both tails keep their digits and derivatives."""
        return "logcdf" in self._calls and "logsf" in self._calls

    has_sample = property(lambda self: "sample" in self._calls, doc="Whether `draw` is available.")
    has_mean = property(lambda self: "mean" in self._calls, doc="Whether `expected` is known to be the mean of y.")
    has_variance = property(lambda self: "variance" in self._calls, doc="Whether `var` is available.")
    has_quantile = property(lambda self: "quantile" in self._calls, doc="Whether `quantile` is available.")
    has_deviance = property(lambda self: "deviance" in self._calls, doc="Whether `unit_deviance` is available.")

    def natural(self, raw: Raw) -> dict[str, Real]:
        """The extra parameters on their natural scales."""
        return {name: self._natural(name, raw) for name in self._params}

    def _natural(self, name: str, raw: Raw) -> Real:
        if self.ordinal and not self.nominal:
            return self.thresholds(raw)
        return self._params[name].inverse(raw[self.extra_names.index(name)])

    def thresholds(self, raw: Raw) -> Real:
        """An ordinal family's thresholds, along a new last axis.

        If they are nominal, `raw` holds them. Otherwise it holds the first and then the logs of the gaps between them.
        """
        if self.nominal:
            return jnp.stack(jnp.broadcast_arrays(*raw), axis=-1)
        steps = jnp.broadcast_arrays(raw[0], *map(jnp.exp, raw[1:]))
        return jnp.cumsum(jnp.stack(steps, axis=-1), axis=-1)

    def column(self, name: str, raw: Raw) -> Real:
        """The values of one of the family's columns."""
        return raw[len(self.extra_names) + self.columns.index(name)]

    def inner_raw(self, raw: Raw) -> Raw:
        """The part of a combinator's `raw` that belongs to the family that it wraps."""
        extras = (raw[self.extra_names.index(name)] for name in self.inner.extra_names)
        return (*extras, *(self.column(name, raw) for name in self.inner.columns))

    def link_value(self, eta: Real, raw: Raw) -> Real:
        """What the link turns into mu: eta itself, or the value of a curve whose first parameter it is."""
        inner, curve = self.traits.inner, self.traits.curve
        if inner is None:
            return eta
        if curve is None:
            return inner.link_value(eta, self.inner_raw(raw))
        other_parameters = raw[: len(self.traits.means) - 1]
        return curve(eta, *other_parameters, *raw[len(self.extra_names) + len(inner.columns) :])

    def raw_dispersion(self, value: Real) -> Real:
        """The raw value of the `dispersion` parameter at which R's dispersion is `value`."""
        with np.errstate(divide="ignore"):
            return self.traits.dispersion_power * np.log(value)

    def at_precision(self, raw: Raw, log_weight: Real) -> Raw:
        """`raw` for a row whose dispersion is divided by its weight."""
        j = self.extra_names.index(str(self.traits.dispersion))
        return (*raw[:j], raw[j] - self.traits.dispersion_power * log_weight, *raw[j + 1 :])

    def _apply(self, role: str, eta: Real, raw: Raw, trials: Real, weight: Real = None, **given: Real) -> Real:
        """Call one of the family's functions, computing only the arguments that it names."""
        if role not in self._calls:
            raise InputError(self._missing(role))
        if self.traits.precisions and weight is not None:
            raw = self.at_precision(raw, jnp.log(jnp.where(weight > 0, weight, 1.0)))
        given.update(eta=eta, raw=raw, link=self.link, family=self)
        given.update(trials=1.0 if trials is None else trials, weights=1.0 if weight is None else weight)

        def value_of(name: str) -> Real:
            if name in given:
                return given[name]
            if name == "mu":
                return self.link.inverse(eta)
            return self._natural(name, raw) if name in self._params else self.column(name, raw)

        try:
            return self._calls[role](value_of)
        except (TracerArrayConversionError, ConcretizationTypeError) as error:
            raise InputError(
                f"The {self.name} family's {role} must be written in JAX: use jax.numpy and jax.scipy in place of "
                "NumPy, SciPy and math, and jnp.where in place of `if`."
            ) from error

    def _missing(self, role: str) -> str:
        problem = f"The {self.name} family has no {role} function"
        if self.quasi:
            return f"{problem}: it gives a mean and a variance but no distribution. Try nbinom2 or betabinomial."
        if self.multinomial:
            return f"{problem}, since its levels have no order. Use their probabilities, from predict(type='probs')."
        return f"{problem}. Add one: Family(..., {role}=lambda {', '.join(LEADING[role])}, ...: ...)."

    def log_density(self, y: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """The weighted log-density of one observation, with every constant; NaN or -inf at an impossible eta."""
        value = self._apply("logpdf", eta, raw, trials, weight, y=y)
        if weight is None or self._calls["logpdf"].names("weights"):
            return value
        return (jnp.sign(weight) if self.traits.precisions else weight) * value

    def draw(self, key: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """One response for each element of the array `eta`. If it has several columns, they make a new first axis."""
        shape = jnp.shape(eta)
        raw = tuple(jnp.broadcast_to(value, shape) for value in raw)
        draws = jnp.asarray(self._apply("sample", eta, raw, trials, weight, key=key), dtype=float)
        if draws.shape != (shape if self.response_width == 1 else (self.response_width, *shape)):
            advice = f" Return jnp.stack of the response's {self.response_width} columns." * (self.response_width > 1)
            raise InputError(
                f"The {self.name} family's sample returned shape {draws.shape}; mu has shape {shape}.{advice}"
            )
        return draws

    def expected(self, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """The mean of one observation, which is a count where there are trials. Without `mean`, mu stands for it."""
        if self.has_mean:
            return self._apply("mean", eta, raw, trials, weight)
        return self.link.inverse(eta) if trials is None else trials * self.link.inverse(eta)

    def var(self, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """The variance of one observation. The weight enters only where it is a precision (`uses_weights`)."""
        return self._apply("variance", eta, raw, trials, weight)

    def distribution(self, y: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """P(Y <= y) for one observation."""
        if self.has_cdf and "cdf" not in self._calls:
            return jnp.exp(self.log_distribution(y, eta, raw, trials, weight))
        return self._apply("cdf", eta, raw, trials, weight, y=y)

    def log_distribution(self, y: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """log P(Y <= y) for one observation."""
        if "logcdf" in self._calls:
            return self._apply("logcdf", eta, raw, trials, weight, y=y)
        if "logsf" in self._calls and "cdf" not in self._calls:
            return log1mexp(-self._apply("logsf", eta, raw, trials, weight, y=y))
        return jnp.log(self._apply("cdf", eta, raw, trials, weight, y=y))

    def log_survival(self, y: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """log P(Y > y) for one observation."""
        if "logsf" in self._calls:
            return self._apply("logsf", eta, raw, trials, weight, y=y)
        return log1mexp(-self.log_distribution(y, eta, raw, trials, weight))

    def quantile(self, p: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """The least y with P(Y <= y) >= p for one observation, from the family's own `quantile`."""
        return self._apply("quantile", eta, raw, trials, weight, probability=p)

    def unit_deviance(self, y: Real, eta: Real, raw: Raw = (), trials: Real = None, weight: Real = None) -> Real:
        """The weighted deviance of one observation; for R's families, R's, which is free of the dispersion."""
        value = self._apply("deviance", eta, raw, trials, weight, y=y)
        return value if weight is None or self._calls["deviance"].names("weights") else weight * value

    def level_probabilities(self, eta: Real, raw: Raw) -> Real:
        """The probability of each level of an ordinal or multinomial response, along a new last axis."""
        if self.multinomial:
            return jax.nn.softmax(jnp.stack(jnp.broadcast_arrays(0.0, eta, *raw), axis=-1))
        if not self.ordinal:
            raise InputError(f"The {self.name} family has no levels; only ordinal and multinomial do.")
        codes = np.arange(len(raw) + 1.0)
        return jnp.exp(self.log_density(codes, jnp.expand_dims(eta, -1), tuple(jnp.expand_dims(r, -1) for r in raw)))
