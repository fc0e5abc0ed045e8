"""R's self-starting curves, with R's names for their arguments.

Each proposes a grid of values for the parameters that do not enter linearly, from the range of its input alone. The
least-squares search solves for the others, and keeps the best.
"""

from collections.abc import Callable
from itertools import combinations, product
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxglm.fitting.curves.operations import divide, exp, multiply, plogis, power

Values = dict[str, float]


class SelfStarting(NamedTuple):
    """A curve that needs no start values.

    Attributes:
        function: Of the covariates, the last of which is `input`, and then the parameters.
        grid: From the distinct finite values of `input`, in order, to the parameters' values to try.
        mirror: For a curve that two sets of values give alike, maps either set to the conventional one.
    """

    function: Callable[..., Any]
    grid: Callable[[np.ndarray], list[Values]]
    mirror: Callable[[Values], Values] | None = None


def _asymp(input: Any, Asym: Any, R0: Any, lrc: Any) -> Any:
    return Asym + (R0 - Asym) * exp(-jnp.exp(lrc) * input)


def _asymp_off(input: Any, Asym: Any, lrc: Any, c0: Any) -> Any:
    return -Asym * jnp.expm1(-jnp.exp(lrc) * (input - c0))


def _asymp_orig(input: Any, Asym: Any, lrc: Any) -> Any:
    return _asymp_off(input, Asym, lrc, 0.0)


def _biexp(input: Any, A1: Any, lrc1: Any, A2: Any, lrc2: Any) -> Any:
    return A1 * jnp.exp(-jnp.exp(lrc1) * input) + A2 * jnp.exp(-jnp.exp(lrc2) * input)


def _fol(Dose: Any, input: Any, lKe: Any, lKa: Any, lCl: Any) -> Any:
    """Dose ke ka / Cl times (exp(-ke t) - exp(-ka t)) / (ka - ke), which is 0 / 0 where the rates meet.

    With u = (ka - ke) t the quotient is t exp(-ke t) (1 - exp(-u)) / u, and near u = 0 a series gives the last factor.
    """
    ke, ka = jnp.exp(lKe), jnp.exp(lKa)
    close = jnp.abs(ka - ke) < 0.01 * ke
    u = jnp.where(close, (ka - ke) * input, 0.0)
    series = jnp.polyval(np.cumprod([1.0, *(-1 / np.arange(2.0, 9))])[::-1], u, unroll=8)
    left = jnp.exp(-ke * input)
    quotient = jnp.where(close, input * left * series, (left - jnp.exp(-ka * input)) / jnp.where(close, 1.0, ka - ke))
    return Dose * jnp.exp(lKe + lKa - lCl) * quotient


def _fpl(input: Any, A: Any, B: Any, xmid: Any, scal: Any) -> Any:
    return A + (B - A) * plogis(input, xmid, scal)


def _gompertz(input: Any, Asym: Any, b2: Any, b3: Any) -> Any:
    return Asym * exp(multiply(-b2, power(b3, input)))


def _logis(input: Any, Asym: Any, xmid: Any, scal: Any) -> Any:
    return Asym * plogis(input, xmid, scal)


def _micmen(input: Any, Vm: Any, K: Any) -> Any:
    return Vm * divide(input, K + input)


def _weibull(input: Any, Asym: Any, Drop: Any, lrc: Any, pwr: Any) -> Any:
    return Asym - Drop * exp(multiply(-exp(lrc), power(input, pwr)))


def _span(x: np.ndarray) -> float:
    return float(x[-1] - x[0]) or 1.0


def _places(x: np.ndarray) -> np.ndarray:
    """Where a curve may turn: among the inputs, or beyond either end."""
    return np.append(np.quantile(x, [0.1, 0.3, 0.5, 0.7, 0.9]), [x[0] - _span(x) / 4, x[-1] + _span(x) / 4])


def _lengths(x: np.ndarray) -> np.ndarray:
    """Distances over which a curve may change, from the first gap between the inputs to beyond their range."""
    gap = x[1] - x[0] if len(x) > 1 else 1.0
    return np.geomspace(np.clip(gap / 2, _span(x) / 1e4, _span(x) / 30), 3 * _span(x), 10)


def _log_rates(x: np.ndarray) -> np.ndarray:
    """From the fastest to the slowest."""
    return -np.log(_lengths(x))


def _sigmoids(x: np.ndarray) -> list[tuple[float, float]]:
    """Midpoints and scales of rising and of falling curves."""
    return list(product(_places(x), _span(x) / np.array([3, 10, 40, -3, -10, -40])))


def _logistic_grid(x: np.ndarray) -> list[Values]:
    return [{"xmid": middle, "scal": scale} for middle, scale in _sigmoids(x)]


def _rate_grid(x: np.ndarray) -> list[Values]:
    return [{"lrc": rate} for rate in _log_rates(x)]


def _offset_grid(x: np.ndarray) -> list[Values]:
    zeros = x[0] + _span(x) * np.array([-1, -0.3, -0.1, 0, 0.2])
    return [{"lrc": rate, "c0": zero} for rate, zero in product(_log_rates(x), zeros)]


def _gompertz_grid(x: np.ndarray) -> list[Values]:
    return [{"b2": np.exp(middle / scale), "b3": np.exp(-1 / scale)} for middle, scale in _sigmoids(x)]


def _weibull_grid(x: np.ndarray) -> list[Values]:
    return [{"lrc": -pwr * np.log(abs(middle)), "pwr": pwr} for middle, pwr in product(_places(x), (0.5, 1, 2, 4, 8))]


def _absorption_first(p: Values) -> Values:
    return p | {"lKe": min(p["lKe"], p["lKa"]), "lKa": max(p["lKe"], p["lKa"])}


def _positive_scale(p: Values) -> Values:
    return p if p["scal"] > 0 else p | {"A": p["B"], "B": p["A"], "scal": -p["scal"]}


def _fast_phase_first(p: Values) -> Values:
    return p if p["lrc1"] > p["lrc2"] else {"A1": p["A2"], "lrc1": p["lrc2"], "A2": p["A1"], "lrc2": p["lrc1"]}


SELF_STARTING = {
    "SSasymp": SelfStarting(_asymp, _rate_grid),
    "SSasympOff": SelfStarting(_asymp_off, _offset_grid),
    "SSasympOrig": SelfStarting(_asymp_orig, lambda x: _rate_grid(np.union1d(x, [0.0]))),
    "SSbiexp": SelfStarting(
        _biexp, lambda x: [{"lrc1": a, "lrc2": b} for a, b in combinations(_log_rates(x), 2)], _fast_phase_first
    ),
    "SSfol": SelfStarting(
        _fol,
        lambda x: [{"lKa": a, "lKe": e, "lCl": e} for a, e in combinations(_log_rates(np.union1d(x, [0.0])), 2)],
        _absorption_first,
    ),
    "SSfpl": SelfStarting(_fpl, _logistic_grid, _positive_scale),
    "SSgompertz": SelfStarting(_gompertz, _gompertz_grid),
    "SSlogis": SelfStarting(_logis, _logistic_grid),
    "SSmicmen": SelfStarting(_micmen, lambda x: [{"K": half} for half in _lengths(np.union1d(x, [0.0]))]),
    "SSweibull": SelfStarting(_weibull, _weibull_grid),
}
