"""Many responses on one x. Where the smoother is linear in y, it is one matrix for them all."""

import math
from collections.abc import Mapping

from fastreg.api.smoothing.dense import AT, Job, smooth_block
from fastreg.api.smoothing.series import may_hold, nearest_to_zero
from fastreg.core.arrays import Array, float_type, positive
from fastreg.results.base.by_row import ROW

_MAX_POINTS = 2000  # beyond, the matrix costs more to apply than the fits themselves
_RESPONSES_PER_ROW = 4  # making it costs as much as a response for each row


def is_worth_sharing(arrays: Mapping[str, Array]) -> bool:
    responses, rows = math.prod(arrays["y"].shape[:-1]), arrays["y"].shape[-1]
    return responses >= _RESPONSES_PER_ROW * rows and all(
        math.prod(a.shape[:-1]) == 1 and a.shape[-1] <= _MAX_POINTS
        for name, a in arrays.items()
        if name != "y"
    )


class SharedSmoother:
    """Stands in for `smooth_block`. Its matrices are the smooths of the unit vectors."""

    def __init__(self, job: Job, arrays: Mapping[str, Array]) -> None:
        xp, x = job.run.xp, arrays["x"]
        rows, dtype = x.shape[-1], float_type(xp, job.run.precision.work)
        block = {n: xp.broadcast_to(a[:1, :], (rows, a.shape[-1])) for n, a in arrays.items()}
        block["y"] = xp.eye(rows, dtype=dtype, device=x.device)
        self._own = smooth_block(job, {n: a for n, a in block.items() if n != AT})
        self._shown = smooth_block(job, block) if AT in block else self._own
        used = ~xp.isnan(self._own[ROW + "fitted"][0, :])
        weight = xp.astype(block["weights"][0, :] if "weights" in block else used, dtype)
        self._weight = xp.where(used, weight, 0.0)
        # Any unit vector with a residual tells the standard errors at a sigma of one.
        telling = int(xp.argmax(self._own["rss"]))
        self._spread = self._shown[ROW + "stderr"][telling, :] / self._own["sigma"][telling]

    def __call__(self, job: Job, block: Mapping[str, Array]) -> dict[str, Array]:
        xp, own = job.run.xp, self._own
        y = xp.astype(block["y"], self._weight.dtype, copy=False)
        level = nearest_to_zero(xp, xp.min(y, axis=-1), xp.max(y, axis=-1))[:, None]
        centred = y - level
        fitted = centred @ own[ROW + "fitted"]
        resid = centred - fitted
        rss = xp.where(self._weight > 0.0, resid * resid, 0.0) @ self._weight
        if may_hold(xp, ~xp.isfinite(rss + level[:, 0])):  # gaps of their own, say
            return smooth_block(job, block)

        sigma = xp.sqrt(rss / positive(xp, own["df_resid"][0]))
        common = {n: xp.broadcast_to(a[:1], rss.shape) for n, a in own.items() if a.ndim == 1}
        points = {"fitted": fitted, "resid": resid}
        if AT in block:
            points = {"fitted": centred @ self._shown[ROW + "fitted"]}
        points |= {"fitted": points["fitted"] + level, "stderr": sigma[:, None] * self._spread}
        return common | {"rss": rss, "sigma": sigma} | {ROW + n: a for n, a in points.items()}
