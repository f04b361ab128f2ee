"""A p-value for skewness and kurtosis that can be trusted far into its tail.

The χ² tail of the Jarque-Bera statistic cannot: at 100 rows, 40 times too many normal samples get
p < 0.0001, and no correction for multiple tests survives that.
"""

import numpy as np

_LEAST_ROWS = 8  # for the approximations below


@np.errstate(all="ignore")
def normality_pvalue(skew: np.ndarray, kurtosis: np.ndarray, nobs: np.ndarray) -> np.ndarray:
    """Bonferroni's bound over four tails: skewed either way, heavy and light."""
    from scipy.special import ndtr

    n = np.where(nobs >= _LEAST_ROWS, nobs, np.nan)
    mean = 3 * (n - 1) / (n + 1)
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    excess = (kurtosis - mean) / np.sqrt(variance)
    # Kurtosis has a short lower tail, so there the plain score errs on the safe side.
    tails = np.where(excess > 0, _heavy_tail_score(excess, n), -excess)
    return np.minimum(4 * ndtr(-np.maximum(np.abs(_skew_score(skew, n)), tails)), 1.0)


def _skew_score(skew: np.ndarray, n: np.ndarray) -> np.ndarray:
    """D'Agostino's transformation to a standard normal."""
    score = skew * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    peak = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    bend = np.sqrt(2 * (peak - 1)) - 2
    return np.arcsinh(score * np.sqrt(bend / 2)) / np.sqrt(np.log1p(bend) / 2)


def _heavy_tail_score(excess: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Anscombe and Glynn's, of the standardised kurtosis."""
    skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skew = skew * np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    df = 6 + 8 / skew * (2 / skew + np.sqrt(1 + 4 / skew**2))
    root = np.cbrt((1 - 2 / df) / (1 + excess * np.sqrt(2 / (df - 4))))
    return (1 - 2 / (9 * df) - root) * np.sqrt(4.5 * df)
