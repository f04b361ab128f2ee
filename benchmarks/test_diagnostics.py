"""`influence` and `adequacy` on 100,000 fits of 100 rows and 4 predictors."""

import time

import numpy as np
import pytest
import statsmodels.api as sm
from peers import with_constant
from test_stacked import estimates, problem, with_gaps

import fastreg as fr

SHAPE = 100_000, 100, 4
LOOPED = 2000  # of the fits, for the statsmodels loop


def test_influence(race, note, benchmark):
    X, y = problem(*SHAPE)
    designs, seconds = with_constant(X[:LOOPED]), []

    def loop():
        began = time.perf_counter()
        fits = (sm.OLS(y[i], design).fit() for i, design in enumerate(designs))
        distances = [fit.get_influence().cooks_distance[0] for fit in fits]
        seconds.append(time.perf_counter() - began)
        return distances

    others = {"ols": lambda: estimates(X, y), f"statsmodels on {LOOPED} fits": loop}
    distances = race(lambda: fr.influence(X, y).cooks_distance, others=others, rounds=3)
    ours, theirs = len(y) / benchmark.stats.stats.min, LOOPED / min(seconds)
    note(f"{ours:,.0f} fits/s, {ours / theirs:.0f}x the statsmodels loop ({theirs:,.0f} fits/s)")
    np.testing.assert_allclose(distances[:LOOPED], loop(), rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("reading", ["statistics", "everything"])
def test_adequacy(race, reading):
    X, y = problem(*SHAPE)

    def run():
        checks = fr.adequacy(X, y)
        if reading == "everything":
            tests = "breusch_pagan", "breusch_godfrey", "jarque_bera", "reset", "lack_of_fit"
            return checks, checks.condition_number, [getattr(checks, t).pvalue for t in tests]
        return (checks,)

    checks, *_ = race(run, others={"ols": lambda: estimates(X, y)})
    assert abs(checks.durbin_watson.mean() - 2) < 0.01


@pytest.mark.parametrize("variant", ["5% NaN", "replicates"])
def test_adequacy_with_gaps_or_ties(race, variant):
    X, y = problem(20_000, *SHAPE[1:])
    X, y = (X, with_gaps(y)) if variant == "5% NaN" else (X.round(), y)
    checks = race(lambda: fr.adequacy(X, y), others={"ols": lambda: estimates(X, y)}, rounds=3)
    assert abs(checks.durbin_watson.mean() - 2) < 0.01
