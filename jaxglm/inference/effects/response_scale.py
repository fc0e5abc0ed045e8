"""The scale on which marginal means are averaged, and the way back from it to the response."""

from typing import NamedTuple, Self

import numpy as np

from jaxglm.errors import InputError
from jaxglm.families import Link
from jaxglm.fitting import MEAN, Record
from jaxglm.inference.effects.quantities import inverse_link
from jaxglm.inference.effects.response_transforms import Step, as_fitted, transform_of
from jaxglm.inference.limits import carried, mean_range


class Scale(NamedTuple):
    """The scale link(steps(y)), where the `steps` are a transform of the response y such as `log(y + 1)`.

    Attributes:
        name: The scale's name in a heading; empty if this is the response's own scale.
        response: The name of y, which is what is left when the link and the steps are undone.
        link: None for the identity.
        bounds: The range of the mean, before the steps are undone.
    """

    name: str
    response: str
    link: Link | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, fit: Record, predictor: str | None, *, to_undo: bool) -> Self:
        """The scale of the mean's predictor or of a submodel's. For None it is the scale of the family's mean."""
        family = fit.family.uncensored
        link = family.params[predictor] if predictor else family.link
        if family.means and predictor in fit.estimates.means:
            name = predictor or family.means[0]
            return cls("", f"Log odds of {name} against {family.traits.labels[0]}" if family.traits.labels else name)
        applied = None if predictor is None or (link.built_in and link.is_identity) else link
        name = "" if applied is None else applied.name
        if predictor not in (MEAN, None):
            return cls(name, str(predictor), applied)
        steps, inner, complete = transform_of(fit)
        if to_undo and not complete:
            raise InputError(
                f"type='response' cannot undo {inner} in the response, since it knows no exact inverse for that on "
                "these data. Use type='link', or compute it as a column and refit to get the means of that column."
            )
        if steps or not complete:
            name = f"{name} of {as_fitted(fit)}" if name else as_fitted(fit)
        return cls(name, inner, applied, mean_range(family if predictor is None else family.base), steps)

    @np.errstate(all="ignore")
    def undone(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values before the steps, and the slope of that map.

        A value that a step cannot give, such as a negative root, goes to the end of its range and has no slope.
        """
        slopes = np.ones(values.shape)
        for step in self.steps:
            inverse = step.inverse
            inside = values.clip(inverse.low, inverse.high)
            values, slopes = inverse.value(inside), np.where(inside == values, slopes * inverse.slope(inside), np.nan)
        return values, slopes

    def back(self, centre: np.ndarray, se: np.ndarray, margin: np.ndarray) -> dict[str, np.ndarray]:
        """`estimate, se, lower, upper` on the response's scale."""
        link, ends = self.link, (centre - margin, centre + margin)
        if link is not None:
            ends = carried(lambda eta: inverse_link(link, eta), centre, margin, self.bounds)
            centre, slope = inverse_link(link, centre)
            se = se * np.abs(slope)
        estimate, slope = self.undone(centre)
        lower, upper = np.sort(self.undone(np.array(ends))[0], axis=0)
        found = {"estimate": estimate, "se": se * np.abs(slope), "lower": lower, "upper": upper}
        return {name: np.where(np.isfinite(estimate), values, np.nan) for name, values in found.items()}

    @property
    def ratios(self) -> tuple[str, float] | None:
        """If a difference d on this scale is a ratio exp(rate * d) on the response's: what kind, and the rate."""
        link = None if self.link is None else self.link.name if self.link.built_in else "own"
        rate, kind, steps = 1.0, link, list(self.steps)
        while kind is None and steps:
            step = steps.pop(0)
            rate, kind = (rate / step.a, None) if step.kind == "affine" else (rate, step.kind)
        if kind in ("logit", "qlogis") and all(step.kind == "affine" and step.a > 0 for step in steps):
            return "Odds ratios", rate
        if kind != "log" or any(step.kind not in ("affine", "power") or step.b for step in steps):
            return None
        return "Ratios", rate / np.prod([step.a for step in steps if step.kind == "power"])
