"""Scan JAX arrays in one compiled function, in which no shape depends on the data."""

from functools import partial

import jax
import jax.numpy as jnp

from fastreg.api.scanning.scanner import Scanner
from fastreg.core.arrays import Array
from fastreg.core.seams import Data, State
from fastreg.models.scan.pairs import estimate, pair_complete, project_finite

_VALUES = 1 << 22  # in the designs of one batch of hard pairs


@partial(jax.jit, static_argnums=0)
def fit_all(scanner: Scanner, shared: Data, candidates: Array, responses: Array) -> State:
    """The fields of every pair."""
    with jax.default_matmul_precision("highest"):
        basis = scanner.basis(shared, scanner.floats(responses))
        x, y = (
            project_finite(jnp, scanner.model, basis, scanner.floats(values))
            for values in (candidates, responses)
        )
        fields = estimate(jnp, scanner.model, basis, pair_complete(x, y))
    unsound = ~fields.pop("sound")
    fields = {name: jnp.broadcast_to(value, unsound.shape) for name, value in fields.items()}
    refit = partial(_refit_alone, scanner, shared, candidates, responses, unsound)
    return scanner.rounded(jax.lax.cond(unsound.any(), refit, dict, fields))


def _refit_alone(
    scanner: Scanner, shared: Data, x: Array, y: Array, unsound: Array, fields: State
) -> State:
    """List the unsound pairs in batches of one size, and skip the batches that hold none."""
    length, covariates = shared["x"].shape
    size = min(unsound.size, max(1, _VALUES // (max(length, covariates) * (covariates + 3))))
    batches = -(-unsound.size // size)
    rows, columns = jnp.nonzero(unsound, size=batches * size, fill_value=unsound.shape)

    def fit(i: Array, j: Array) -> State:
        pairs = x.take(i, axis=0, mode="clip"), y.take(j, axis=0, mode="clip")
        return scanner.fit_alone(shared, *pairs)

    def skip(i: Array, j: Array) -> State:
        return {name: jnp.zeros(size, value.dtype) for name, value in fields.items()}

    @jax.checkpoint  # or a gradient would keep the rows of every batch, skipped or not
    def batch(pairs: tuple[Array, Array]) -> State:
        return jax.lax.cond(pairs[0][0] < len(x), fit, skip, *pairs)

    new = jax.lax.map(batch, (rows.reshape(batches, size), columns.reshape(batches, size)))
    return {
        name: value.at[rows, columns].set(new[name].ravel(), mode="drop")
        for name, value in fields.items()
    }
