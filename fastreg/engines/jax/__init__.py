"""Run a plan on JAX arrays."""

from functools import partial

import jax
import jax.numpy as jnp

from fastreg.core.arrays import Array
from fastreg.core.seams import Plan, Rows, State
from fastreg.engines import functional


def run(plan: Plan, rows: Rows, given: State, *, portable: bool) -> dict[str, Array]:
    return _portable(plan, rows.spread_over, dict(rows.columns), dict(given))


@partial(jax.jit, static_argnums=(0, 1))
def _portable(
    plan: Plan, shape: tuple[int, ...], columns: dict[str, tuple[Array, ...]], given: State
) -> dict[str, Array]:
    with jax.default_matmul_precision("highest"):
        return functional.run(jnp, plan, Rows(columns, spread_over=shape), given, jax.lax.cond)
