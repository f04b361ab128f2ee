"""Run a plan on PyTorch tensors, as one node of autograd's graph."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fastreg.core.arrays import Array, Namespace
from fastreg.core.seams import Plan, Rows, State
from fastreg.engines import chunks, functional, gathered
from fastreg.engines.cpu.sweep import sweep as fused_sweep


def run(
    xp: Namespace,
    plan: Plan,
    rows: Rows,
    given: State,
    *,
    portable: bool = True,
    progress: bool | None,
) -> dict[str, Array]:
    """The plan's results. On the CPU, unless `portable`, the fused kernels read the tensors."""

    def solve(rows: Rows) -> State:
        if portable or any(a.device.type != "cpu" for a in (*rows.blocks, *given.values())):
            return chunks.run(xp, gathered.sweep, plan, rows, given, progress=progress)
        views = _with_blocks(rows, (block.numpy(force=True) for block in rows.blocks))
        state = {name: value.numpy(force=True) for name, value in given.items()}
        results = chunks.run(np, fused_sweep, plan, views, state, progress=progress)
        return {name: torch.from_numpy(np.require(a, None, "W")) for name, a in results.items()}

    results = _Solve.apply(solve, xp, plan, rows, given, *rows.blocks)
    return dict(zip(plan.results, results, strict=True))


class _Solve(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        solve: Callable[[Rows], State], xp: Namespace, plan: Plan, rows: Rows, *tensors: Any
    ) -> tuple[Array, ...]:
        results = solve(_with_blocks(rows, tensors[1:]))
        return tuple(results[name] for name in plan.results)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Array, ...]) -> None:
        context.problem = inputs[1:5]
        context.save_for_backward(*output, *inputs[5:])
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *cotangents: Array | None) -> tuple[Array | None, ...]:
        xp, plan, rows, given = context.problem
        saved, count = context.saved_tensors, len(plan.results)
        state = {**given, **dict(zip(plan.results, saved, strict=False))}
        named = {n: c for n, c in zip(plan.results, cotangents, strict=True) if c is not None}
        gradients = _pull_back(xp, plan, _with_blocks(rows, saved[count:]), state, named)
        return (*[None] * 5, *gradients)


def _pull_back(
    xp: Namespace, plan: Plan, rows: Rows, state: State, cotangents: State
) -> list[Array | None]:
    """The gradients of the rows' blocks, by the plan's `Derivative`."""
    if plan.derivative is None:
        raise NotImplementedError("this model has no derivatives; detach() its inputs")
    again = torch.is_grad_enabled()
    engine, rows = functional.prepare(xp, plan, rows)
    blocks, sweeps = dict(enumerate(rows.blocks)), []
    with torch.enable_grad():
        state = engine.cast(state, engine.bits)
        moving: dict[Any, Array] = blocks
        for step in plan.derivative.steps:
            # Gradients stop at these aliases. So they are partial, and yet can be differentiated.
            inputs = {key: a.view_as(a) for key, a in moving.items() if a.requires_grad}
            own = _with_blocks(rows, (inputs.get(i, block) for i, block in blocks.items()))
            outputs = engine.sweep(step, own, {n: inputs.get(n, a) for n, a in state.items()})
            sweeps.append((inputs, outputs))
            moving = moving | {name: state[name] for name in outputs}

    totals: dict[Any, Array] = dict(cotangents)
    for inputs, outputs in reversed(sweeps):
        names = [name for name in outputs if name in totals and outputs[name].requires_grad]
        if not names:
            continue
        seeds = [
            torch.where(state[name].isfinite(), totals[name], 0).sum_to_size(outputs[name].shape)
            for name in names
        ]
        gradients = torch.autograd.grad(
            [outputs[name] for name in names],
            list(inputs.values()),
            seeds,
            create_graph=again,
            allow_unused=True,
        )
        for key, gradient in zip(inputs, gradients, strict=True):
            if gradient is not None:
                totals[key] = totals[key] + gradient if key in totals else gradient
    return [totals.get(index) for index in blocks]


def _with_blocks(rows: Rows, blocks: Iterable[Array]) -> Rows:
    blocks = iter(blocks)
    columns = {name: tuple(next(blocks) for _ in old) for name, old in rows.columns.items()}
    return replace(rows, columns=columns)
