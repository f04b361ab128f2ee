# mypy: allow-untyped-calls
"""A plan as a JAX primitive, so that the engine is chosen late, once the platform is known."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, partial_eval

from fastreg.core.arrays import Array
from fastreg.engines.jax import fused, portable, sharding
from fastreg.engines.jax.task import Operands, Task
from fastreg.engines.threads import get_num_threads

_solve_p = Primitive("fastreg")
_solve_p.multiple_results = True


def solve(task: Task, operands: Operands) -> dict[str, Array]:
    leaves, tree = jax.tree.flatten(operands)
    results = _solve_p.bind(*sharding.varying_alike(leaves), task=task, tree=tree)
    return dict(zip(task.plan.results, results, strict=True))


def _listed(task: Task, results: dict[str, Array]) -> list[Array]:
    return [results[name] for name in task.plan.results]


def _abstract(*leaves: Any, task: Task, tree: Any) -> list[Any]:
    types = _listed(task, task.result_types(tree.unflatten(leaves)))
    return [sharding.typed_like(leaves, result) for result in types]


def _eager(*leaves: Array, task: Task, tree: Any) -> list[Array]:
    devices = set().union(*(jnp.asarray(a).devices() for a in leaves)) if task.portable else set()
    if len(devices) != 1:
        with jax.disable_jit(False):
            return _compiled(*leaves, task=task, tree=tree)
    run = partial(portable.run, on_cpu=devices.pop().platform == "cpu", partitioned=False)
    return _listed(task, run(task, tree.unflatten(leaves), eager=True))


@partial(jax.jit, static_argnames=("task", "tree"))
def _compiled(*leaves: Array, task: Task, tree: Any) -> list[Array]:
    return _solve_p.bind(*leaves, task=task, tree=tree)


def _batched(
    leaves: Sequence[Array], axes: Sequence[int | None], *, task: Task, tree: Any
) -> tuple[list[Array], list[int]]:
    """`vmap` adds a batch axis. Unmapped operands stay shared, and branches stay branches."""
    pairs = list(zip(leaves, axes, strict=True))
    size = next(leaf.shape[axis] for leaf, axis in pairs if axis is not None)
    operands = tree.unflatten(a[None] if i is None else jnp.moveaxis(a, i, 0) for a, i in pairs)
    operands = operands._replace(order=tree.unflatten(leaves).order)
    results = _listed(task, solve(task._replace(shape=(size, *task.shape)), operands))
    return results, [0] * len(results)


def _pruned(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    """Results that the program never reads need no buffers."""
    equation = rest[-1]  # what comes before it depends on JAX's version
    if not any(used):
        return [False] * len(equation.invars), None
    task = equation.params["task"]
    plan = task.plan._replace(results=tuple(compress(task.plan.results, used)))
    return [True] * len(equation.invars), equation.replace(
        outvars=list(compress(equation.outvars, used)),
        params={**equation.params, "task": task._replace(plan=plan)},
    )


def _lower(context: Any, *values: Any, task: Task, tree: Any) -> Any:
    module = context.module_context
    platform, *others = module.platforms
    automatic = sharding.automatic_axes(module)
    must_travel = others or module.lowering_parameters.for_export
    if task.portable or must_travel or automatic == "some" or not fused.serves(platform):
        run = partial(portable.run, on_cpu=platform == "cpu", partitioned=automatic != "none")
    else:
        fused.start_workers(get_num_threads())
        run = (
            partial(sharding.run_on_each_shard, module=module)
            if automatic == "all"
            else partial(fused.run, platform=platform)
        )

    def flat(*leaves: Array) -> list[Array]:
        return _listed(task, run(task, tree.unflatten(leaves)))

    return mlir.lower_fun(flat, multiple_results=True)(context, *values)


_solve_p.def_abstract_eval(_abstract)
_solve_p.def_impl(_eager)
batching.primitive_batchers[_solve_p] = _batched
partial_eval.dce_rules[_solve_p] = _pruned
mlir.register_lowering(_solve_p, _lower)
sharding.needs_devices(_solve_p)
