"""A benchmark's report as text."""

from collections.abc import Iterator

from fastreg.cli.bench.backends import BASELINE
from fastreg.cli.bench.measure import Report, Result
from fastreg.cli.console import aligned


def title(report: Report) -> str:
    batch = report.batch
    return (
        f"{batch.fits:,} fits x {batch.rows:,} rows x {batch.predictors} predictors, "
        f"{batch.dtype}, {report.threads} threads"
    )


def lines(report: Report) -> Iterator[str]:
    baseline = report.results.get(BASELINE)
    rows = [_row(name, result, baseline) for name, result in report.results.items()]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    yield title(report)
    yield ""
    used = {name: cells for name, cells in columns.items() if any(cells)}
    yield from aligned(used, left=("back end", ""))
    yield ""
    yield "The baseline is numpy.linalg.solve on the normal equations, with no standard errors."
    for name, result in report.results.items():
        if result.timings[0].seconds_with_transfers is not None:
            in_place, moved = map(_wins, (result.wins_from, result.wins_from_with_transfers))
            both = f"{in_place} with its data in place, and {moved}"
            yield f"{name} beats the CPU {moved if in_place == moved else both} with transfers."
    if report.absent:
        yield ""
        yield from aligned(
            {"absent": list(report.absent), "reason": list(report.absent.values())},
            left=("absent", "reason"),
        )


def _row(name: str, result: Result, baseline: Result | None) -> dict[str, str]:
    timing, ceiling = result.timings[0], result.ceiling_gb_per_second
    moved = timing.seconds_with_transfers
    return {
        "back end": name,
        "": result.about,
        "fits/s": f"{result.fits_per_second:,.{0 if result.fits_per_second > 100 else 2}f}",
        "x NumPy": f"{result.fits_per_second / baseline.fits_per_second:.2f}" if baseline else "",
        "GB/s": f"{result.gb_per_second:.1f}",
        "of ceiling": f"{result.gb_per_second / ceiling:.0%} of {ceiling:.1f}",
        "difference": "NaN" if result.difference is None else f"{result.difference:.0e}",
        "fits": f"{timing.fits:,}",
        "ms": f"{timing.seconds * 1e3:,.2f}",
        "with transfers": "" if moved is None else f"{moved * 1e3:,.2f}",
    }


def _wins(fits: int | None) -> str:
    return "at no size tried" if fits is None else f"from {fits:,} fits"
