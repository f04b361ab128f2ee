"""A benchmark's report as a picture."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from fastreg.cli.bench.backends import BASELINE, REFERENCE
from fastreg.cli.bench.measure import Report
from fastreg.cli.bench.report import title


def draw(report: Report) -> Figure:
    """Each back end's rate and, where there is an accelerator, the rates by batch size."""
    panels = 2 if report.cpu_timings else 1
    figure = Figure(figsize=(7 * panels, 4.5), dpi=150, layout="constrained")
    figure.suptitle(title(report))
    colours = {name: f"C{i}" for i, name in enumerate(report.results)} | {BASELINE: "0.6"}
    _rates(figure.add_subplot(1, panels, 1), report, colours)
    if report.cpu_timings:
        _sizes(figure.add_subplot(1, panels, 2), report, colours)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _rates(axes: Axes, report: Report, colours: dict[str, str]) -> None:
    results = report.results.values()
    rates = [result.fits_per_second for result in results]
    limits = [r.fits_per_second * r.ceiling_gb_per_second / r.gb_per_second for r in results]
    places = range(len(rates))
    axes.set_xscale("log")
    axes.hlines(places, rates, limits, "0.85", zorder=0)
    axes.scatter(rates, places, 70, list(colours.values()))
    axes.scatter(limits, places, 80, "black", marker="|", label="ceiling: reading the input once")
    short = EngFormatter(places=1)
    for point in zip(rates, places, strict=True):
        axes.annotate(
            short(point[0]), point, (-8, 0), textcoords="offset points", ha="right", va="center"
        )
    axes.set_yticks(places, [result.about for result in results])
    axes.set(xlabel="fits per second", ylim=(len(rates) - 0.5, -0.5))
    axes.margins(x=0.2)
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False)


def _sizes(axes: Axes, report: Report, colours: dict[str, str]) -> None:
    for name, result in report.results.items():
        timings = report.cpu_timings if name == REFERENCE else result.timings
        if name != REFERENCE and timings[0].seconds_with_transfers is None:
            continue
        fits = np.array([timing.fits for timing in timings])
        seconds = [timing.seconds for timing in timings]
        moved = [timing.seconds_with_transfers or timing.seconds for timing in timings]
        axes.loglog(fits, fits / seconds, "o-", color=colours[name], label=result.about)
        if moved != seconds:
            axes.loglog(fits, fits / moved, "o--", color=colours[name], label="with transfers")
    axes.set(xlabel="fits in the batch", ylabel="fits per second")
    axes.legend(frameon=False)
