"""`log_prior=`: the caller's function of the named parameters, as a penalty on the solver's x."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jax.tree_util import register_dataclass

from jaxglm.design import Levels
from jaxglm.design.table import suggest
from jaxglm.errors import InputError
from jaxglm.fitting.naming import MEAN, natural_values, parameters_of
from jaxglm.model.problem import Problem
from jaxglm.runtime.programs import program, snapshot

NOT_TRACEABLE = (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError)

_LEAST_SD = 1e-5  # as a share of the SD at the start


class Named(dict):
    """Parameters by name, for the caller's function."""

    def __missing__(self, name: Any) -> Any:
        hint, known = suggest(str(name), list(self)), Levels(list(self)).preview(40)
        raise InputError(f"There is no parameter {name!r}.{hint} The parameters are {known}.")


class TracedPrior:
    """The caller's function as it behaved at the time of the fit, so that a variable which it reads may change later.

    Attributes:
        reads: The names on which its value depends.
    """

    def __init__(self, function: Callable[[Named], Any], names: Sequence[str]) -> None:
        if not callable(function):
            raise InputError(
                f"log_prior must be a function of the named parameters, such as lambda p: -p['x'] ** 2 / 2, not "
                f"{function!r:.80}."
            )
        self.function, self.names = function, tuple(names)
        try:
            self._traced = snapshot(self._one_number, *[jax.ShapeDtypeStruct((), jnp.float64)] * len(names))
        except NOT_TRACEABLE as error:
            raise InputError(
                "log_prior must be differentiable by JAX: write jax.numpy.log and jax.scipy.stats, not NumPy's or "
                "SciPy's, and jax.numpy.where in place of an if."
            ) from error
        jaxpr = self._traced.jaxpr
        used = {id(var) for var in (*jaxpr.outvars, *(var for equation in jaxpr.eqns for var in equation.invars))}
        self.reads = tuple(name for name, var in zip(names, jaxpr.invars) if id(var) in used)
        self._identity = (id(function), self.names, str(jaxpr), *(values.tobytes() for values in self._traced.consts))

    def _one_number(self, *values: Array) -> Array:
        found = self.function(Named(zip(self.names, values)))
        if not isinstance(found, int | float | np.number | np.ndarray | Array) or np.size(found) != 1:
            given = f"shape {found.shape}" if hasattr(found, "shape") else type(found).__name__
            raise InputError(f"log_prior must return one number, the sum of its terms, but it returned {given}.")
        return jnp.asarray(found, float).reshape(())

    def __call__(self, values: Array) -> Array:
        """From the values of `reads`."""
        known = dict(zip(self.reads, values))
        return jaxpr_as_fun(self._traced)(*(known.get(name, np.float64(0)) for name in self.names))[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedPrior) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return TracedPrior, (self.function, self.names)


@register_dataclass
@dataclass(frozen=True)
class LogPrior:
    """Minus the caller's log prior, as `Problem.penalty`.

    Attributes:
        maps: For each predictor, from its part of x to the coefficients that are read. An aliased or dropped one is 0.
        places: Of the parameters that are read, in `natural_values` under these maps.
        kinds: Their `Parameter.kind`.
    """

    maps: tuple[Any, ...]
    prior: TracedPrior = field(metadata={"static": True})
    places: tuple[int, ...] = field(metadata={"static": True})
    kinds: tuple[str, ...] = field(metadata={"static": True})

    @staticmethod
    def of(function: Any, setup: Any) -> "LogPrior":
        """For the parameters of a `Setup`."""
        rows, problem = parameters_of(setup), setup.problem
        prior = TracedPrior(function, [row.name for row in rows])
        rows = [row for row in rows if row.name in prior.reads]  # the coefficients come first
        maps = _coefficient_maps(setup, prior.reads)
        shift = sum(len(own) - own.shape[1] for own in maps)
        places = tuple(j if row.kind == "coef" else row.position + shift for j, row in enumerate(rows))
        found = LogPrior(maps, prior, places, tuple(row.kind for row in rows))
        if problem.border and found.reads_coefficients and set(found.kinds) != {"coef"}:
            _check_separate(found)
        return found

    @property
    def reads_coefficients(self) -> bool:
        return "coef" in self.kinds

    def for_columns(self, setup: Any) -> "LogPrior":
        """For another choice among the same columns."""
        return replace(self, maps=_coefficient_maps(setup, self.prior.reads))

    def after(self, mappings: Sequence[Any]) -> "LogPrior":
        """For other coefficients of each predictor, which these matrices turn into the present ones."""
        return replace(self, maps=tuple(own @ mapping for own, mapping in zip(self.maps, mappings)))

    def values(self, problem: Problem, x: Array) -> Array:
        """Of the parameters that are read."""
        places, n_theta = np.array(self.places, int), len(problem.positions.theta)
        # A correlation between effects that are exactly 0 is NaN, and would spoil the gradient even if it is not read.
        values = natural_values(problem, self.maps, x + 1e-30 * (np.arange(len(x)) >= len(x) - n_theta))[places]
        if "sd" not in self.kinds:
            return values
        # An SD is the size of a parameter that may have either sign, so a prior with a slope at 0 has a corner there.
        # Rounding it off lets the search converge.
        is_sd = np.equal(self.kinds, "sd")
        usual = natural_values(problem, self.maps, jnp.append(x[: len(x) - n_theta], problem.theta_start()))[places]
        floors = _LEAST_SD * jax.lax.stop_gradient(usual)
        return jnp.where(is_sd, jnp.sqrt(jnp.where(is_sd, values**2 + floors**2, 1)), values)

    def __call__(self, problem: Problem, x: Array) -> Array:
        return -self.prior(self.values(problem, x))


def _coefficient_maps(setup: Any, reads: tuple[str, ...]) -> tuple[np.ndarray, ...]:
    rows, maps = [row for row in parameters_of(setup) if row.kind == "coef" and row.name in reads], []
    for owner, columns, positions in zip([MEAN, *setup.submodel_names], setup.columns, setup.problem.positions.coefs):
        places = [row.position - positions[0] if row.position >= 0 else -1 for row in rows if row.owner == owner]
        maps.append(np.pad(columns.to_coef, [(0, 1), (0, 0)])[places])
    return tuple(maps)


def _check_separate(found: LogPrior) -> None:
    """Coefficients that are integrated out have their own search, which the other parameters' cannot follow."""
    is_coef = np.equal(found.kinds, "coef")
    links = _hessians(np.random.default_rng(0).uniform(0.1, 0.9, (4, len(is_coef))), prior=found.prior)
    if np.nan_to_num(links)[:, is_coef][:, :, ~is_coef].any():
        raise InputError(
            "Where the coefficients are integrated out, as in a gam or by glmer's reml=True, log_prior must be a sum "
            "of a part for the coefficients and a part for the other parameters. Write it so, with a number for the "
            "scale of the coefficients' prior."
        )


@program
def _hessians(points: Array, *, prior: TracedPrior) -> Array:
    return jax.vmap(jax.hessian(prior))(points)
