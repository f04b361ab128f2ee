"""`jax.numpy`, with the sums that XLA does badly in their array-API form."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fastreg.core.arrays import Array

_FEW_TERMS = 8
_FEW_PRODUCTS = 100


class Reductions:
    """Each sum here is one loop that carries several totals. None can be differentiated."""

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)

    def sum(self, x: Array, axis: int) -> Array:
        if not 1 < x.shape[axis] <= _FEW_TERMS:
            return jnp.sum(x, axis=axis)
        return reduce(jnp.add, jnp.unstack(x, axis=axis))

    def fold_last(self, add: Callable[..., Any], *arrays: Array) -> tuple[Array, ...]:
        """Reduce along the last axis, in any order, with a sum of tuples."""
        arrays = tuple(jnp.broadcast_arrays(*arrays))
        zeros = tuple(np.zeros((), array.dtype) for array in arrays)
        return jax.lax.reduce(arrays, zeros, add, (arrays[0].ndim - 1,))

    def row_products(self, left: Array, right: Array, symmetric: bool) -> Array:
        """`left.mT @ right`. A batch of tiny matrix products spends its time on calls."""
        shape = left.shape[-1], right.shape[-1]
        if not 0 < shape[0] * shape[1] <= _FEW_PRODUCTS:
            return left.mT @ right
        pairs = [(max(p), min(p)) if symmetric else p for p in np.ndindex(shape)]
        terms = {(i, j): left[..., i] * right[..., j] for i, j in dict.fromkeys(pairs)}
        sums = self.fold_last(lambda a, b: tuple(map(jax.lax.add, a, b)), *terms.values())
        totals = dict(zip(terms, sums, strict=True))
        return jnp.stack([totals[pair] for pair in pairs], axis=-1).reshape(sums[0].shape + shape)


REDUCTIONS = Reductions()
