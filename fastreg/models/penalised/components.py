"""Least squares on a few combinations of the standardised predictors: PCR and PLS."""

from dataclasses import dataclass
from functools import lru_cache

from fastreg.core.arrays import Array, Namespace, count_true, matvec, nonzero, squared_norm
from fastreg.core.cholesky import inverse_cholesky, kept_columns
from fastreg.core.moments import Moments
from fastreg.core.pivoting import first_largest, picked
from fastreg.core.seams import Plan, Stage, State
from fastreg.core.status import has_estimates
from fastreg.core.wide import rounded
from fastreg.models.linear import LinearModel
from fastreg.models.moments import FromRows, FromState, Solver, storing_stages, wide_stage
from fastreg.models.penalised.shrinkage import RESULTS, Centred, Shrunk, Totals, needs_wide, report
from fastreg.models.penalised.spectrum import Spectrum, spectrum_stages, standard_units


@lru_cache(maxsize=256)
def pcr_plan(model: LinearModel, predictors: int, *, components: int) -> Plan:
    solver = _Principal(model, components)
    spectrum = *storing_stages(model), *spectrum_stages(model, standardise=True)
    stages = *spectrum, Stage((FromState(solver),)), wide_stage(solver)
    return Plan(stages, RESULTS, model.precision, predictors + 2)


@lru_cache(maxsize=256)
def pls_plan(model: LinearModel, predictors: int, *, components: int) -> Plan:
    solver = _Partial(model, components)
    stages = Stage((FromRows(model, solver=solver),)), wide_stage(solver)
    return Plan(stages, RESULTS, model.precision, predictors + 2)


@dataclass(frozen=True)
class _OnComponents(Solver):
    """A component that the earlier ones explain is left out."""

    components: int

    def basis(self, xp: Namespace, correlations: Array, products: Array, state: State) -> Array:
        """The components' weights, as rows."""
        raise NotImplementedError

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        centred = Centred.of(xp, self.model, moments)
        units = standard_units(xp, xp.linalg.diagonal(rounded(centred.gram)), centred.noise)
        correlations = centred.gram * units[..., :, None] * units[..., None, :]
        basis = self.basis(xp, correlations, centred.products * units, state)
        projected = (correlations @ basis.mT).mT @ basis.mT
        noise = matvec(xp.abs(rounded(basis)), centred.noise * units)
        inner = inverse_cholesky(xp, projected, noise)

        factor, kept = inner @ basis * units[..., None, :], kept_columns(xp, inner)
        effects = matvec(factor, centred.products)
        slopes, rss = matvec(factor.mT, effects), centred.squares - squared_norm(xp, effects)
        df = count_true(xp, kept, noise)
        fit = Shrunk.of(xp, moments, centred.norms, slopes, rss, df)
        sound = xp.all(kept | (noise == 0.0), axis=-1)
        sound = sound & xp.all((units > 0.0) | (centred.norms == 0.0), axis=-1)
        widen = needs_wide(xp, self.model, moments, fit, factor, sound)
        fields = report(xp, self.model, Totals.of(xp, moments), fit, {})
        return fields | {"widen": widen & has_estimates(fields["status"])}


@dataclass(frozen=True)
class _Principal(_OnComponents):
    def basis(self, xp: Namespace, correlations: Array, products: Array, state: State) -> Array:
        (values, vectors), rows = Spectrum.recall(xp, state), []
        for _ in range(self.components):
            chosen = first_largest(xp, values)
            rows.append(picked(xp, vectors.mT, chosen[..., None, :])[..., None, :])
            values = xp.where(chosen, -1.0, values)
        return xp.concat(rows, axis=-2)


@dataclass(frozen=True)
class _Partial(_OnComponents):
    """With one response, the weights of NIPALS are an orthonormal basis of a Krylov space."""

    def basis(self, xp: Namespace, correlations: Array, products: Array, state: State) -> Array:
        basis = _unit_row(xp, products)
        for _ in range(self.components - 1):
            weights = matvec(correlations, basis[..., -1, :])
            for _ in range(2):  # once leaves rounding errors that grow
                weights = weights - matvec(basis.mT, matvec(basis, weights))
            basis = xp.concat([basis, _unit_row(xp, weights)], axis=-2)
        return basis


def _unit_row(xp: Namespace, vector: Array) -> Array:
    length = xp.sqrt(squared_norm(xp, rounded(vector)))
    return (vector * (1.0 / nonzero(xp, length))[..., None])[..., None, :]
