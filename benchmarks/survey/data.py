"""The arrays of a job. Each function draws `fits` problems of `rows` and `predictors`."""

from dataclasses import dataclass, replace

import numpy as np

CLUSTERS, RESPONSES, SERIES_ROWS = 8, 20, 500


@dataclass(frozen=True)
class Data:
    """`X` (fits, rows, k) or `x` (fits, rows), then `y` and any options with a value per row.

    The `shared` array has no axis of fits.
    """

    arrays: dict
    shared: str = ""

    def __len__(self):
        return len(next(iter(self.own.values())))

    @property
    def own(self):
        return {name: array for name, array in self.arrays.items() if name != self.shared}

    @property
    def nbytes(self):
        return sum(array.nbytes for array in self.own.values())

    def take(self, count):
        """Views of the first fits, or copies that repeat them if there are too few."""
        if count <= len(self):
            own = {name: array[:count] for name, array in self.own.items()}
        else:
            own = {name: np.resize(a, (count, *a.shape[1:])) for name, a in self.own.items()}
        return replace(self, arrays=self.arrays | own)

    def astype(self, dtype):
        floats = {name: a.astype(dtype) for name, a in self.arrays.items() if a.dtype.kind == "f"}
        return replace(self, arrays=self.arrays | floats)


def _parts(rng, fits, rows, predictors):
    """Predictors, a mean of about unit variance, and noise."""
    X = rng.standard_normal((fits, rows, predictors))
    slopes = rng.standard_normal((fits, predictors, 1)) / np.sqrt(predictors)
    return X, (X @ slopes)[..., 0], rng.standard_normal((fits, rows))


def linear(rng, *shape):
    X, mean, noise = _parts(rng, *shape)
    return Data({"X": X, "y": 1 + mean + noise})


def weighted(rng, *shape):
    return Data(linear(rng, *shape).arrays | {"weights": rng.uniform(0.5, 2, shape[:2])})


def clustered(rng, *shape):
    labels = rng.permuted(np.broadcast_to(np.arange(shape[1]) % CLUSTERS, shape[:2]), axis=1)
    return Data(linear(rng, *shape).arrays | {"cluster": np.ascontiguousarray(labels)})


def gappy(rng, *shape):
    data = linear(rng, *shape)
    data.arrays["y"][rng.random(shape[:2]) < 0.05] = np.nan
    return data


def shared_design(rng, fits, rows, predictors):
    X = rng.standard_normal((rows, predictors))
    y = rng.standard_normal((fits, predictors)) @ X.T + rng.standard_normal((fits, rows))
    return Data({"X": X, "y": y}, shared="X")


def heavy_tailed(rng, *shape):
    X, mean, _ = _parts(rng, *shape)
    return Data({"X": X, "y": 1 + mean + rng.standard_t(3, mean.shape)})


def autocorrelated(rng, *shape):
    X, mean, noise = _parts(rng, *shape)
    for row in range(1, shape[1]):
        noise[:, row] += 0.5 * noise[:, row - 1]
    return Data({"X": X, "y": 1 + mean + noise})


def skewed(rng, *shape):
    X, mean, noise = _parts(rng, *shape)
    return Data({"X": X, "y": (4 + 0.5 * mean + 0.3 * noise) ** 2})


def binary(rng, *shape):
    X, mean, _ = _parts(rng, *shape)
    return Data({"X": X, "y": 1.0 * (rng.logistic(size=mean.shape) < 0.5 * mean)})


def counts(rng, *shape):
    X, mean, _ = _parts(rng, *shape)
    return Data({"X": X, "y": 1.0 * rng.poisson(np.exp(0.3 + 0.4 * mean))})


def wave(rng, fits, rows, _):
    x = rng.uniform(0, 4, (fits, rows))
    return Data({"x": x, "y": np.sin(x) + 0.3 * rng.standard_normal((fits, rows))})


def trend(rng, fits, rows, _):
    x = np.linspace(-1, 1, rows)
    return Data({"x": x, "y": 1 + x + x**2 + rng.standard_normal((fits, rows))}, shared="x")


def decay(x, height, rate, floor):
    return height * np.exp(-rate * x) + floor


def decays(rng, fits, rows, _):
    x = rng.uniform(0, 4, (fits, rows))
    parameters = rng.uniform([1, 0.5, 0], [3, 2, 1], (fits, 3)).T[..., None]
    return Data({"x": x, "y": decay(x, *parameters) + 0.05 * rng.standard_normal(x.shape)})


def candidates(rng, fits, rows, _):
    x, y = rng.standard_normal((fits, rows)), rng.standard_normal((RESPONSES, rows))
    return Data({"x": x, "y": y}, shared="y")
