"""Autograd on PyTorch tensors."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from array_api_compat import array_namespace
from differences import FIELDS, MODELS, along, directions, outputs, problem, troubled
from oracles import assert_close, gaussian

import fastreg as fr
from fastreg import engines
from fastreg.core.derivative import Derivative
from fastreg.core.seams import Plan, Rows, Stage, Step

torch = pytest.importorskip("torch")

assert_near = partial(np.testing.assert_allclose, rtol=2e-6, atol=2e-6)


def leaves(arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


@pytest.mark.parametrize("name", MODELS)
def test_backward_once_and_twice(name):
    arrays, expected = problem(), outputs(np, MODELS[name])
    (weights,), direction = directions([expected(*arrays)], seed=2), directions(arrays)
    tensors = leaves(arrays)
    value = outputs(torch, MODELS[name])(*tensors)
    assert_close(value.detach(), expected(*arrays))
    value = value @ torch.tensor(weights)
    for order in (1, 2):
        gradients = torch.autograd.grad(value, tensors, create_graph=True)
        value = sum((g * torch.tensor(d)).sum() for g, d in zip(gradients, direction, strict=True))
        assert_near(value.item(), along(expected, arrays, direction, order) @ weights)


@pytest.mark.parametrize("cov_type", ["classical", "HC3"])
def test_bad_fits_leave_gradients_finite(cov_type, engine):
    X, y, w = tensors = leaves(troubled())
    fit = fr.ols(X, y, weights=w, cov_type=cov_type, engine=engine)
    values = [fit.residuals(X, y), *(getattr(fit, name) for name in FIELDS)]
    sum(value[value.isfinite()].sum() for value in values).backward()
    for tensor in tensors:
        assert tensor.grad.isfinite().all()
        assert tensor.grad[0].any()
        assert not tensor.grad[4:6].any()


def test_float32_with_one_leaf_and_functional_grad(engine):
    X, y = gaussian(3, 9, 2)
    gradient = torch.func.grad(
        lambda y: fr.ols(torch.tensor(X).float(), y, engine=engine).rss.sum()
    )
    found = gradient(torch.tensor(y).float())
    assert found.dtype == torch.float32
    assert_close(found, 2 * fr.ols(X, y).residuals(X, y), atol=1e-5)


@dataclass(frozen=True)
class ScaledSum(Step):
    def row(self, xp, data, state):
        return {"total": data["y"]}

    def finish(self, xp, sums, state):
        return {"value": sums["total"][..., 0] * state["scale"]}


def test_given_state_has_a_gradient():
    steps = (ScaledSum(),)
    plan = Plan((Stage(steps),), ("value",), derivative=Derivative(steps))
    y, scale = leaves([np.arange(6.0).reshape(2, 3, 1), np.array([2.0])])
    results = engines.run(array_namespace(y), plan, Rows({"y": (y,)}), {"scale": scale})
    results["value"].sum().backward()
    assert_close(scale.grad, [15])
    assert_close(y.grad, np.full((2, 3, 1), 2))


def test_reading_a_value_without_gradients_does_not_remove_them():
    X, y = (torch.tensor(array, requires_grad=True) for array in gaussian(2, 10, 2))
    fit = fr.ols(X, y)
    with torch.no_grad():
        assert not fit.rss.requires_grad
    assert_close(torch.autograd.grad(fit.rss.sum(), y)[0], 2 * fit.residuals(X, y).detach())


def test_autocast_rounds_nothing(engine):
    X, y = (torch.tensor(array).float() for array in gaussian(2, 10, 2))
    with torch.autocast("cpu"):
        cov = fr.ols(X, y, cov_type="HC1", engine=engine).cov
    assert_close(cov, fr.ols(X, y, cov_type="HC1", engine=engine).cov)
