"""What the solver and the analyses ask of a family, answered from its traits and its functions' signatures."""

from typing import Self

import numpy as np

from jaxglm.families.distribution import Distribution
from jaxglm.families.links import LINKS


class Properties(Distribution):
    """The part of a `Family` that describes it."""

    discrete: bool
    log_concave: bool

    @property
    def base(self) -> Self:
        """The family inside all combinators."""
        return self.traits.inner.base if self.traits.inner else self

    @property
    def uncensored(self) -> Self:
        """The family of the response as it would be without censoring, which predictions describe."""
        return self.inner if self.traits.constructor == "censored" else self

    @property
    def without_curve(self) -> Self:
        """The distribution about this family's curve, or the family itself if it is not a curve's."""
        return self if self.traits.curve is None else self.inner

    @property
    def n_means(self) -> int:
        """How many predictors make up the mean."""
        return max(len(self.means), 1)

    @property
    def means(self) -> tuple[str, ...]:
        """Where several predictors together make the mean, their names: eta's, then the first of `extra_names`."""
        return self.traits.means

    @property
    def uses_trials(self) -> bool:
        """Whether y counts successes out of a number of trials."""
        return self.base._calls["logpdf"].names("trials")

    @property
    def mean_is_probability(self) -> bool:
        return self.uses_trials or self.traits.variance_function == "mu(1-mu)"

    @property
    def mean_is_mu(self) -> bool:
        """False if the mean reads more than mu and the trials, as that of a mixture or of a lifetime does."""
        call = self._calls.get("mean")
        return call is None or {*call.positional, *call.keywords} <= {"mu", "eta", "link", "trials"}

    @property
    def mean_uses_weights(self) -> bool:
        """Whether the family's `mean` reads the row's weight."""
        return self.has_mean and self._calls["mean"].names("weights")

    @property
    def uses_weights(self) -> bool:
        """Whether the density applies the weights itself (as precisions), rather than being multiplied by them."""
        return self.traits.precisions or self._calls["logpdf"].names("weights")

    @property
    def classical(self) -> bool:
        """Whether R's `glm` or `glm.nb` fits this family, with standard errors from the expected information."""
        return self.traits.classical

    @property
    def dispersion(self) -> str | None:
        """The extra parameter that R estimates from the Pearson residuals."""
        return self.traits.dispersion

    @property
    def is_linear(self) -> bool:
        """Whether this is the built-in gaussian with the identity link."""
        return self.traits.constructor == "gaussian" and self.link is LINKS["identity"]

    @property
    def is_own(self) -> bool:
        """Whether the density, inside any combinators, is the user's."""
        return self.base.traits.constructor is None

    @property
    def has_canonical_link(self) -> bool:
        return self.link.built_in and self.link.name == self.traits.canonical_link

    @property
    def is_count(self) -> bool:
        """Whether the response counts events, so that 0, and all of any trials, are ordinary values."""
        return (self.discrete and not self.has_levels) or self.traits.variance_function in ("mu", "mu(1-mu)")

    @property
    def edges(self) -> tuple[tuple[float, float], ...]:
        """Each eta at which mu leaves its range while the likelihood stays finite, with the side that is allowed."""
        if self.is_own or self.multinomial or not self.is_count:  # in a user's density, mu need not be the mean
            return ()
        return tuple(edge for mu, edge in self.link.edges if mu == 0 or self.mean_is_probability)

    @property
    def restarts(self) -> list[np.ndarray]:
        """Moves of the raw extra parameters, from a maximum, that may lead to a higher one.

        Nothing is known of a user's density, so each of its parameters is moved both ways.
        """
        base = self.base
        own = base.extra_names if self.is_own and not base.log_concave else ()
        moves = 2 * np.eye(len(self.extra_names))
        return [sign * moves[self.extra_names.index(name)] for name in own for sign in (1, -1)]

    @property
    def may_have_outliers(self) -> bool:
        """Whether the tails may be heavy enough to ignore a far row, so that the mean's fit can have several maxima."""
        return self.link.is_identity and not (self.log_concave or self.discrete or self.means)
