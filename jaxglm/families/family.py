"""`Family`: a log-density for one observation, with its link, extra parameters and optional companions."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from jaxglm.errors import InputError
from jaxglm.families.declarations import check_functions, column_names, mean_link, parameter_links, start_pairs
from jaxglm.families.distribution import Raw
from jaxglm.families.links import Link, resolve_link
from jaxglm.families.properties import Properties
from jaxglm.families.signature import plan_call
from jaxglm.families.special import Real
from jaxglm.families.support import Support, resolve_support
from jaxglm.families.traits import Traits

__all__ = ["Family", "Raw", "Traits"]


class Family(Properties):
    """A response distribution, written as pure JAX functions of one observation.

    Each function receives what it names: `y`, `mu`, `eta`, `trials`, `weights`, `key`, `link`, the `columns`, and
    the extra parameters on their natural scales. The leading arguments shown below may go by any names. Families are
    immutable, and equal ones share compiled programs.

    Args:
        logpdf: `(y, mu, ...)`, the log-density. If it names `trials`, y counts successes and mu is a probability.
            If it names `weights` it applies them itself; otherwise a weight multiplies it.
        link: a name or a `Link`.
        params: each extra parameter's name and link, such as `{"scale": "log"}`.
        sample: `(key, mu, ...)`, one draw for each element of the array mu. Needed for simulation and bootstraps.
        mean: `(mu, ...)`, the mean of y. Without it, predictions are mu.
        variance: `(mu, ...)`, the variance of y. Needed for Pearson residuals.
        cdf: `(y, mu, ...)`, P(Y <= y). Needed for quantile residuals.
        discrete: whether y takes whole numbers, so that the density is a probability.
        support: the possible responses, as a (low, high) pair with its ends included or a NumPy predicate.
        deviance: `(y, mu, ...)`, the unit deviance. Needed for deviance residuals.
        name: shown in summaries.
        columns: columns of the table that the functions read, one number a row.
        logcdf: `(y, mu, ...)`, log P(Y <= y). Needed, with `logsf`, for `Surv()` and `truncated`.
        logsf: `(y, mu, ...)`, log P(Y > y).
        quantile: `(p, mu, ...)`, the least y with P(Y <= y) >= p. Without it, quantiles are searched for.
        response_width: the number of columns in a response written `cbind(a, b)`. One row's y is then a vector, and
            `sample` returns the columns stacked, as `jnp.stack([a, b])`.
        typical: `(y)`, one number a row from those stacked columns, for start values and plots. By default, the first.
        start: where the search starts the extra parameters, on their natural scales: a dict by name, or a JAX
            function from the whole response to such a dict. Those left out are found automatically.
        log_concave: True promises a single maximum, which spares the search its other starts.
        traits: set by the built-in families.
    """

    traits: Traits["Family"]
    support: Support
    start: Callable | tuple[tuple[str, float], ...]
    _typical: Callable | None
    _key: tuple
    _hash: int
    _token: uuid.UUID

    def __init__(
        self,
        logpdf: Callable,
        link: str | Link = "identity",
        params: Mapping[str, str | Link] | None = None,
        sample: Callable | None = None,
        mean: Callable | None = None,
        variance: Callable | None = None,
        cdf: Callable | None = None,
        discrete: bool = False,
        support: tuple[float | None, float | None] | Callable | Support | None = None,
        deviance: Callable | None = None,
        name: str | None = None,
        *,
        columns: Sequence[str] = (),
        logcdf: Callable | None = None,
        logsf: Callable | None = None,
        quantile: Callable | None = None,
        response_width: int = 1,
        typical: Callable | None = None,
        start: Mapping[str, float] | Callable | None = None,
        log_concave: bool = False,
        traits: Traits | None = None,
    ) -> None:
        traits = traits or Traits()
        # Built-in functions read `raw` by position, so their parameters and columns may have any names.
        by_name = traits.constructor is None
        links = parameter_links({} if params is None else params, by_name)
        columns = column_names(columns, links, by_name)
        optional = {"sample": sample, "mean": mean, "variance": variance, "cdf": cdf, "deviance": deviance}
        optional |= {"logcdf": logcdf, "logsf": logsf, "quantile": quantile}
        functions = {"logpdf": logpdf} | {role: f for role, f in optional.items() if f is not None}
        calls = {role: plan_call(role, function, [*links, *columns]) for role, function in functions.items()}
        check_functions(calls, links, columns, response_width)
        settings = {
            "name": name or "custom",
            "link": mean_link(link, traits.constructor),
            "discrete": bool(discrete),
            "support": resolve_support(support, bool(discrete)),
            "traits": traits,
            "start": start if callable(start) else start_pairs(start, links),
            "log_concave": bool(log_concave or traits.classical),
            "columns": columns,
            "response_width": int(response_width),
            "_typical": typical,
        }
        key = (*settings.values(), tuple(links.items()), tuple(functions.items()))
        # An ordinal family's one parameter, "thresholds", has an entry between each two neighbouring levels.
        extra_names = tuple(links) * (traits.levels - 1 if traits.levels and not traits.labels else 1)
        vars(self).update(settings, extra_names=extra_names, _params=links, _calls=calls)
        vars(self).update(_key=key, _hash=hash(key), _token=uuid.uuid4())

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Family is immutable; use with_link or build another.")

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Family) and self._key == other._key)

    def __repr__(self) -> str:
        return f"Family({self.name}, link={self.link.name}{''.join(f', {name}' for name in self._params)})"

    def __reduce__(self) -> tuple:
        return _unpickle, (self._token, self._arguments())

    def _arguments(self) -> dict[str, Any]:
        names = ("name", "link", "params", "discrete", "support", "traits", "log_concave", "columns", "response_width")
        settings = {name: getattr(self, name) for name in names}
        settings |= {"typical": self._typical, "start": self.start if callable(self.start) else dict(self.start)}
        return settings | {role: call.function for role, call in self._calls.items()}

    def _replace(self, **changes: Any) -> "Family":
        return Family(**self._arguments() | changes)

    def with_link(self, link: str | Link) -> "Family":
        """The same family under another link."""
        link = resolve_link(link)
        if link == self.link:
            return self
        if self.traits.curve is not None:
            raise InputError("A nonlinear mean has no link: write the transformation in its formula.")
        inner = self.traits.inner
        traits = replace(self.traits, inner=inner and inner.with_link(link))
        return self._replace(link=link, traits=traits)

    def with_levels(self, levels: int | Sequence[str], *, counts: bool = False, nominal: bool = False) -> "Family":
        """An ordinal or multinomial family sized for a response's levels, or their number; any other family as it is.

        Args:
            counts: a multinomial response has a column of counts for each level, rather than one level's code.
            nominal: each threshold of an ordinal family is a parameter of its own, which can have a submodel.
        """
        if not self.has_levels:
            return self
        labels = tuple(map(str, range(levels) if isinstance(levels, int | np.integer) else levels))
        if len(labels) < 2:
            raise InputError(f"The {self.name} family needs at least 2 levels, not {len(labels)}.")
        changes: dict[str, Any] = {"support": replace(self.support, high=np.inf if counts else len(labels) - 1)}
        traits = replace(self.traits, levels=len(labels), labels=labels if nominal or self.multinomial else None)
        if self.multinomial:
            names, traits = labels[2:], replace(traits, means=labels[1:])
            changes["response_width"] = len(labels) if counts else 1
        elif nominal:
            names = tuple(f"{low}|{high}" for low, high in zip(labels, labels[1:]))
            changes["start"] = {name: j + (1 - len(names)) / 2 for j, name in enumerate(names)}
        else:
            names, changes["start"] = ("thresholds",), None
        return self._replace(traits=traits, params=dict.fromkeys(names, "identity"), **changes)

    def with_precisions(self) -> "Family":
        """The family as a GLM has it, where the variance is dispersion * V(mu) / weight."""
        if self.uses_weights or not self.dispersion:
            return self
        return self._replace(traits=replace(self.traits, precisions=True))

    def typical(self, y: Any) -> Any:
        """One number a row from responses, in NumPy or traced. Those of several columns have shape (columns, rows)."""
        if self.response_width == 1:
            return y
        return y[..., 0, :] if self._typical is None else self._typical(y)

    def raw_start(self, y: Real) -> dict[int, Real]:
        """The start values that were given, on their link scales, by position in `extra_names`."""
        pairs = start_pairs(self.start(y), self._params) if callable(self.start) else self.start
        found, inner = {}, self.traits.inner
        if inner is not None:
            of_inner = inner.raw_start(y if inner.response_width == self.response_width else self.typical(y))
            found = {self.extra_names.index(inner.extra_names[j]): value for j, value in of_inner.items()}
        return found | {self.extra_names.index(name): self._params[name].forward(1.0 * value) for name, value in pairs}

    def check_response(self, y: Any, trials: Any = None, label: str = "y", columns: Sequence[Any] = ()) -> None:
        """Raise `InputError`, naming `label` and the values at fault, if the family cannot produce `y`.

        `columns` holds the rows' values of the family's columns, in order.
        """
        y = np.atleast_1d(np.asarray(y, dtype=float))
        if self.traits.check is not None:
            self.traits.check(self, y, trials, label, columns)
            return
        limit = (1.0 if trials is None else np.asarray(trials, dtype=float)) if self.uses_trials else None
        self.support.check(y, limit, label, self.name)
        base = self.base
        # Counts that were wrapped as if continuous would fit without complaint, to the wrong likelihood.
        wrapped_as_continuous = self.support.zero is not None and self.is_own and not base.discrete
        if wrapped_as_continuous and base.support.contains(np.zeros(1))[0] and np.all(y == np.rint(y)):
            raise InputError(
                f"The response {label!r} has only whole numbers, but {self.name} treats your family as continuous. "
                "For counts, build it with Family(..., discrete=True); otherwise give a support that excludes 0."
            )


@lru_cache(maxsize=64)
def _copies(token: uuid.UUID) -> list[Family]:
    return []


def _unpickle(token: uuid.UUID, arguments: dict[str, Any]) -> Family:
    """Unpickled lambdas never compare equal, so a worker keeps its first copy of a family and compiles it once."""
    copies = _copies(token)
    if not copies:
        copies.append(Family(**arguments))
    return copies[0]
