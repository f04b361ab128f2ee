"""The pieces of the batched peers, on NumPy, JAX or CuPy. They have no safeguards."""

import jax
import jax.numpy as jnp

_MOST_STEPS = 100


def times(matrix, vector):
    return (matrix @ vector[..., None])[..., 0]


def solve(xp, gram, vector):
    if xp is jnp:
        factor = jax.scipy.linalg.cho_factor(gram)
        return jax.scipy.linalg.cho_solve(factor, vector[..., None])[..., 0]
    return xp.linalg.solve(gram, vector[..., None])[..., 0]


def least_squares(xp, design, y, weights=None):
    left = design.mT if weights is None else design.mT * weights[..., None, :]
    return solve(xp, left @ design, times(left, y))


def inverse_and_residuals(xp, design, y):
    """The inverse of the Gram matrix, the coefficients and the residuals."""
    inverse = xp.linalg.inv(design.mT @ design)
    coef = times(inverse, times(design.mT, y))
    return inverse, coef, y - times(design, coef)


def dot(xp, a, b):
    return xp.einsum("...i,...i->...", a, b)


def diagonal(xp, matrix):
    return xp.diagonal(matrix, axis1=-2, axis2=-1)


def centred_moments(design, y):
    """XᵀX and Xᵀy about the means, and a function that puts the intercept before the slopes."""
    gram, vector = design.mT @ design, times(design.mT, y)
    means, mean = gram[:, 0, 1:] / y.shape[-1], vector[:, :1] / y.shape[-1]

    def with_intercept(xp, slopes):
        return xp.concatenate([mean - dot(xp, means, slopes)[:, None], slopes], axis=-1)

    centred = gram[:, 1:, 1:] - means[:, :, None] * gram[:, :1, 1:]
    return centred, vector[:, 1:] - means * vector[:, :1], with_intercept


def iterate(xp, step, start):
    """Until 99 fits in 100 have settled, which spares a peer its stragglers."""
    tolerance = 1e-7 if start.dtype == xp.float64 else 1e-4

    def advance(carry):
        value = step(carry[0])
        moving = xp.abs(value - carry[0]).reshape(len(value), -1).max(axis=-1) > tolerance
        return value, moving.mean() > 0.01, carry[2] + 1

    def goes_on(carry):
        return carry[1] & (carry[2] < _MOST_STEPS)

    carry = start, True, 0
    if xp is jnp:
        return jax.lax.while_loop(goes_on, advance, carry)[0]
    while goes_on(carry):
        carry = advance(carry)
    return carry[0]
