"""Samples from each family and link, and statsmodels' fits of them."""

import warnings
from copy import copy

import numpy as np
import statsmodels.api as sm

LINKS = sm.families.links
ORACLES = {
    ("binomial", "logit"): sm.families.Binomial(),
    ("binomial", "probit"): sm.families.Binomial(LINKS.Probit()),
    ("poisson", "log"): sm.families.Poisson(),
    ("gamma", "inverse"): sm.families.Gamma(),
    ("gamma", "log"): sm.families.Gamma(LINKS.Log()),
}
LOGIT, PROBIT, POISSON, INVERSE, GAMMA = ORACLES


def sample(kind, fits=3, rows=60, predictors=2, seed=0):
    """X, y and an offset."""
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(size=(fits, rows, predictors)), rng.uniform(0, 0.5, (fits, rows))
    eta = X @ np.linspace(0.6, -0.4, predictors) + offset
    mean = ORACLES[kind].link.inverse(eta + 5 * (kind == INVERSE))
    draw = {"binomial": lambda m: rng.binomial(1, m), "poisson": rng.poisson}
    y = draw.get(kind[0], lambda m: rng.gamma(3, m / 3))(mean)
    return X, y.astype(float), offset


def oracle(kind, X, y, intercept=True, fit=None, **options):
    with warnings.catch_warnings(action="ignore"):
        design = sm.add_constant(X) if intercept else X
        return sm.GLM(y, design, copy(ORACLES[kind]), **options).fit(
            tol=1e-14, maxiter=300, **fit or {}
        )
