# mypy: allow-untyped-calls
"""A JAX function that no `Expression` can hold, while JAX is tracing."""

import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp

from fastreg.core.arrays import Array, Namespace, is_traced
from fastreg.core.curves.black_box import BlackBox


class Staged(BlackBox):
    """A callback must not run JAX, so the function becomes part of the program instead, and JAX
    differentiates it. `native(x, parameters)` maps (rows, k) and (p,) to (rows,)."""

    is_differentiable = True

    def __init__(self, box: BlackBox, native: Callable[[Array, Array], Array]) -> None:
        super().__init__(box.function, len(box.linear), box.rounding)
        self._native = native

    def linearise(
        self, xp: Namespace, x: Array, parameters: Array, given: Mapping[str, Array], slopes: bool
    ) -> tuple[Array, Array | None]:
        if not is_traced(x) and not is_traced(parameters):
            return super().linearise(xp, x, parameters, given, slopes)
        each = jnp.vectorize(self._one_fit, signature="(n,k),(p)->(n,w)")
        with jax.numpy_rank_promotion("allow"):
            if parameters.shape[-2] == 1:
                both = each(x, parameters[..., 0, :])
            else:  # each row has its own fit, and all its other rows are missing
                both = each(jnp.stack([x, x * math.nan], axis=-2), parameters)[..., 0, :]
        return both[..., :1], both[..., 1:] if slopes else None

    def _one_fit(self, x: Array, point: Array) -> Array:
        """Rows cannot be left out here. Those without an x borrow one, which keeps gradients
        finite; and where that has reached another row, the value is NaN."""
        known = ~jnp.isnan(x).any(axis=-1, keepdims=True)
        filled = jnp.where(known, x, jnp.nan_to_num(x[known.argmax()], nan=1.0))
        jacobian, value = jax.jacfwd(lambda p: (self._native(filled, p),) * 2, has_aux=True)(point)
        value = jnp.where(jnp.isnan(self._native(x, point)), math.nan, value)
        return jnp.concat([value[:, None], jacobian], axis=-1).astype(point.dtype)
