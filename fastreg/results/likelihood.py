"""What every result with a likelihood can do."""

from typing import Any

from fastreg.core.arrays import Array
from fastreg.results.fit import derived
from fastreg.results.transformed import differentiable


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
