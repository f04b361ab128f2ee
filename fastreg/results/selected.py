"""The result of a search for predictors."""

import numpy as np

from fastreg.core.arrays import Array, join
from fastreg.results.base.fit import derived
from fastreg.results.linear import LinearFit


class SelectedFit(LinearFit):
    """The least-squares fits of the chosen models. Their inference is conditional on the choice."""

    _method = "Least squares on selected terms"

    @property
    def selected(self) -> Array:
        """Whether each model holds each predictor, (..., k). A fit that failed holds none."""
        return self._fields["selected"]

    @derived
    def coef(self) -> Array:
        """The coefficients (..., p). A column left out has 0, and no standard error or test."""
        left_out = ~self._included & self._has_estimates[..., None]
        return self._xp.where(left_out, 0.0, self._anchored("coef"))

    def _remarks(self) -> list[str]:
        remarks = [
            "Standard errors, tests and intervals are conditional on the chosen model. They do not",
            "allow for the search, so p-values are too small and intervals too narrow.",
        ]
        if not self._has_estimates.any():
            return remarks
        shares = zip(self.names, np.mean(self._included[self._has_estimates], axis=0), strict=True)
        if self.shape:
            listed = [f"{name} {share:.0%}" for name, share in shares][
                self._about.design.intercept :
            ]
            return [f"Selected in: {', '.join(listed)}.", *remarks]
        left_out = [name for name, share in shares if not share]
        return [f"Left out: {', '.join(left_out) or 'nothing'}.", *remarks]

    def _term_columns(self) -> dict[str, Array]:
        return {"selected": self._included}

    @property
    def _included(self) -> Array:
        """`selected`, after any intercept."""
        constant = [self._has_estimates[..., None]] * self._about.design.intercept
        return join(self._xp, [*constant, self.selected])

    @property
    def _aliased(self) -> Array:
        return ~self._kept & self._included

    @property
    def _untested(self) -> Array:
        return self._xp.isnan(self._anchored("coef"))

    @derived
    def _rank(self) -> Array:
        return self._xp.astype(self.rank, self.nobs.dtype)
