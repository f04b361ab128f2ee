"""The derivative rule: a plan's `Derivative`, evaluated at its solution."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from fastreg.core.arrays import Array, with_axes, with_floats_as
from fastreg.core.derivative import UNKNOWNS, implicit_system
from fastreg.core.seams import Step
from fastreg.engines.jax import primitive
from fastreg.engines.jax.portable import Traced
from fastreg.engines.jax.task import Operands, Task

Fields = dict[str, Array]

NO_DERIVATIVES = "this model has no derivatives; use jax.lax.stop_gradient"


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def solve(task: Task, operands: Operands) -> Fields:
    return primitive.solve(task, operands)


@partial(solve.defjvp, symbolic_zeros=True)
def _solve_jvp(
    task: Task, primals: tuple[Operands], tangents: tuple[Operands]
) -> tuple[Fields, Fields]:
    (operands,), (changes,) = primals, tangents
    results = solve(task, operands)  # not the primitive: higher derivatives come back here
    moves = {
        index: change
        for index, change in enumerate(jax.tree.leaves(changes))
        if not isinstance(change, SymbolicZero)
    }
    moved = _push_forward(task, operands, moves, results)
    return results, {
        name: moved[name] if name in moved else SymbolicZero(jax.typeof(value).to_tangent_aval())
        for name, value in results.items()
    }


@partial(jax.jit, static_argnums=0)
def _push_forward(
    task: Task, operands: Operands, moves: dict[int, Array], results: Fields
) -> Fields:
    """The tangents of the results, given those of the operands' leaves at some positions."""
    plan, engine = task.plan, Traced(jnp, task.plan.precision.work, task.buckets)
    if plan.derivative is None:
        raise NotImplementedError(NO_DERIVATIVES)
    leaves, tree = jax.tree.flatten(operands)

    def stand_in(step: Step, moving: dict[int, Array], earlier: Fields) -> Fields:
        own = jax.tree.unflatten(tree, (dict(enumerate(leaves)) | moving).values())
        state = with_floats_as(engine.xp, own.given | results | earlier, engine.bits)
        return {
            name: jnp.where(jnp.isfinite(results[name]), value.astype(results[name].dtype), 0.0)
            for name, value in engine.sweep(step, own.rows(task.shape), state).items()
        }

    moved: Fields = {}
    with jax.default_matmul_precision("highest"):
        if (root := plan.derivative.root) is not None:
            data, solution = {index: leaves[index] for index in moves}, results[UNKNOWNS]

            def equations(moving: dict[int, Array], unknowns: Array) -> Array:
                return stand_in(root, moving, {UNKNOWNS: unknowns})[UNKNOWNS]

            # Fits are independent, so one direction gives a column of every fit's Jacobian.
            def column(unit: Array) -> Array:
                direction = jnp.zeros_like(solution) + with_axes(unit, solution.ndim)
                return jax.jvp(partial(equations, data), (solution,), (direction,))[1]

            columns = jax.vmap(column)(jnp.eye(solution.shape[-1], dtype=solution.dtype))
            change = jax.jvp(lambda moving: equations(moving, solution), (data,), (moves,))[1]
            system = implicit_system(jnp, jnp.moveaxis(columns, 0, -1))
            moved[UNKNOWNS] = jnp.linalg.solve(system, change[..., None])[..., 0]
        for step in plan.derivative.steps:
            at = {index: leaves[index] for index in moves}, {name: results[name] for name in moved}
            moved = moved | jax.jvp(partial(stand_in, step), at, (moves, moved))[1]
    return moved
