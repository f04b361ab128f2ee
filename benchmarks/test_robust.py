"""Robust regression on 4 predictors with heavy-tailed errors, against statsmodels' RLM."""

import numpy as np
import pytest
import statsmodels.api as sm

import fastreg as fr

NORMS = {"huber": sm.robust.norms.HuberT, "bisquare": sm.robust.norms.TukeyBiweight}


@pytest.mark.parametrize("loss", NORMS)
@pytest.mark.parametrize(
    ("fits", "rows", "sampled", "rounds"),
    [(100_000, 100, 100, 2), (2000, 2000, 20, 2), (1, 1_000_000, 1, 1), (1, 100, 1, 5)],
)
def test_against_statsmodels(race, benchmark, note, loss, fits, rows, sampled, rounds):
    """The loop takes only `sampled` fits, so the rates are compared."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((fits, rows, 4))
    y = 1 + X @ rng.standard_normal(4) + rng.standard_t(3, (fits, rows))
    designs, expected = np.insert(X[:sampled], 0, 1, axis=-1), []

    def loop():
        pairs = zip(y, designs, strict=False)
        expected[:] = [sm.RLM(*pair, NORMS[loss]()).fit().params for pair in pairs]

    coef = race(lambda: fr.robust(X, y, loss).coef, others={"statsmodels": loop}, rounds=rounds)
    ours, theirs = fits / benchmark.stats.stats.min, sampled / benchmark.extra_info["statsmodels"]
    note(f"{ours:,.1f} fits/s, {ours / theirs:.1f}x statsmodels' {theirs:,.1f}")
    np.testing.assert_allclose(coef[:sampled], expected, atol=1e-6)
