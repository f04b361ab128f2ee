"""What every result with a likelihood can do."""

import math
from typing import Any

from fastreg.core.arrays import Array
from fastreg.results.base.fit import derived
from fastreg.results.base.traced import differentiable
from fastreg.results.base.wald import WaldFit


class Criteria:
    """Information criteria, for a `WaldFit` that has a `loglik`."""

    @derived
    def aic(self: Any) -> Array:
        """Akaike's criterion. As in statsmodels, and unlike in R, sigma is not counted."""
        return -2.0 * self.loglik + 2.0 * (self._rank + len(self._parameters))

    @derived
    @differentiable
    def bic(self: Any) -> Array:
        """Schwarz's criterion, with parameters counted as in `aic`."""
        return -2.0 * self.loglik + self._xp.log(self.nobs) * (self._rank + len(self._parameters))


class GaussianFit(WaldFit, Criteria):
    """Fits that minimise a sum of squares."""

    @derived
    def rss(self) -> Array:
        """The weighted residual sum of squares."""
        return self._fields["residual_norm"] ** 2 + self._fields.get("exact_rss", 0.0)

    @derived
    @differentiable
    def loglik(self) -> Array:
        """The Gaussian log-likelihood."""
        xp, n = self._xp, self.nobs
        log_scale = xp.log(self._fields["residual_norm"]) - 0.5 * xp.log(n)
        jacobian = 0.5 * self._fields.get("log_weight", 0.0)
        return -n * (log_scale + 0.5 * math.log(2 * math.pi * math.e)) + jacobian
