"""What every model with a linear predictor can do."""

from typing import Any

from fastreg.core.arrays import Array
from fastreg.core.design import all_local
from fastreg.core.status import has_estimates
from fastreg.results.base import prediction
from fastreg.results.base.fit import Fit, derived
from fastreg.results.base.new_rows import NewRows


class LinearPredictor(Fit):
    """Needs the fields "status", "coef", "nobs", "origin" and "local" of `models/linear.py`."""

    @property
    def nobs(self) -> Array:
        """The rows used, or the sum of their frequency weights."""
        return self._fields["nobs"]

    def predict(self, X: Any, *, by: Any = None) -> Array:
        """The fitted means (..., q) at new rows (..., q, k), or (..., q) for a curve in one `x`.

        A fit made from a frame takes a frame. Grouped fits need each row's key, from that frame
        or as `by`; window i predicts row i. A key or a level not seen before gives NaN.
        """
        return prediction.predict(self, NewRows(X, by=by))

    def residuals(self, X: Any, y: Any = None, *, by: Any = None) -> Array:
        """`y - predict(X)`: unweighted, and NaN on rows with a missing value.

        For a formula, the frame `X` holds `y`.
        """
        return prediction.predict(self, NewRows(X, y, by), residuals=True)

    @property
    def _has_estimates(self) -> Array:
        return has_estimates(self.status)

    @derived
    def _local(self) -> Array:
        """The coefficients in the local basis, with zero for those that were not estimated."""
        xp, local = self._xp, all_local(self._xp, self._fields)
        return xp.where(xp.isnan(local), 0.0, local)
