"""Choose ridge's alpha by generalised cross-validation: the least RSS / (n - df)²."""

from dataclasses import dataclass
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, indicator, join, matvec, nonnegative, nonzero
from fastreg.core.moments import Moments
from fastreg.core.pivoting import first_largest, picked
from fastreg.core.seams import State
from fastreg.models.moments import Solver
from fastreg.models.penalised.shrinkage import Centred
from fastreg.models.penalised.spectrum import Spectrum, trace_of

_MARGIN = 1e3  # of the grid beyond the eigenvalues; further out there is one minimum at most
_REACH = 1e6  # of the search beyond the grid
_GRID_HALVINGS, _BISECTIONS = 5, 7


class _Criterion(NamedTuple):
    """Each field is (..., 1, width), to meet alphas (..., count)."""

    values: Array  # the eigenvalues, with one for any zero
    real: Array  # one where they are not zero
    gains: Array  # what least squares explains along each eigenvector
    rss: Array  # of least squares
    df_resid: Array

    def at(self, xp: Namespace, alpha: Array) -> tuple[Array, Array]:
        """The criterion, and a positive multiple of its slope."""
        inverse = 1.0 / (self.values + alpha[..., None])
        lost = self.real * alpha[..., None] * inverse
        rate = self.real * (self.values * inverse) * inverse
        rss = self.rss + xp.sum(self.gains * lost * lost, axis=-1)
        df = self.df_resid + xp.sum(lost, axis=-1)
        slope = xp.sum(self.gains * lost * rate, axis=-1) * df - rss * xp.sum(rate, axis=-1)
        return rss / nonzero(xp, df * df), slope


@dataclass(frozen=True)
class ChooseByGcv(Solver):
    """Writes "penalty", from a stored `Spectrum`. A grid comes first, as minima can be several."""

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        centred = Centred.of(xp, self.model, moments)
        criterion = self._criterion(xp, moments, centred, Spectrum.recall(xp, state))
        grid = xp.min(criterion.values, axis=-1) / _MARGIN
        ratio = _MARGIN / grid  # the eigenvalues add up to one
        for _ in range(_GRID_HALVINGS):
            ratio = xp.sqrt(ratio)
            grid = join(xp, [grid, grid * ratio])
        best = first_largest(xp, -criterion.at(xp, grid)[0])
        down, up = (xp.where(end, _REACH, ratio) for end in (best[..., :1], best[..., -1:]))
        ratio = xp.sqrt(down * up)
        alpha = picked(xp, grid, best)[..., None] * (ratio / down)

        for _ in range(_BISECTIONS):
            ratio = xp.sqrt(ratio)
            alpha = alpha * xp.where(criterion.at(xp, alpha)[1] < 0.0, ratio, 1.0 / ratio)
        low, high = alpha / ratio, alpha * ratio
        falling, rising = criterion.at(xp, low)[1], criterion.at(xp, high)[1]
        secant = low + (high - low) * (falling / nonzero(xp, falling - rising))
        alpha = xp.where((falling < 0.0) & (rising > 0.0), secant, alpha)
        return {"penalty": alpha[..., 0] * trace_of(xp, centred.gram)}

    def _criterion(
        self, xp: Namespace, moments: Moments, centred: Centred, spectrum: Spectrum
    ) -> _Criterion:
        """With the trace of the Gram matrix, and the sum of squares of y, as units."""
        unit = xp.sqrt(trace_of(xp, centred.gram)) * xp.sqrt(nonzero(xp, centred.squares))
        effects = matvec(spectrum.vectors, centred.products / unit[..., None])
        real, values = indicator(xp, spectrum.values > 0.0, effects), nonzero(xp, spectrum.values)
        gains = real * effects * effects / values
        df = moments.nobs - float(self.model.design.intercept) - xp.sum(real, axis=-1)
        rss = xp.where(df > 0.0, nonnegative(xp, 1.0 - xp.sum(gains, axis=-1)), 0.0)
        values, real, gains = (part[..., None, :] for part in (values, real, gains))
        return _Criterion(values, real, gains, rss[..., None], nonnegative(xp, df)[..., None])
