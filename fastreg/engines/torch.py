"""Run a plan on PyTorch tensors, as one node of autograd's graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch

from fastreg.core.arrays import Array, Namespace, with_floats_as
from fastreg.core.derivative import UNKNOWNS, implicit_system
from fastreg.core.seams import Plan, Rows, State, Step
from fastreg.engines import chunks, functional, gathered
from fastreg.engines.cpu.sweep import sweep as fused_sweep

type Inputs = dict[Any, Array]
"""Tensors: the rows' blocks under their positions, and entries of the state under their names."""


def run(
    xp: Namespace, plan: Plan, rows: Rows, given: State, *, portable: bool, progress: bool | None
) -> dict[str, Array]:
    """The plan's results. On the CPU, unless `portable`, the fused kernels read the tensors."""

    def solve(inputs: Inputs) -> State:
        if portable or any(tensor.device.type != "cpu" for tensor in inputs.values()):
            return chunks.run(xp, gathered.sweep, plan, *_split(rows, inputs), progress=progress)
        views = {key: tensor.numpy(force=True) for key, tensor in inputs.items()}
        results = chunks.run(np, fused_sweep, plan, *_split(rows, views), progress=progress)
        return {name: torch.from_numpy(np.require(a, None, "W")) for name, a in results.items()}

    inputs: Inputs = {**dict(enumerate(rows.blocks)), **given}
    node = _Node(plan.results, tuple(inputs), solve, partial(_pull_back, xp, plan, rows))
    return dict(zip(plan.results, _Solve.apply(node, *inputs.values()), strict=True))


@dataclass(frozen=True)
class _Node:
    results: tuple[str, ...]
    inputs: tuple[Any, ...]
    solve: Callable[[Inputs], State]
    pull_back: Callable[[Inputs, State, State], Inputs]


class _Solve(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(node: _Node, *tensors: Array) -> tuple[Array, ...]:
        with torch.autocast(tensors[0].device.type, enabled=False):
            results = node.solve(dict(zip(node.inputs, tensors, strict=True)))
        return tuple(results[name] for name in node.results)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Array, ...]) -> None:
        context.node = inputs[0]
        context.save_for_backward(*inputs[1:], *output)
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *cotangents: Array | None) -> tuple[Array | None, ...]:
        node, saved = context.node, iter(context.saved_tensors)
        inputs = {key: next(saved) for key in node.inputs}
        results = {name: next(saved) for name in node.results}
        named = {n: c for n, c in zip(node.results, cotangents, strict=True) if c is not None}
        with torch.autocast(context.saved_tensors[0].device.type, enabled=False):
            gradients = node.pull_back(inputs, results, named)
        return None, *(gradients.get(key) for key in node.inputs)


def _pull_back(
    xp: Namespace, plan: Plan, rows: Rows, moving: Inputs, results: State, cotangents: State
) -> Inputs:
    """The gradients of the inputs, by the plan's `Derivative`."""
    if plan.derivative is None:
        raise NotImplementedError("this model has no derivatives; detach() its inputs")
    again, sweeps = torch.is_grad_enabled(), []
    engine, rows = functional.prepare(xp, plan, rows)
    root = plan.derivative.root

    def stand_ins(step: Step, inputs: Inputs) -> State:
        own, state = _split(rows, {**results, **moving, **inputs})
        return engine.sweep(step, own, with_floats_as(engine.xp, state, engine.bits))

    with torch.enable_grad():
        for step in (*filter(None, [root]), *plan.derivative.steps):
            # Gradients stop at these aliases. So they are partial, and yet can be differentiated.
            inputs = {key: a.view_as(a) for key, a in moving.items() if a.requires_grad}
            outputs = stand_ins(step, inputs)
            if step is root:
                system = _system(xp, partial(stand_ins, step), results[UNKNOWNS], again=again)
                outputs = {
                    UNKNOWNS: torch.linalg.solve(system, outputs[UNKNOWNS][..., None])[..., 0]
                }
            sweeps.append((inputs, outputs))
            moving = moving | {name: results[name] for name in outputs}

    totals: Inputs = dict(cotangents)
    for inputs, outputs in reversed(sweeps):
        names = [name for name in outputs if name in totals and outputs[name].requires_grad]
        if not names:
            continue
        seeds = [
            torch.where(results[name].isfinite(), totals[name], 0).sum_to_size(outputs[name].shape)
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
    return totals


def _system(
    xp: Namespace, equations: Callable[[Inputs], State], solution: Array, *, again: bool
) -> Array:
    """Fits are independent, so one gradient gives a row of every fit's Jacobian."""
    unknowns = solution.view_as(solution)
    values = equations({UNKNOWNS: unknowns})[UNKNOWNS]
    rows = [
        torch.autograd.grad(equation.sum(), unknowns, retain_graph=True, create_graph=again)[0]
        for equation in values.unbind(-1)
    ]
    return implicit_system(xp, torch.stack(rows, dim=-2).to(values.dtype))


def _split(rows: Rows, inputs: Inputs) -> tuple[Rows, State]:
    """The same rows on these blocks, and the state."""
    places = count()
    columns = {n: tuple(inputs[next(places)] for _ in old) for n, old in rows.columns.items()}
    return replace(rows, columns=columns), {k: a for k, a in inputs.items() if isinstance(k, str)}
