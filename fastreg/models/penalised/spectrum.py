"""The eigenvalues and eigenvectors of each fit's centred Gram matrix, from stored moments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, diagonal_matrix, diagonal_sum, matvec, nonzero
from fastreg.core.jacobi import jacobi_sweep
from fastreg.core.moments import Moments
from fastreg.core.seams import Stage, State
from fastreg.core.triangle import pack, packed_diagonal, unpack_symmetric
from fastreg.models.linear import LinearModel
from fastreg.models.moments import FromState, Solver
from fastreg.models.penalised.shrinkage import Centred

_FEW, _MANY = 5, 12  # predictors: up to which sweeps are fused, and beyond which LAPACK begins
_FUSED_SWEEPS, _MAX_SWEEPS = 4, 30


class Spectrum(NamedTuple):
    values: Array  # in no order; zero where rounding could account for them
    vectors: Array  # as rows

    @classmethod
    def recall(cls, xp: Namespace, state: State) -> Spectrum:
        values = packed_diagonal(xp, state["spectrum.matrix"])
        values = xp.where(values > state["spectrum.noise"] ** 2, values, 0.0)
        return cls(values, state["spectrum.vectors"])


def spectrum_stages(model: LinearModel, *, standardise: bool) -> tuple[Stage, ...]:
    """They store the `Spectrum` of the correlations, or else of the Gram matrix over its trace."""
    begin, go_on = (FromState(_Rotate(model, standardise, first)) for first in (True, False))
    return Stage((begin,)), Stage((go_on,), "rotating", _MAX_SWEEPS)


def standard_units(xp: Namespace, squares: Array, noise: Array) -> Array:
    """What scales each column to length one, or to zero if it is constant but for rounding."""
    varies = squares > noise * noise
    return xp.where(varies, 1.0 / xp.sqrt(xp.where(varies, squares, 1.0)), 0.0)


def trace_of(xp: Namespace, gram: Array) -> Array:
    return nonzero(xp, diagonal_sum(xp, gram))


@dataclass(frozen=True)
class _Rotate(Solver):
    """Leaves "rotating" set until the matrix is diagonal but for rounding."""

    standardise: bool
    first: bool

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        centred = Centred.of(xp, self.model, moments)
        squares, size = xp.linalg.diagonal(centred.gram), centred.gram.shape[-1]
        if self.standardise:
            units = standard_units(xp, squares, centred.noise)
        else:
            units = xp.ones_like(squares) / xp.sqrt(trace_of(xp, centred.gram))[..., None]

        sweeps = 1
        if not self.first:
            matrix = unpack_symmetric(xp, state["spectrum.matrix"])
            vectors = state["spectrum.vectors"]
        else:
            matrix = centred.gram * units[..., :, None] * units[..., None, :]
            matrix = xp.where(xp.isfinite(matrix), matrix, 0.0)
            if size > _MANY:  # the sweeps then only repair the small eigenvalues, if at all
                vectors, sweeps = xp.linalg.eigh(matrix)[1].mT, 0
                matrix = vectors @ matrix @ vectors.mT
            else:
                vectors = diagonal_matrix(xp, xp.ones_like(units))
                sweeps = _FUSED_SWEEPS if size <= _FEW else 1
        for _ in range(sweeps):
            matrix, vectors = jacobi_sweep(xp, matrix, vectors)

        lengths = xp.sqrt(xp.abs(squares)) * units
        noise = matvec(xp.abs(vectors), lengths) * self.model.precision.gram_noise**0.5
        off_diagonal = xp.abs(matrix - diagonal_matrix(xp, xp.linalg.diagonal(matrix)))
        rotating = pack(xp, off_diagonal > noise[..., :, None] * noise[..., None, :])
        return {
            "spectrum.matrix": pack(xp, matrix),
            "spectrum.vectors": vectors,
            "spectrum.noise": noise,
            "rotating": xp.any(rotating, axis=-1),
        }
