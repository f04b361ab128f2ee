"""The test of each coefficient against zero."""

from functools import partial

import numpy as np

from fastreg.core.arrays import Array
from fastreg.results.base.fit import Fit, derived
from fastreg.results.base.traced import differentiable, on_host
from fastreg.results.inference import tails


class Significance(Fit):
    """Needs the field "stderr"."""

    @property
    def stderr(self) -> Array:
        """The coefficients' standard errors, by the fit's `cov_type`."""
        return self._anchored("stderr")

    @derived
    @differentiable
    def tvalue(self) -> Array:
        """`coef / stderr`."""
        return self.coef / self.stderr

    @derived
    def pvalue(self) -> np.ndarray:
        """Two-sided p-values of the coefficients against zero."""
        return self._coefficient_tails(log=False)

    @derived
    def log_pvalue(self) -> np.ndarray:
        """The natural logarithm of `pvalue`, also where that underflows."""
        return self._coefficient_tails(log=True)

    def _coefficient_tails(self, *, log: bool) -> np.ndarray:
        parts = self.coef, self.stderr, self._df_of_coef
        return on_host(partial(tails.two_sided, log=log), *parts)

    @property
    def _df_of_coef(self) -> Array:
        """The degrees of freedom, which broadcast against `coef`."""
        raise NotImplementedError
