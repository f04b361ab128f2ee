"""Exponential families with their links, row by row, for a dispersion of one.

Everything is a function of the linear predictor η, in a form that keeps its digits in the tails.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from fastreg.core.arrays import Array, Namespace, nonnegative
from fastreg.core.distributions import mills_ratio, poisson_peak


class Slopes(NamedTuple):
    """Minus a row's log-likelihood is `cost + log(factor)`, but for terms without η."""

    cost: Array
    factor: Array | None  # kept apart, as a sum of logarithms needs only one
    score: Array  # minus the first derivative
    observed: Array  # the second, which is positive for every link here
    expected: Array  # its mean over y

    def total(self, xp: Namespace) -> Array:
        return self.cost if self.factor is None else self.cost + xp.log(self.factor)


@dataclass(frozen=True)
class Family:
    name: ClassVar[str]
    link_name: ClassVar[str]
    domain: ClassVar[str]  # of the response, in words
    bounds: ClassVar[tuple[float, ...]] = ()
    """The least and any greatest response, which a mean can approach but never reach."""
    has_dispersion: ClassVar[bool] = False

    def admits(self, xp: Namespace, y: Array) -> Array:
        raise NotImplementedError

    def link(self, xp: Namespace, mean: Array) -> Array:
        return xp.log(mean)

    def mean(self, xp: Namespace, eta: Array) -> Array:
        return xp.exp(eta)

    def slopes(self, xp: Namespace, eta: Array, y: Array) -> Slopes:
        raise NotImplementedError

    def start(self, xp: Namespace, y: Array, offset: Array) -> tuple[Array, Array | None]:
        """The response and any weight of the least-squares fit that gives the first guess."""
        raise NotImplementedError

    def exposure(self, xp: Namespace, y: Array, offset: Array) -> Array | None:
        """A term whose weighted mean gives `level`, for a family that has such a closed form."""
        return None

    def level(self, xp: Namespace, mean: Array, exposure: Array) -> Array:
        """The constant that fits best beside an offset, from the means of y and of `exposure`."""
        raise NotImplementedError

    def sensitivity(self, y: Array) -> Array:
        """About how much a unit of η changes the mean, relatively, or its odds."""
        return 1.0

    def deviance(self, xp: Namespace, eta: Array, y: Array) -> Array:
        raise NotImplementedError

    def saturated(self, xp: Namespace, y: Array, precision: Array) -> Array:
        """The log-likelihood of y as its own mean. `precision` is weight over dispersion."""
        raise NotImplementedError


class Binomial(Family):
    name, domain, bounds = "binomial", "between 0 and 1", (0.0, 1.0)

    def admits(self, xp: Namespace, y: Array) -> Array:
        return (y >= 0.0) & (y <= 1.0)

    def start(self, xp: Namespace, y: Array, offset: Array) -> tuple[Array, None]:
        return y, None

    def deviance(self, xp: Namespace, eta: Array, y: Array) -> Array:
        (success, log_success), (failure, log_failure) = (self._chance(xp, e) for e in (eta, -eta))
        successes = _count_deviance(xp, y, success, log_success)
        return successes + _count_deviance(xp, 1.0 - y, failure, log_failure)

    def _chance(self, xp: Namespace, eta: Array) -> tuple[Array, Array]:
        """The probability of a success, and its logarithm."""
        logarithm = -self.slopes(xp, eta, xp.ones_like(eta)).total(xp)
        return self.mean(xp, eta), logarithm

    def saturated(self, xp: Namespace, y: Array, precision: Array) -> Array:
        successes, failures = precision * y, precision * (1.0 - y)
        return (
            poisson_peak(xp, successes) + poisson_peak(xp, failures) - poisson_peak(xp, precision)
        )


class Logit(Binomial):
    link_name = "logit"

    def link(self, xp: Namespace, mean: Array) -> Array:
        return xp.log(mean / (1.0 - mean))

    def mean(self, xp: Namespace, eta: Array) -> Array:
        odds = xp.exp(xp.where(eta < 0.0, eta, -eta))
        return xp.where(eta < 0.0, odds, 1.0) / (1.0 + odds)

    def slopes(self, xp: Namespace, eta: Array, y: Array) -> Slopes:
        distance, unlikely = _folded(xp, eta, y)
        odds = xp.exp(-distance)
        large = 1.0 / (1.0 + odds)
        small = odds * large
        score, curvature = xp.where(eta < 0.0, unlikely - small, small - unlikely), small * large
        return Slopes(unlikely * distance, 1.0 + odds, score, curvature, curvature)


class Probit(Binomial):
    link_name = "probit"

    def link(self, xp: Namespace, mean: Array) -> Array:
        log_tail = xp.log(xp.minimum(mean, 1.0 - mean))
        z = nonnegative(xp, xp.sqrt(-2.0 * log_tail) - 1.0)
        for _ in range(5):  # Newton's method, on a concave function
            ratio = mills_ratio(xp, z)
            z = z + ratio * (xp.log(ratio * _PEAK) - 0.5 * z * z - log_tail)
        return xp.where(mean < 0.5, -z, z)

    def mean(self, xp: Namespace, eta: Array) -> Array:
        distance = xp.where(eta < 0.0, -eta, eta)
        small = mills_ratio(xp, distance) * xp.exp(-0.5 * eta * eta) * _PEAK
        return xp.where(eta < 0.0, small, 1.0 - small)

    def slopes(self, xp: Namespace, eta: Array, y: Array) -> Slopes:
        distance, unlikely = _folded(xp, eta, y)
        ratio, density = mills_ratio(xp, distance), xp.exp(-0.5 * eta * eta) * _PEAK
        small, likely = ratio * density, 1.0 - unlikely
        far, near = 1.0 / ratio, density / (1.0 - small)  # the density over each probability
        cost = unlikely * (0.5 * eta * eta - xp.log(ratio * _PEAK)) - likely * xp.log1p(-small)
        pull = unlikely * far - likely * near
        observed = unlikely * far * (far - distance) + likely * near * (near + distance)
        return Slopes(cost, None, xp.where(eta < 0.0, pull, -pull), observed, far * near)


class Poisson(Family):
    name, link_name, domain, bounds = "poisson", "log", "zero or more", (0.0,)

    def admits(self, xp: Namespace, y: Array) -> Array:
        return y >= 0.0

    def slopes(self, xp: Namespace, eta: Array, y: Array) -> Slopes:
        mean = xp.exp(eta)
        return Slopes(mean - y * eta, None, y - mean, mean, mean)

    def start(self, xp: Namespace, y: Array, offset: Array) -> tuple[Array, Array]:
        return xp.log(y + 0.1) - offset, y + 0.1

    def exposure(self, xp: Namespace, y: Array, offset: Array) -> Array:
        return xp.exp(offset)

    def level(self, xp: Namespace, mean: Array, exposure: Array) -> Array:
        return xp.log(mean / exposure)

    def deviance(self, xp: Namespace, eta: Array, y: Array) -> Array:
        return _count_deviance(xp, y, xp.exp(eta), eta)

    def saturated(self, xp: Namespace, y: Array, precision: Array) -> Array:
        return precision * poisson_peak(xp, y)


class Gamma(Family):
    name, domain, has_dispersion = "gamma", "positive", True

    def admits(self, xp: Namespace, y: Array) -> Array:
        return y > 0.0

    def deviance(self, xp: Namespace, eta: Array, y: Array) -> Array:
        ratio = y / self.mean(xp, eta)
        return 2.0 * nonnegative(xp, (ratio - 1.0) - xp.log(ratio))

    def saturated(self, xp: Namespace, y: Array, precision: Array) -> Array:
        return poisson_peak(xp, precision) + xp.log(precision / y)


class InverseGamma(Gamma):
    link_name = "inverse"

    def link(self, xp: Namespace, mean: Array) -> Array:
        return 1.0 / mean

    def mean(self, xp: Namespace, eta: Array) -> Array:
        return 1.0 / xp.where(eta > 0.0, eta, math.nan)

    def slopes(self, xp: Namespace, eta: Array, y: Array) -> Slopes:
        mean = self.mean(xp, eta)
        return Slopes(y * eta, mean, mean - y, mean * mean, mean * mean)

    def start(self, xp: Namespace, y: Array, offset: Array) -> tuple[Array, Array]:
        return 1.0 / y - offset, y * y

    def sensitivity(self, y: Array) -> Array:
        return y


class LogGamma(Gamma):
    link_name = "log"

    def slopes(self, xp: Namespace, eta: Array, y: Array) -> Slopes:
        ratio = y * xp.exp(-eta)
        return Slopes(ratio + eta, None, ratio - 1.0, ratio, xp.ones_like(ratio))

    def start(self, xp: Namespace, y: Array, offset: Array) -> tuple[Array, None]:
        return xp.log(y) - offset, None

    def exposure(self, xp: Namespace, y: Array, offset: Array) -> Array:
        return y * xp.exp(-offset)

    def level(self, xp: Namespace, mean: Array, exposure: Array) -> Array:
        return xp.log(exposure)


FAMILIES = (Logit(), Probit(), Poisson(), InverseGamma(), LogGamma())
"""Each family's default link comes first."""

_PEAK = 1 / math.sqrt(2 * math.pi)


def _folded(xp: Namespace, eta: Array, y: Array) -> tuple[Array, Array]:
    """|η|, and the share of y that went the less likely way."""
    return xp.where(eta < 0.0, -eta, eta), xp.where(eta < 0.0, y, 1.0 - y)


def _count_deviance(xp: Namespace, y: Array, mean: Array, log_mean: Array) -> Array:
    """Poisson's. It keeps its digits where y is near the mean, and where that has underflowed."""
    is_far = (y > 1e20 * mean) | (y == 0.0)
    ratio = y / xp.where(is_far, 1.0, mean)
    own = ratio * xp.log(xp.where(ratio > 0.0, ratio, 1.0))
    near = mean * nonnegative(xp, own - (ratio - 1.0))
    return 2.0 * xp.where(is_far, own - y * (log_mean + 1.0) + mean, near)
