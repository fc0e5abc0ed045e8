"""`jg.mle`: estimates, intervals and tests from any log-likelihood of named parameters."""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from jaxglm.display.results import Result
from jaxglm.display.tables import Table
from jaxglm.errors import ConvergenceWarning, InputError, check_choice, warn
from jaxglm.fitting import NOT_TRACEABLE, Named
from jaxglm.inference.intervals.delta_method import element_names, propagate
from jaxglm.inference.intervals.profile_curves import Profile, Searched, chosen
from jaxglm.inference.limits import critical_value
from jaxglm.jax_layer.mle_search import Maximiser
from jaxglm.runtime.trust_region import Landscape, Scale, linear_quantity

_TESTS = {"wald": "wald", "score": "score", "rao": "score", "lrt": "lrt", "chisq": "lrt"}


def mle(
    loglik: Callable[[dict[str, Any]], Any],
    start: Mapping[str, Any],
    *,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    max_iter: int = 1000,
) -> "MLE":
    """Maximise a log-likelihood: `jg.mle(lambda p: binom.logpmf(8, 10, p["phi"]), start={"phi": 0.5})`.

    Args:
        loglik: A pure JAX function of a dict of parameters. An array that it returns is summed. It may be NaN or
            -inf outside the parameter space. It runs in 64 bits whatever JAX's setting.
        start: A number or an array for each parameter, inside the parameter space.
        bounds: `(low, high)` for any parameter whose range `loglik` does not enforce, with None for no limit. Those
            of `jax.scipy.stats` mostly do not.
        max_iter: The most evaluations that one search may take.
    """
    if not callable(loglik):
        raise InputError(f"loglik must be a function of a dict of parameters, not {loglik!r}.")
    if not isinstance(start, Mapping | pd.Series) or len(start) == 0:
        raise InputError(f"start must give each parameter a value, as in {{'phi': 0.5}}, not {start!r}.")
    if not (isinstance(max_iter, int | np.integer) and max_iter > 0):
        raise InputError(f"max_iter must be a positive whole number, not {max_iter!r}.")
    values = {name: _numbers(name, value) for name, value in start.items()}
    limits = _limits(values, {} if bounds is None else bounds)

    def total(p: dict[str, Any]) -> Any:
        inside = [((low <= p[name]) & (p[name] <= high)).all() for name, (low, high) in limits.items()]
        return jnp.where(jnp.array(inside, bool).all(), jnp.sum(jnp.asarray(loglik(p), float)), jnp.nan)

    try:
        return MLE(total, values, max_iter)
    except (*NOT_TRACEABLE, jax.errors.TracerIntegerConversionError) as error:
        raise InputError(
            "loglik must be traceable by JAX: use jax.numpy and jax.scipy in place of numpy, scipy and math, and "
            "jnp.where in place of an if on a parameter."
        ) from error


def _limits(start: dict[str, np.ndarray], bounds: Any) -> dict[str, tuple[float, float]]:
    try:
        limits = {
            name: (-math.inf if low is None else float(low), math.inf if high is None else float(high))
            for name, (low, high) in bounds.items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"bounds must give a (low, high) pair of numbers by name, as in {{'phi': (0, 1)}}, not {bounds!r}."
        ) from error
    for name, (low, high) in limits.items():
        if not np.all((low <= (value := Named(start)[name])) & (value <= high)):
            raise InputError(f"The start of {name}, {value}, is not between its bounds {low:g} and {high:g}.")
    return limits


def _numbers(name: Any, value: Any) -> np.ndarray:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not (isinstance(name, str) and array.size and np.isfinite(array).all()):
        raise InputError(f"Each parameter needs a text name and finite numbers, but {name!r} has {value!r}.")
    return array


class MLE(Result):
    """The result of `mle`. An array's elements are named `b[0]`, `b[1]`.

    Attributes:
        coef: The estimates; infinite where the likelihood keeps rising as a parameter grows.
        params: The same, as a dict shaped like `start`.
        se: Standard errors from the observed information; NaN for a parameter on a boundary or not identified.
        vcov: The covariance of the estimates.
        loglik: The maximum.
        aic: Akaike's criterion.
        converged: Whether a maximum was reached.
        boundary: The parameters that ended on the edge of the domain, or at infinity.
    """

    def __init__(self, loglik: Callable[[dict[str, Any]], Any], start: dict[str, np.ndarray], max_iter: int) -> None:
        self._shapes = {name: value.shape for name, value in start.items()}
        names = pd.Index([label for item in self._shapes.items() for label in element_names(*item)], object)
        x = np.concatenate([value.ravel() for value in start.values()])
        self._maximiser = Maximiser(lambda x: loglik(self._unflatten(x)), x, max_iter)
        self._check_start(x)
        self._best = best = self._maximiser.maximum(x, np.ones(len(x), bool))

        x, edge = best.at.x, best.edge
        covariance, flat = _invert(best.at.hessian, ~edge)
        # At a maximum the last step changes nothing. On the way to infinity it changes the curvature severalfold.
        onward, _ = _invert(self._maximiser.surface(x + best.step).hessian, ~edge)
        self._running = (
            best.converged & ~flat & (np.diagonal(onward) > 1.3 * np.diagonal(covariance)) & (best.step * x > 0)
        )
        known = best.converged & ~(edge | flat | self._running)
        values = np.where(edge, [_rounded(*pair) for pair in zip(x, self._maximiser.size(x))], x)

        self.coef = pd.Series(np.where(self._running, np.copysign(np.inf, x), values), names, name="estimate")
        self.params = {name: v if v.ndim else float(v) for name, v in self._unflatten(self.coef.to_numpy()).items()}
        self.vcov = pd.DataFrame(np.where(known & known[:, None], covariance, np.nan), names, names)
        self.se = pd.Series(np.sqrt(np.diagonal(self.vcov)), names, name="se")
        self.loglik = -best.at.value
        self.aic = 2 * (len(x) - self.loglik)
        self.converged, self.boundary = best.converged, tuple(names[edge | self._running])
        self._notes = self._doubts(names[flat])
        for note in self._notes:
            warn(note, ConvergenceWarning)

    def _unflatten(self, x: Any) -> Named:
        starts = accumulate(map(math.prod, self._shapes.values()), initial=0)
        spans = [slice(*ends) for ends in pairwise(starts)]
        return Named({name: x[span].reshape(shape) for (name, shape), span in zip(self._shapes.items(), spans)})

    def _check_start(self, x: np.ndarray) -> None:
        if not self._maximiser.surface(x).finite:
            shown = ", ".join(f"{name} = {value}" for name, value in self._unflatten(x).items())
            raise InputError(
                f"The log-likelihood or one of its first two derivatives is not finite at the start ({shown}). Start "
                "inside the parameter space, and check the data for missing or impossible values."
            )

    def _doubts(self, flat: pd.Index) -> list[str]:
        if not self.converged:
            return [
                "The search did not converge, so these are not maximum-likelihood estimates. The likelihood may "
                "have no maximum or no derivative there. If a parameter has left its range, pass bounds=; otherwise "
                "try another start, or parameters that need no bounds, such as logarithms."
            ]
        edge = (
            f"The maximum lies on the boundary of the parameter space for {', '.join(self.boundary)}, so there is no "
            "standard error or Wald test. The profile interval and the likelihood-ratio test still apply."
        )
        ridge = f"The likelihood is flat along {', '.join(flat)}: the data do not identify them. Fix or remove one."
        return [edge] * bool(self.boundary) + [ridge] * bool(len(flat))

    def coef_table(self) -> pd.DataFrame:
        """`estimate, se, statistic, p_value`, for Wald tests of 0."""
        z = self.coef / self.se
        columns = {"estimate": self.coef, "se": self.se, "statistic": z, "p_value": 2 * ndtr(-z.abs())}
        return Table.of(columns, "Wald tests of 0")

    def profile(self, parm: Any = None, level: float = 0.99) -> Profile:
        """The likelihood profiles of all parameters, or of those named, out to the interval at `level`."""
        self._require_maximum()
        at, names = self._best.at, list(self.coef.index)
        size = np.where(self.se > 0, 3 * self.se, self._maximiser.size(at.x))
        likelihood = Landscape(self._maximiser.surface, at, size)

        def curve(j: int) -> Searched:
            quantity = linear_quantity((np.arange(len(size)) == j) / size[j])
            scale = Scale(quantity, lambda value: _rounded(value * size[j], size[j]))
            return Searched(names[j], likelihood, scale, [np.sign(at.x[j])] * int(self._running[j]))

        rows = chosen(names, parm)
        return Profile(self.coef.iloc[rows], [curve(j) for j in rows], level)

    def confint(self, level: float = 0.95, method: str = "profile", parm: Any = None) -> pd.DataFrame:
        """`lower` and `upper` by parameter, by "profile" or "wald"."""
        check_choice("method", method := str(method).lower(), ("profile", "wald"))
        if method == "profile":
            return self.profile(parm).confint(level)
        margin = critical_value(level) * self.se
        table = pd.DataFrame({"lower": self.coef - margin, "upper": self.coef + margin})
        return table.iloc[chosen(list(table.index), parm)]

    def delta(self, f: Callable[[dict[str, Any]], Any], level: float = 0.95) -> pd.DataFrame:
        """`estimate, se, lower, upper` for a JAX function of the parameters, which it receives as `loglik` does."""
        return propagate(lambda x: f(self._unflatten(x)), self.coef.to_numpy(), self.vcov.to_numpy(), level)

    def test(self, values: Mapping[str, Any], test: str | None = None) -> pd.DataFrame:
        """Test that some parameters have the given values, with the others estimated.

        Args:
            values: Such as `{"phi": 0.5}`, `{"b[1]": 0}`, or `{"b": 0}` for a whole array.
            test: "wald", "score" or "lrt". All three by default. The score test uses the observed information.

        Returns:
            `df, statistic, p_value`, a row for each test. One that does not exist is NaN.
        """
        if test is not None:
            check_choice("test", str(test).lower(), _TESTS)
        self._require_maximum()
        null = self._positions(values)
        held = ~np.isnan(null)
        starts = [np.where(held, null, x) for x in (self._best.at.x, self._maximiser.start)]
        ends = [self._maximiser.maximum(x, ~held) for x in starts if self._maximiser.surface(x).finite]
        if not ends:
            raise InputError(f"The log-likelihood or its derivatives are not finite at {dict(values)}.")
        end = min(ends, key=lambda end: (not end.converged, end.at.value))
        if not end.converged:
            warn("The fit under the hypothesis did not converge, so only the Wald test is given.", ConvergenceWarning)

        difference, block = (self.coef.to_numpy() - null)[held], self.vcov.to_numpy()[held][:, held]
        statistics = pd.Series(
            {
                "wald": _quadratic(difference, block),
                "score": _quadratic(end.at.gradient[~end.edge], end.at.hessian[~end.edge][:, ~end.edge]),
                "lrt": max(2 * (end.at.value + self.loglik), 0),
            }
        ).where([True, end.converged, end.converged])
        statistics = statistics if test is None else statistics[[_TESTS[str(test).lower()]]]
        columns = {"df": held.sum(), "statistic": statistics, "p_value": chdtrc(held.sum(), statistics)}
        stated = ", ".join(f"{name} = {value:g}" for name, value in zip(self.coef.index[held], null[held]))
        return Table.of(columns, f"Chi-square tests of {stated}")

    def _positions(self, values: Mapping[str, Any]) -> np.ndarray:
        """A vector of the given values, NaN elsewhere."""
        if not isinstance(values, Mapping) or not values:
            raise InputError(f"Give the values to test by name, as in {{'{self.coef.index[0]}': 0}}, not {values!r}.")
        null = np.full(len(self.coef), np.nan)
        for name, value in values.items():
            shape, array = self._shapes.get(name, ()), _numbers(name, value)
            if array.shape not in (shape, ()):
                raise InputError(f"{name} has shape {shape}, but its value to test has shape {array.shape}.")
            null[chosen(list(self.coef.index), element_names(name, shape))] = array.ravel()
        return null

    def _require_maximum(self) -> None:
        if not self.converged:
            raise InputError("The search did not converge, so there is no maximum to compare with. Try another start.")

    def summary(self) -> Table:
        """The estimates and their standard errors, under the log-likelihood and above any warnings."""
        heading = f"Maximum likelihood: log-likelihood {self.loglik:.6g}, AIC {self.aic:.6g}"
        return Table.of({"estimate": self.coef, "se": self.se}, heading, self._notes)

    def _shown(self) -> Table:
        return self.summary()


def _rounded(value: float, size: float) -> float:
    """Without the last digits, which only say how close the search came to an edge."""
    return round(float(value), 8 - math.ceil(math.log10(size))) + 0.0


def _invert(information: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse over the free entries, and those of them along which the information is not positive."""
    diagonal = np.abs(np.diagonal(information))
    scale = np.diag(np.where(diagonal > 0, diagonal, 1) ** -0.5)[:, free]
    values, vectors = np.linalg.eigh(scale.T @ information @ scale)
    positive, flat = values > 1e-13, np.zeros(len(free), bool)
    flat[free] = (vectors[:, ~positive] ** 2).sum(1) > 1e-8
    root = scale @ vectors[:, positive] / np.sqrt(values[positive])
    return root @ root.T, flat


def _quadratic(vector: np.ndarray, matrix: np.ndarray) -> float:
    """v' M^-1 v, or NaN unless M is positive definite."""
    if not np.isfinite(matrix).all():
        return math.nan
    inverse, flat = _invert(matrix, np.ones(len(vector), bool))
    return math.nan if flat.any() else float(vector @ inverse @ vector)
