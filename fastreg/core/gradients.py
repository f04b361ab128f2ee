"""Keep the derivatives of JAX and PyTorch away from values that would make them NaN."""

import sys

from array_api_compat import is_jax_array

from fastreg.core.arrays import Array, Namespace, is_traced, namespace_of


def is_recorded(array: Array) -> bool:
    """Whether its library may be differentiating the array."""
    return is_traced(array) or getattr(array, "requires_grad", False)


def held_unless(moves: Array, array: Array) -> Array:
    """The same values, through which derivatives pass only where `moves`, on the leading axes."""
    xp = namespace_of(array)
    if not xp.isdtype(array.dtype, "real floating"):
        return array
    held = sys.modules["jax"].lax.stop_gradient(array) if is_jax_array(array) else array.detach()
    return xp.where(moves[(..., *[None] * (array.ndim - moves.ndim))], array, held)


def safe_root(xp: Namespace, square: Array) -> Array:
    """The square root, with the derivative zero at zero."""
    is_zero = square <= 0.0
    return xp.where(is_zero, 0.0, xp.sqrt(xp.where(is_zero, 1.0, square)))
