"""What a capable user would write instead.

Each takes a design (fits, rows, columns) that already holds the constant, and gives coefficients.
"""

import jax
import numba
import numpy as np


def with_constant(X):
    return np.concat([np.ones_like(X[..., :1]), X], axis=-1)


def numpy_solve(design, y):
    return np.linalg.solve(design.mT @ design, design.mT @ y[..., None])[..., 0]


@jax.jit
@jax.vmap
def jax_cholesky(design, y):
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(design.T @ design), design.T @ y)


def shared_qr(design, responses):
    """One design for all responses (fits, rows). Gives the RSS too."""
    q, r = np.linalg.qr(design)
    effects = responses @ q
    squares = [np.einsum("ij,ij->i", part, part) for part in (responses, effects)]
    return effects @ np.linalg.inv(r).T, squares[0] - squares[1]


@numba.njit(parallel=True, fastmath=True)
def numba_loop(design, y):
    """Normal equations and a Cholesky solve per fit, a thousand fits to a task."""
    fits, rows, size = design.shape
    coef = np.empty((fits, size))
    for task in numba.prange(-(-fits // 1024)):
        lower, vector = np.empty((size, size)), np.empty(size)
        for fit in range(1024 * task, min(1024 * (task + 1), fits)):
            lower[:] = 0
            vector[:] = 0
            for row in range(rows):
                for i in range(size):
                    value = design[fit, row, i]
                    vector[i] += value * y[fit, row]
                    for j in range(i + 1):
                        lower[i, j] += value * design[fit, row, j]
            for i in range(size):  # factor, and substitute forwards, a row at a time
                for j in range(i + 1):
                    rest = lower[i, j]
                    for earlier in range(j):
                        rest -= lower[i, earlier] * lower[j, earlier]
                    lower[i, j] = rest / lower[j, j] if j < i else np.sqrt(rest)
                for j in range(i):
                    vector[i] -= lower[i, j] * vector[j]
                vector[i] /= lower[i, i]
            for i in range(size - 1, -1, -1):
                coef[fit, i] = solved = vector[i] / lower[i, i]
                for j in range(i):
                    vector[j] -= lower[i, j] * solved
    return coef


@numba.njit(parallel=True, fastmath=True)
def _total(values):
    total = 0.0
    for i in numba.prange(len(values)):
        total += values[i]
    return total


def read_once(*arrays):
    """The floor that memory sets."""
    return sum(_total(array.ravel()) for array in arrays)


def stacked_peers(X, y):
    design = with_constant(X)
    on_jax = jax.device_put((design, y))
    return {
        "NumPy": lambda: numpy_solve(design, y),
        "JAX": lambda: jax_cholesky(*on_jax).block_until_ready(),
        "Numba": lambda: numba_loop(design, y),
    }
