"""The cells of a survey: their file, the goals that they miss, and a table for the docs."""

import csv
import statistics
from dataclasses import dataclass, fields

LEAD, SINGLE_LAG, GROWTH = 2, 2, 12  # the goals


@dataclass
class Cell:
    """Times are in seconds. `peer_sample` is how many fits the peer's time was scaled from."""

    job: str
    interface: str
    dtype: str
    size: str
    fits: int | None = None
    rows: int | None = None
    predictors: int | None = None
    cold: float | None = None
    first: float | None = None
    warm: float | None = None
    peak_bytes: int | None = None
    peer: str = ""
    peer_seconds: float | None = None
    peer_sample: int | None = None
    statsmodels: float | None = None
    all_peers: str = ""
    disagreement: str = ""
    error: str = ""

    @property
    def seconds(self):
        """The command line has no warm time."""
        return self.warm or self.cold

    @property
    def speedup(self):
        return self.peer_seconds and self.peer_seconds / self.seconds

    @property
    def label(self):
        shape = f"{self.fits:,} x {self.rows} x {self.predictors}" if self.fits else self.size
        return f"{self.job:<20} {self.interface:<10} {self.dtype} {shape:>19}"

    def __str__(self):
        times = {"warm": self.warm, "cold": self.cold}
        parts = [f"{_ms(seconds)} {name}" for name, seconds in times.items() if seconds]
        if self.peer:
            scaled = f", scaled from {self.peer_sample:,}" * (self.peer_sample != self.fits)
            parts.append(f"{self.speedup:.2f}x {self.peer} ({_ms(self.peer_seconds)}{scaled})")
        return "  ".join(filter(None, [self.label, *parts, self.disagreement, self.error]))


COLUMNS = [field.name for field in fields(Cell)]


def read(path):
    def parsed(field, text):
        if field.type is str:
            return text
        return field.type.__args__[0](text) if text else None

    with open(path, newline="", encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    return [Cell(*(parsed(field, row[field.name]) for field in fields(Cell))) for row in rows]


def latest(cells):
    return list({(c.job, c.interface, c.dtype, c.size): c for c in cells}.values())


def lead_misses(cells):
    judged = [c for c in cells if c.warm and c.peer and c.fits >= 1000 and c.job != "scan"]
    return len(judged), [(LEAD / c.speedup, str(c)) for c in judged if c.speedup < LEAD]


def single_misses(cells):
    judged = [c for c in cells if c.size == "one" and c.warm and c.statsmodels]
    lags = [(c.warm / c.statsmodels, c) for c in judged]
    return len(judged), [
        (lag, f"{c.label}  {_ms(c.warm)}, {lag:.1f}x statsmodels' {_ms(c.statsmodels)}")
        for lag, c in lags
        if lag > SINGLE_LAG
    ]


def growth_misses(cells):
    tenths = {(c.job, c.interface, c.dtype): c for c in cells if c.size == "tenth"}
    growths = []
    for cell in cells:
        small = tenths.get((cell.job, cell.interface, cell.dtype))
        if small and cell.size in ("many", "long"):
            more = "rows" if cell.size == "long" else "fits"
            for cost, name in {"warm": "time", "peak_bytes": "memory"}.items():
                if getattr(cell, cost) and getattr(small, cost):
                    growth = getattr(cell, cost) / getattr(small, cost)
                    text = f"{cell.label}  {growth:.1f}x the {name} for 10x the {more}"
                    growths.append((growth, text))
    return len(growths), [miss for miss in growths if miss[0] > GROWTH]


GOALS = {
    f"From 1,000 fits, warm, at least {LEAD}x the fastest peer": lead_misses,
    f"One warm fit in at most {SINGLE_LAG}x statsmodels' time": single_misses,
    f"Ten times the input at most {GROWTH}x the time and memory": growth_misses,
}


def summary(cells):
    lines = []
    for goal, check in GOALS.items():
        judged, misses = check(cells)
        lines += ["", f"{goal}: {len(misses)} of {judged} miss"]
        lines += [f"  {text}" for _, text in sorted(misses, reverse=True)]
    for title, fault in {"Disagree with a peer": "disagreement", "Raised": "error"}.items():
        faulty = [cell for cell in cells if getattr(cell, fault)]
        lines += ["", f"{title}: {len(faulty)} of {len(cells)}"]
        lines += [f"  {cell.label}  {getattr(cell, fault)}" for cell in faulty]
    return "\n".join([*lines, "", markdown(cells)])


def markdown(cells):
    batches = [cell for cell in cells if cell.peer and cell.fits >= 1000]
    interfaces = list(dict.fromkeys(cell.interface for cell in batches))
    table = [["job", "fits/s", "fastest peer", *interfaces], ["---"] * (3 + len(interfaces))]
    for job in dict.fromkeys(cell.job for cell in batches):
        own = [cell for cell in batches if cell.job == job]
        lead = max(own, key=lambda c: (c.interface == own[0].interface, c.dtype, c.fits))
        rate = f"{float(f'{lead.fits / lead.seconds:.2g}'):,.0f}"
        ranges = [_leads([c for c in own if c.interface == name]) for name in interfaces]
        table.append([f"`{job}`", rate, lead.peer, *ranges])
    colds = {name: [c.cold for c in cells if c.interface == name and c.cold] for name in interfaces}
    medians = [f"{statistics.median(times):.1f} s" if times else "" for times in colds.values()]
    table.append(["Median cold call", "", "", *medians])
    caption = (
        "Speed over the fastest peer on the largest batch, and in brackets on 1,000 fits; each the "
        "lesser of float64 and float32. The rate and the peer are those of the first "
        "interface's largest batch. Slow peers were timed on a sample of the fits, and scaled."
    )
    return "\n".join([caption, "", *(f"| {' | '.join(row)} |" for row in table)])


def _leads(cells):
    texts = []
    for size, form in {"many": "{}", "thousand": "({})"}.items():
        if leads := [cell.speedup for cell in cells if cell.size == size]:
            least = min(leads)
            texts.append(form.format(f"{least:,.{(least < 10) + (least < 0.1)}f}"))
    return " ".join(texts)


def _ms(seconds):
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"
