"""The result of a fit with AR(1) errors."""

from fastreg.core.arrays import Array
from fastreg.results.linear import LinearFit


class PraisWinstenFit(LinearFit):
    """Generalised least squares at each fit's `rho`, on which its inference is conditional.

    `sigma` is that of the errors; their innovations have `sigma * sqrt(1 - rho**2)`. Predictions
    are of the regression alone, and residuals are the correlated errors.
    """

    _method = "Prais-Winsten least squares"
    _parameters = ("rho",)

    @property
    def rho(self) -> Array:
        """The correlation of adjacent errors. An exact fit has none, and so NaN."""
        return self._fields["rho"]

    def _remarks(self) -> list[str]:
        return ["The errors are AR(1). Standard errors and tests take rho as known."]
