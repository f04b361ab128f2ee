"""The README's plot: each model's lead over its fastest peer."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from .report import LEAD


def draw(cells, path):
    """The largest float64 batch of every model on NumPy, whether it leads or not."""
    chosen = [
        cell
        for cell in cells
        if (cell.interface, cell.dtype, cell.size) == ("numpy", "float64", "many")
        and cell.peer
        and "." not in cell.job
    ]
    chosen.sort(key=lambda cell: cell.speedup)
    figure = Figure(figsize=(7.5, 1 + 0.2 * len(chosen)), layout="constrained")
    ax = figure.subplots()
    names, leads = [cell.job for cell in chosen], [cell.speedup for cell in chosen]
    colours = ["tab:blue" if lead >= 1 else "tab:red" for lead in leads]
    bars = ax.barh(names, [lead - 1 for lead in leads], left=1, color=colours)
    ax.bar_label(bars, [f"{c.speedup:.2g}x {c.peer}" for c in chosen], padding=3, fontsize=8)
    ax.set_xscale("log")
    ticks = [0.2, 0.5, 1, LEAD, 5, 10, 20, 50]
    ax.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set(xlim=(min(*leads, 1) / 3, max(leads) * 5), ylim=(-0.7, len(chosen) - 0.3))
    ax.set_xlabel("Speed over the fastest peer, on a large batch of float64 NumPy arrays")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.tick_params(axis="y", length=0, labelsize=9)
    ax.spines[["left", "right", "top"]].set_visible(False)
    figure.savefig(path, dpi=110)
