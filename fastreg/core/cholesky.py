"""The batched Cholesky factorisation, with its rank test.

The libraries' own will not do: one raises for the whole batch, another returns garbage, and all
of them factor many collinear designs without complaint.
"""

from fastreg.core.arrays import Array, Namespace, matvec
from fastreg.core.wide import rounded


def inverse_cholesky(xp: Namespace, gram: Array, noise: Array) -> Array:
    """The lower-triangular W with W @ gram @ W.T = I on the columns that it keeps.

    Row j of W combines columns 0..j into a unit vector orthogonal to the earlier ones. `noise`
    bounds the norm of each column's uncertainty. Where that alone could account for the vector,
    earlier columns explain column j, and its row and column of W are zero.
    """
    return _orthonormalise(xp, gram, xp.zeros_like(gram[..., :0]), noise)


def _orthonormalise(xp: Namespace, gram: Array, taken: Array, noise: Array) -> Array:
    """Rows of W for a run of columns, given what earlier columns have `taken` out of them."""
    size, earlier = taken.shape[-2:]
    if size == 1:
        one = xp.ones_like(gram)
        row = xp.concat([taken, one], axis=-1)
        floor = xp.sum(xp.abs(rounded(row)) * noise[..., None, : earlier + 1], axis=-1)[..., None]
        keep = rounded(gram) > floor * floor
        # The root, the reciprocal and the test do not wait for one another, as all else waits here.
        pivot = xp.where(rounded(gram) > 0.0, gram, 1.0)
        return row * xp.where(keep, xp.sqrt(pivot) * (one / pivot), 0.0)

    h = size // 2
    top = _orthonormalise(xp, gram[..., :h, :h], taken[..., :h, :], noise)
    overlap = gram[..., h:, :h] @ top[..., earlier:].mT
    zeros = xp.zeros_like(overlap)
    bottom = _orthonormalise(
        xp,
        gram[..., h:, h:] - overlap @ overlap.mT,
        xp.concat([taken[..., h:, :], zeros], axis=-1) - overlap @ top,
        noise,
    )
    return xp.concat([xp.concat([top, zeros.mT], axis=-1), bottom], axis=-2)


def kept_columns(xp: Namespace, factor: Array) -> Array:
    return xp.linalg.diagonal(rounded(factor)) != 0.0


def inverse_times(factor: Array, vector: Array) -> Array:
    """Solve `gram @ x = vector`, given W. The entries of dropped columns are zero."""
    return matvec(factor.mT, matvec(factor, vector))


def column_norms(xp: Namespace, gram: Array) -> Array:
    return xp.sqrt(xp.linalg.diagonal(rounded(gram)))


def without_columns(xp: Namespace, gram: Array, marked: Array) -> Array:
    """The products as if the marked columns were zero, so that a factor drops them."""
    return xp.where(marked[..., :, None] | marked[..., None, :], 0.0, gram)
