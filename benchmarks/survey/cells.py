"""Measure the cells of one job."""

import gc
from dataclasses import dataclass

from .clock import best, once, peak_bytes
from .interfaces import INTERFACES, NumPy, python
from .peers import PEERS
from .report import Cell
from .rivals import Rival, by_fit


@dataclass(frozen=True)
class Settings:
    seed: int
    seconds: float
    megabytes: float
    cold: str
    interfaces: list
    sizes: list
    dtypes: list


def cells_of(job, settings):
    if not PEERS[job.name]:
        raise LookupError(f"{job.name} has no peer")
    for dtype in settings.dtypes:
        yield from _Bench(job, dtype, settings).cells()
        gc.collect()


class _Bench:
    """One job in one floating type. Its data and its peers' times serve every interface."""

    def __init__(self, job, dtype, settings):
        self.job, self.dtype, self.settings = job, dtype, settings
        self.is_first_dtype = dtype == settings.dtypes[0]
        self.data = job.data(settings.seed, dtype)
        each = self.data.nbytes / len(self.data) * job.bulk
        self.thousand = 1000 // job.fits_each
        self.most = max(self.thousand, int(settings.megabytes * 1e6 / each))
        if {"many", "growth"} & set(settings.sizes):
            self.data = self.data.take(self.most)
        self.rivals = [Rival(peer, self.data, settings.seconds / 6) for peer in PEERS[job.name]]
        self.pace = {}  # seconds for a thousand fits, by interface

    def cells(self):
        for name in self.settings.interfaces:
            if INTERFACES[name].takes(self.job) and (name != "cli" or self.is_first_dtype):
                for size in self._sizes(name):
                    cell = Cell(self.job.name, name, self.dtype, size)
                    try:
                        self._measure(cell, INTERFACES[name])
                    except Exception as error:
                        cell.error = _described(error)
                    yield cell

    def _sizes(self, name):
        sizes = [size for size in ("one", "thousand", "many") if size in self.settings.sizes]
        if "one" in sizes and self.job.fits_each > 1:
            sizes.remove("one")
        if "growth" in self.settings.sizes and self.is_first_dtype and name != "cli":
            sizes += ["many"] * ("many" not in sizes) + ["tenth"] + ["long"] * (name == "numpy")
        return sizes

    def _count(self, size, interface):
        if size in ("one", "thousand"):
            return 1 if size == "one" else self.thousand
        paced = interface if interface.is_in_process else NumPy
        if paced not in self.pace:
            call = paced(self.job, self.data.take(self.thousand))
            call()
            self.pace[paced] = best(call, self.settings.seconds / 20)
        timely = self.thousand * max(1, self.settings.seconds / self.pace[paced])
        tenth = max(1, int(min(timely, self.most, interface.most(self.job))) // 10)
        return max(10 * tenth, self.thousand) if size == "many" else tenth

    def _measure(self, cell, interface):
        job, settings = self.job, self.settings
        count = self._count(cell.size, interface)
        data = job.data(settings.seed, self.dtype, 10) if cell.size == "long" else self.data
        data = data.take(count)
        cell.fits, cell.rows = count * job.fits_each, data.arrays["y"].shape[-1]
        cell.predictors = data.arrays["X"].shape[-1] if "X" in data.arrays else 1

        call = interface(job, data)
        cell.first, answer = once(call)
        answer = by_fit(call.on_host(answer), count)
        expected = self.pace.get(interface, 0.0) * count / self.thousand
        if not interface.is_in_process:
            cell.cold = cell.first
        elif settings.seconds / 2 < cell.first < 1.1 * expected:  # long, and it compiled nothing
            cell.warm = cell.first
        else:
            cell.warm = best(call, settings.seconds / (6 if cell.size == "many" else 20))
        if cell.size == "thousand" and cell.warm:
            self.pace[interface] = cell.warm

        if cell.size in ("many", "tenth", "long") and "long" in self._sizes(cell.interface):
            cell.peak_bytes = peak_bytes(call)
        if cell.size in ("tenth", "long"):
            return
        self._compare(cell, call, answer, count)
        if interface.is_in_process and self._wants_cold(cell):
            arguments = job.name, cell.interface, settings.seed, self.dtype, count
            cell.cold = float(python("-m", f"{__package__}.cold", *arguments))

    def _wants_cold(self, cell):
        if self.settings.cold != "some":
            return self.settings.cold == "all"
        is_plain_model = cell.job == self.job.model and cell.interface in ("jax", "polars")
        is_chosen = cell.job == "ols" or cell.interface == "numpy" or is_plain_model
        return is_chosen and cell.size == "thousand" and self.is_first_dtype

    def _compare(self, cell, call, answer, count):
        """A peer that disagrees still counts, so that a fault cannot flatter us."""
        unpacking = best(call.unpack, self.settings.seconds / 50) if call.unpack else 0.0
        times, samples, remarks = {}, {}, []
        for rival in self.rivals:
            peer = rival.peer
            if peer.home not in call.peers:
                continue
            try:
                seconds, samples[peer.name] = rival.seconds(count)
            except Exception as error:
                remarks.append(f"{peer.name} raised {_described(error)}")
                continue
            pays = peer.home in ("numpy", "jax") or not call.is_in_process
            times[peer.name] = seconds + unpacking * pays
            if difference := rival.disagreement(answer, samples[peer.name], self.dtype):
                remarks.append(f"{peer.name} differs by {difference:.1g}")
        cell.disagreement = "; ".join(remarks)
        cell.statsmodels = times.get("statsmodels")
        cell.all_peers = "; ".join(f"{name} {seconds:.3g}" for name, seconds in times.items())
        if times:
            cell.peer = min(times, key=times.get)
            cell.peer_seconds = times[cell.peer]
            cell.peer_sample = samples[cell.peer] * self.job.fits_each


def _described(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
