"""Time a peer once for a job, whatever the interface, and compare its answers with ours."""

import time

import numpy as np

from .clock import best, once

_SAMPLES = (1, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000)
_COMPARED = 10  # fits
_TOLERANCE = {"float64": 1e-4, "float32": 5e-3}


class Rival:
    """A peer on one job's data. No timing of it is planned to take over `budget` seconds."""

    def __init__(self, peer, data, budget):
        self.peer, self.data, self.budget = peer, data, budget
        self.times, self.answers = {}, {}

    def seconds(self, count):
        """Its time for so many fits, and the size of the sample that this was scaled from.

        What one fit costs beyond its share, such as planning a query, is not scaled.
        """
        most = min(count, len(self.data))
        sizes = [size for size in _SAMPLES if size < most] + [most]
        sample, fixed = 1, self._time(1)
        while larger := [size for size in sizes if size > sample]:
            spent = self.times[sample]
            affordable = [size for size in larger if spent * size / sample < self.budget]
            if not affordable and spent > 4 * fixed:
                break
            sample = max(affordable, default=larger[0])
            self._time(sample)
        spent = self.times[sample]
        rates = [seconds / size for size, seconds in self.times.items()]  # it may work in chunks
        rates += [(spent - fixed) / (sample - 1)] if spent > 4 * fixed else []
        return spent + min(rates) * (count - sample), sample

    def disagreement(self, ours, sample, dtype):
        """The largest difference, relative to the largest value, if that is too much."""
        theirs, compared = self.answers[sample], min(sample, _COMPARED)
        for a, b in zip(ours, theirs, strict=False):
            a, b = a[:compared], b[:compared]
            if a.shape != b.shape or (np.isnan(a) != np.isnan(b)).any():
                return np.inf
            difference = np.nanmax(np.abs(a - b)) / max(np.nanmax(np.abs(b)), 1e-6)
            if difference > max(self.peer.tolerance, _TOLERANCE[dtype]):
                return difference
        return None

    def _time(self, sample):
        if sample not in self.times:
            call = self.peer.load(self.data.take(sample))
            first, answer = once(call)  # this may also compile it
            self.answers[sample] = by_fit(self.peer.tidy(answer), sample)
            self.times[sample] = min(first, best(call, self.budget / 4))
            if self.times[sample] > 1e-3:
                time.sleep(self.budget / 4)  # until its idle threads stop spinning
        return self.times[sample]


def by_fit(answer, count):
    """The first fits of each array in an answer, a row for each."""
    parts = answer if isinstance(answer, tuple) else (answer,)
    on_host = (part.get() if hasattr(part, "__cuda_array_interface__") else part for part in parts)
    return [np.asarray(part).reshape(count, -1)[:_COMPARED].astype(float) for part in on_host]
