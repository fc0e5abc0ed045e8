"""A call of a fitting function, without its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from jaxglm.design import Design, Formula, build, parse
from jaxglm.design.sources import snapshot
from jaxglm.design.table import suggest
from jaxglm.errors import InputError
from jaxglm.families import Family, resolve
from jaxglm.habits import model_advice
from jaxglm.model.covariances import STRUCTURES, Covariance


@dataclass(frozen=True, eq=False)
class Specification:
    """A call of `lm`, `glm`, `lmer` or `glmer` (its `kind`), without the data."""

    kind: str
    formula: Formula
    family: Family
    submodels: dict[str, str] | None = None
    firth: bool = False
    reml: bool = False
    nagq: int | str = "auto"
    weights: Any = field(default=None, repr=False)
    offset: Any = field(default=None, repr=False)
    contrasts: Any = None
    functions: dict[str, Any] | None = None
    missing: str = "drop"
    start: Any = None
    max_iter: int | None = None
    fixed: dict[str, float] | None = None
    correlation: Any = None
    relmat: Any = field(default=None, repr=False)
    knots: Any = None
    select: bool = False
    log_prior: Any = None

    @staticmethod
    def of(kind: str, formula: str | Formula, family: Any, link: Any = None, /, **options: Any) -> "Specification":
        if unknown := options.keys() - _OPTIONS:
            listed = f"The options are {', '.join(sorted(_OPTIONS))}."
            raise InputError(f"There is no option {min(unknown)}.{model_advice(min(unknown))} {listed}")
        formula = formula if isinstance(formula, Formula) else parse(formula)
        for name in options.keys() & {"weights", "offset", "contrasts", "start", "submodels"}:
            options[name] = snapshot(options[name])  # a refit must not see the caller's later changes
        if isinstance(options.get("functions"), Mapping):
            options["functions"] = dict(options["functions"])
        return Specification(kind, formula, resolve(family, link), **options)

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OPTIONS}

    def design_on(self, data: Any, subset: np.ndarray | None) -> Design:
        options = {name: getattr(self, name) for name in ("submodels", "weights", "offset", "contrasts", "functions")}
        over_steps = {bar.structure for bar in self.formula.random if self.structure(bar.structure).over_steps}
        return build(self.formula, data, missing=self.missing, subset=subset, over_steps=over_steps, **options)

    def structure(self, name: str) -> Covariance:
        """The covariance structure that the formula calls by this name."""
        found = self.functions.get(name) if isinstance(self.functions, Mapping) else None
        found = STRUCTURES.get(name) if found is None else found
        if not isinstance(found, Covariance):
            hint = model_advice(name) or suggest(name, list(STRUCTURES))
            raise InputError(
                f"{name} is no known covariance structure.{hint} Choose from "
                f"{', '.join(STRUCTURES)}, or pass your own as functions={{{name!r}: jg.Covariance(factor, start)}}."
            )
        return found

    @property
    def is_mixed(self) -> bool:
        return bool(self.formula.random)

    @property
    def is_linear(self) -> bool:
        """Whether the model is Gaussian with the identity link and one residual SD."""
        return self.family.is_linear and not self.submodels

    @property
    def is_classical(self) -> bool:
        """Whether R's `lm`, `glm` or `glm.nb` would fit it, so that their conventions apply."""
        return self.family.classical and not self.is_mixed and not self.submodels

    @property
    def has_pearson_dispersion(self) -> bool:
        """Whether the dispersion comes from the residuals, so that tests are t and F on `df_resid`."""
        return self.is_classical and self.family.dispersion is not None

    def __post_init__(self) -> None:
        if self.formula.random and self.kind in ("lm", "glm"):
            raise InputError(f"{self.formula.random[0].label} is a random effect: use jg.{self.kind}er.")
        if not self.formula.random and self.kind in ("lmer", "glmer"):
            raise InputError(f"The formula has no random effect, such as (1 | g). Add one, or use jg.{self.kind[:-2]}.")
        if self.max_iter is not None and not (isinstance(self.max_iter, int | np.integer) and self.max_iter > 0):
            raise InputError(f"max_iter must be a positive whole number, not {self.max_iter!r}.")
        for name in ("reml", "firth"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.firth and (self.formula.random or self.family.extra_names or not self.family.classical):
            raise InputError("firth=True is for glm with the binomial or poisson family.")


_OPTIONS = {f.name for f in fields(Specification)} - {"kind", "formula", "family"}
