"""A call of a fitting function, without its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxglm.design import Design, Formula, bars_of, build, parse
from jaxglm.design.sources import as_table, snapshot
from jaxglm.design.table import suggest
from jaxglm.design.terms import Bar
from jaxglm.errors import InputError
from jaxglm.families import Family, resolve
from jaxglm.families.curve import curve_of
from jaxglm.fitting.conventions import is_classical
from jaxglm.fitting.correlation.term import CorrelationTerm, split_mmrm
from jaxglm.fitting.curves.call import read_curve
from jaxglm.fitting.level_predictors import design_for
from jaxglm.fitting.relmat import read_relmats
from jaxglm.habits import model_advice
from jaxglm.model.covariances import STRUCTURES, Covariance


@dataclass(frozen=True, eq=False)
class Specification:
    """A call of a fitting function, whose name is its `kind`, without the data."""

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
        if kind == "mmrm" and options.get("correlation") is None:
            formula, options["correlation"] = split_mmrm(formula, required=True)
        formula = formula if isinstance(formula, Formula) else parse(formula)
        for name in options.keys() & {"weights", "offset", "contrasts", "start", "submodels", "fixed", "knots"}:
            options[name] = snapshot(options[name])  # a refit must not see the caller's later changes
        options["relmat"] = read_relmats(options.get("relmat"))
        if isinstance(options.get("functions"), Mapping):
            options["functions"] = dict(options["functions"])
        return Specification(kind, formula, resolve(family, link), **options)

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OPTIONS}

    @staticmethod
    def of_curve(kind: str | None, formula: Any, family: Any, data: Any, **options: Any) -> "Specification":
        """A call of `nls` or `nlmer` (by default whichever fits), with a predictor for each parameter of the curve."""
        given = (options.get(name) for name in ("start", "submodels", "functions", "offset"))
        curve = read_curve(formula, data, family, *given)
        options |= {"start": curve.start, "submodels": curve.submodels}
        kind = kind or ("nlmer" if _bars(curve.formula, curve.submodels) else "nls")
        return Specification.of(kind, curve.formula, curve.family, **options)

    def design_on(self, data: Any, subset: np.ndarray | None, **known: Any) -> Design:
        """`known` replaces arguments of `build`, as a file does with what it has kept."""
        names = ("weights", "offset", "contrasts", "functions", "missing", "knots", "select")
        on_table = partial(
            build,
            self.formula,
            as_table(data),
            subset=subset,
            over_steps={bar.structure for bar in self.bars if self.structure(bar.structure).over_steps},
            columns=self.family.columns,
            levels={name: matrix.levels for name, matrix in (self.relmat or {}).items()},
            variables=self.term.variables if self.term else (),
            first=self.family.means[0] if curve_of(self.family) else None,
            smooths=self.kind == "gam",
            **{name: getattr(self, name) for name in names},
        )
        return design_for(self.family, self.submodels, partial(on_table, **known))

    def structure(self, name: str) -> Covariance:
        """The covariance structure that the formula calls by this name."""
        found = self.functions.get(name) if isinstance(self.functions, Mapping) else None
        found = STRUCTURES.get(name) if found is None else found
        if not isinstance(found, Covariance):
            hint = model_advice(name) or suggest(name, list(_WRITTEN))
            raise InputError(
                f"{name} is no known covariance structure.{hint} Choose from "
                f"{', '.join(_WRITTEN)}, or pass your own as functions={{{name!r}: jg.Covariance(factor, start)}}."
            )
        return found

    @cached_property
    def bars(self) -> tuple[Bar, ...]:
        """The random terms of the formula and of the submodels."""
        return _bars(self.formula, self.submodels)

    @cached_property
    def term(self) -> CorrelationTerm | None:
        """The residual correlation."""
        if self.correlation is None:
            return None
        return CorrelationTerm.read(self.correlation, self.functions, in_mmrm=self.kind == "mmrm")

    @property
    def has_residual_structure(self) -> bool:
        """Whether the likelihood is exact and Gaussian, with residuals that may be correlated or of unequal SD."""
        unequal = self.kind == "lmer" and self.submodels and not any(bar.target for bar in self.bars)
        return bool(unequal or self.kind == "gls" or self.correlation is not None)

    @property
    def is_mixed(self) -> bool:
        return bool(self.bars)

    @property
    def is_linear(self) -> bool:
        """Whether the model is Gaussian with the identity link and independent residuals of one SD."""
        has_closed_form = not (self.has_residual_structure or self.kind == "gam" and self.log_prior is not None)
        return self.family.is_linear and not self.submodels and has_closed_form

    @property
    def is_classical(self) -> bool:
        """Whether R's `lm`, `glm`, `glm.nb` or `nls` would fit it, so that their conventions apply."""
        plain = not (self.is_mixed or self.has_residual_structure or self.kind == "gam")
        return plain and is_classical(self.family, len(self.submodels or ()))

    @property
    def has_pearson_dispersion(self) -> bool:
        """Whether the dispersion comes from the residuals, so that tests are t and F on `df_resid`."""
        is_additive = self.kind == "gam" and self.family.classical and not self.submodels
        return (self.is_classical or is_additive) and self.family.dispersion not in (None, *(self.fixed or ()))

    def updated(self, formula: str | None, options: dict[str, Any]) -> "Specification":
        """With a changed formula, in which `.` is what stood there before, or other options."""
        change: Any = formula
        if self.kind == "mmrm" and formula is not None:
            change, term = split_mmrm(formula)
            options = options | {"correlation": term} if term else options
        new = self.formula if change is None else self.formula.update(change)
        same_family = not options.keys() & {"family", "link"}
        family, link = options.pop("family", self.family), options.pop("link", None)
        merged = self.options | {"start": None} | options
        mixed = {bar.group for bar in _bars(new, merged["submodels"])}
        if "relmat" not in options:  # a matrix leaves with its factor's last term
            merged["relmat"] = {name: matrix for name, matrix in (self.relmat or {}).items() if name in mixed}
        if self.kind == "gam":
            kind = self.kind
        elif self.kind in ("gls", "mmrm") or merged["correlation"] is not None:
            kind = "mmrm" if self.kind == "mmrm" and merged["correlation"] else "lmer" if mixed else "gls"
        elif self.kind in ("lm", "lmer") and same_family:
            kind = "lmer" if mixed else "gls" if merged["submodels"] else "lm"
        else:
            kind = "glmer" if mixed else "glm"
        if "reml" not in options and kind != self.kind:  # a function's default, unless there was a choice to keep
            merged["reml"] = kind in ("lmer", "gls") and (self.reml or self.kind == "lm")
        return Specification.of(kind, new, family, link, **merged)

    def __post_init__(self) -> None:
        if self.bars and self.kind in _MIXED:
            raise InputError(f"{self.bars[0].label} is a random effect: use jg.{_MIXED[self.kind]}.")
        if not self.bars and self.kind in _MIXED.values():
            plain = next(plain for plain, mixed in _MIXED.items() if mixed == self.kind)
            plain = "gls" if self.kind == "lmer" and not self.is_linear else plain
            where = " to a parameter's formula in submodels=" if self.kind == "nlmer" else ""
            raise InputError(f"The formula has no random effect, such as (1 | g). Add one{where}, or use jg.{plain}.")
        if self.has_residual_structure and (not self.family.is_linear or self.kind not in ("gls", "lmer", "mmrm")):
            raise InputError("Correlated residuals need the Gaussian family: use jg.gls, jg.lmer or jg.mmrm.")
        if self.term and (bars := [bar for bar in self.bars if bar.target]):
            raise InputError(
                f"Beside {self.term.label}, sigma's formula takes fixed terms only, so not {bars[0].label}."
            )
        if self.max_iter is not None and not (isinstance(self.max_iter, int | np.integer) and self.max_iter > 0):
            raise InputError(f"max_iter must be a positive whole number, not {self.max_iter!r}.")
        for name in ("reml", "firth", "select"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.firth and (not self.is_classical or self.family.extra_names):
            raise InputError("firth=True is for glm with the binomial or poisson family.")


def _bars(formula: Formula, submodels: Any) -> tuple[Bar, ...]:
    given = submodels if isinstance(submodels, Mapping) else {}
    return bars_of({"": formula} | {name: parse(text) for name, text in given.items()})


_WRITTEN = ("us", "diag", "cs", "ar1")  # the structures that a formula names itself
_MIXED = {"lm": "lmer", "glm": "glmer", "nls": "nlmer", "gls": "lmer"}
"""For each function that takes no random effects, the one that does."""

_OPTIONS = {f.name for f in fields(Specification)} - {"kind", "formula", "family"}
