"""Peers, and the ways to declare them.

A peer's parameters name the arrays that it wants: those of `Data`, or `design`, which is the
predictors after a constant. Preparing them is not timed.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import dask
import jax
import jax.numpy as jnp
import numpy as np

from ...peers import with_constant
from ..interfaces import BLOCKS


class Peer(NamedTuple):
    """
    Attributes:
        home: Where it finds its data; see `peers` of an interface.
        load: Takes `Data`, and gives the call to time.
        tidy: Puts that call's answer in the order of ours.
        tolerance: For one that estimates something slightly different, or stops early.
    """

    name: str
    home: str
    load: Callable
    tidy: Callable = lambda answer: answer
    tolerance: float = 0.0


PEERS = defaultdict(list)


def register(jobs, *peers):
    for job in jobs.split():
        PEERS[job] += peers


def wanted(function, data):
    """The arrays that the function names, and for each whether all fits share it."""
    lead = next(iter(data.arrays))
    arrays, shared = [], []
    for name in inspect.signature(function).parameters:
        if name == "design":
            X = data.arrays[lead]
            arrays.append(with_constant(X if lead == "X" else X[..., None]))
        elif name in data.arrays:
            arrays.append(data.arrays[name])
        else:
            continue
        shared.append(data.shared == (lead if name == "design" else name))
    return arrays, shared


def on_numpy(function, data):
    return partial(function, *wanted(function, data)[0])


def on_jax(function, data):
    program, arrays = jax.jit(function), jax.device_put(wanted(function, data)[0])
    return lambda: jax.block_until_ready(program(*arrays))


def on_cupy(function, data):
    import cupy

    arrays = [cupy.asarray(array) for array in wanted(function, data)[0]]
    return lambda: (function(cupy, *arrays), cupy.cuda.Device().synchronize())[0]


def _on_blocks(function, data):
    arrays, shared = wanted(function, data)
    size = -(-len(data) // BLOCKS)
    blocks = [
        [a if is_shared else a[i : i + size] for a, is_shared in zip(arrays, shared, strict=True)]
        for i in range(0, len(data), size)
    ]
    return lambda: _stacked(
        dask.compute(*(dask.delayed(function)(*block) for block in blocks)), np.concat
    )


def _on_each(function, data):
    arrays, shared = wanted(function, data)
    fits = [
        [a if is_shared else a[i] for a, is_shared in zip(arrays, shared, strict=True)]
        for i in range(len(data))
    ]
    return lambda: [function(*fit) for fit in fits]


def _stacked(answers, join=np.array):
    if isinstance(answers[0], tuple):
        return tuple(join(part) for part in zip(*answers, strict=True))
    return join(answers)


def batched(jobs, *, portable=True):
    """A function of `xp` and all the fits. If `portable`, it runs on JAX and CuPy too."""

    def declare(function):
        with_numpy = partial(function, np)
        register(
            jobs,
            Peer("NumPy", "numpy", partial(on_numpy, with_numpy)),
            Peer("NumPy on Dask", "dask", partial(_on_blocks, with_numpy)),
        )
        if portable:
            register(
                jobs,
                Peer("JAX", "jax", partial(on_jax, partial(function, jnp))),
                Peer("CuPy", "cupy", partial(on_cupy, function)),
            )
        return function

    return declare


def looped(jobs, name, tolerance=0.0):
    """A function of one fit."""

    def declare(function):
        register(jobs, Peer(name, "numpy", partial(_on_each, function), _stacked, tolerance))
        return function

    return declare
