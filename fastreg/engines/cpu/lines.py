"""A kernel for steps without rows, whose last batch axis is long: a fit's new rows, say.

It walks along that axis, so what does not change along it is loaded once, and the rest in step.
"""

from fastreg.engines.cpu.kernel import KernelWriter


class LineWriter(KernelWriter):
    def source(self) -> tuple[list[str], list[str]]:
        p, size = self.p, self.sizes[-1]
        first, last = (p.add(self.first, end) for end in ("%low", p.add("%high", -1)))
        start, stop = (p(f"udiv i64 {task}, {size}") for task in (first, p.add(last, size)))
        with p.loop(start, stop) as line:
            begin = p(f"sub i64 {p.multiply(line.at, size)}, {self.first}")
            origins = [array.origins(p, [self._coordinates(begin)])[0] for array in self.given]
            for array, origin in zip(self.given, origins, strict=True):
                if array.operand.steady:
                    self._load(array.operand, [origin])

            low, high = p.pick("max", begin, "%low"), p.pick("min", p.add(begin, size), "%high")
            with p.loop(low, high, p.lanes) as tile:
                tasks = self._tasks(tile.at, high)
                along = [p(f"sub i64 {task}, {begin}") for task in tasks]
                for array, origin in zip(self.given, origins, strict=True):
                    if not array.operand.steady:
                        stride = array.batch_strides[-1]
                        self._load(
                            array.operand, [p.offset(origin, p.multiply(i, stride)) for i in along]
                        )
                        p.prefetch(p.offset(origin, array.ahead), along[0], stride)
                self._finish(tasks, tasks)
        return [p.text()], self._finishes
