"""`fastreg bench`: fits per second, beside NumPy's normal equations."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg.api.linear import ols
from fastreg.core.checks import as_count
from fastreg.engines.threads import get_num_threads


def add_command(commands: Any) -> None:
    parser = commands.add_parser("bench", help="time a batch of regressions")
    parser.add_argument("--fits", type=int, default=1_000_000)
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--predictors", type=int, default=4)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    fits, predictors = (
        as_count("--fits", options.fits, 1),
        as_count("--predictors", options.predictors),
    )
    rows = as_count("--rows", options.rows, predictors + 2)
    rng = np.random.default_rng(0)
    design, y = rng.random((fits, rows, predictors + 1)), rng.random((fits, rows))
    design[..., 0] = 1
    X = design[..., 1:].copy()

    def baseline() -> np.ndarray:
        return np.linalg.solve(design.mT @ design, design.mT @ y[..., None])[..., 0]

    print(f"{fits:,} fits x {rows} rows x {predictors} predictors, {get_num_threads()} threads")
    ours, numpy = _best_time(lambda: ols(X, y).stderr), _best_time(baseline)
    print(f"fastreg {fits / ours:14,.0f} fits/s  ({numpy / ours:.1f}x)")
    print(f"NumPy   {fits / numpy:14,.0f} fits/s")


def _best_time(call: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)
