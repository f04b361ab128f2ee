"""How each back end is handed a layout, and how the fields of its result are read.

Each takes a model's call, the layout's name and data, and the names of the fields to give back.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np

from fastreg.core.arrays import to_host


class Interface(NamedTuple):
    run: Callable
    needs: tuple[str, ...] = ()  # modules


def _on_arrays(call, layout, X, y, **options):
    """One predictor has no axis of its own."""
    if layout == "formula":
        return call(_formula("y", X.shape[-1]), X, **options)
    return call(X[..., 0] if X.shape[-1] == 1 else X, y, **options)


def _formula(response, predictors):
    return f"{response} ~ {' + '.join('ab'[:predictors])}"


def _read(fit, fields, kind=np.ndarray | np.generic):
    values = {name: getattr(fit, name) for name in fields}
    assert all(isinstance(value, kind) for value in values.values()), f"not all of {kind}"
    return values


def numpy(call, layout, data, fields, engine="auto"):
    X, y, columns, options = data
    return _read(_on_arrays(call, layout, X, y, engine=engine, **columns, **options), fields)


def jax(call, layout, data, fields):
    import jax

    def traced(X, y):
        fit = _on_arrays(call, layout, X, y, **data.columns, **data.options)
        return _read(fit, fields, jax.Array)

    with jax.enable_x64(True):
        return jax.jit(traced)(data.X, data.y)


def _converted(library, call, layout, data, fields):
    X, y = library.asarray(data.X), library.asarray(data.y)
    columns = {name: library.asarray(column) for name, column in data.columns.items()}
    fit = _on_arrays(call, layout, X, y, **columns, **data.options)
    return {name: to_host(value) for name, value in _read(fit, fields, type(y)).items()}


def torch(*cell):
    return _converted(import_module("torch"), *cell)


def cupy(*cell):
    with import_module("emulator").installed() as module:
        return _converted(module, *cell)


def xarray(call, layout, data, fields):
    import xarray as xr

    def labelled(array, *dims):
        return xr.DataArray(array, dims=dims[len(dims) - array.ndim :])

    X, y = labelled(data.X, "fit", "row", "driver"), labelled(data.y, "fit", "row").T
    options = {name: labelled(column, "row") for name, column in data.columns.items()}
    options |= {"dim": "row", **data.options}
    if layout == "formula":
        dataset = xr.Dataset({"y": y, **dict(zip("ab", X.T, strict=False))})
        fit = call(_formula("y", X.shape[-1]), dataset, **options)
    else:
        fit = _on_arrays(call, layout, X, y, **options)
    return _read(fit.to_dataset(), fields, xr.DataArray)


def dask_array(call, layout, data, fields):
    """The rows come in two chunks, and so do any fits."""
    import dask
    import dask.array as da
    from dask.delayed import Delayed

    chunks = [(size + 1) // 2 for size in data.y.shape]
    X, y = da.from_array(data.X, (*chunks, -1)[-data.X.ndim :]), da.from_array(data.y, chunks)
    fit = _on_arrays(call, layout, X, y, **data.columns, **data.options)
    lazy = _read(fit, fields, da.Array | Delayed)  # the latter from moments
    return dask.compute(lazy, scheduler="synchronous")[0]


def _on_frames(frame_of, library, call, layout, data, fields):
    X, y, columns, options = data
    predictors = list("ab"[: X.shape[-1]])

    def table(X, **others):
        return frame_of(dict(zip(predictors, X.T, strict=True)) | others)

    if layout == "stacked":
        frames = [table(own, y=response) for own, response in zip(X, y, strict=True)]
        chosen = predictors if len(predictors) > 1 else "a"
        return _read(call([f[chosen] for f in frames], [f["y"] for f in frames]), fields)
    if layout in ("one fit", "weights"):
        frame = table(X, y=y, **columns)
        return _read(call(frame[predictors], frame["y"], **{n: frame[n] for n in columns}), fields)
    if layout == "shared":
        responses = {f"y{i}": response for i, response in enumerate(y)}
        fit = call(_formula("", len(predictors)), table(X, **responses), responses=[*responses])
    else:
        names = {name: name for name in columns}
        fit = call(_formula("y", len(predictors)), table(X, y=y, **columns), **names, **options)
    assert isinstance(fit.to_frame(), library.DataFrame), "the table is of another library"
    return _read(fit, fields)


def frames(name, *cell):
    library = import_module(name)
    return _on_frames(library.DataFrame, library, *cell)


def dask_frame(*cell):
    import dask
    import dask.dataframe as dd
    import pandas as pd

    with dask.config.set(scheduler="synchronous"):
        return _on_frames(lambda columns: dd.from_pandas(pd.DataFrame(columns), 2), pd, *cell)


INTERFACES = {
    "NumPy": Interface(numpy),
    "NumPy portable": Interface(partial(numpy, engine="portable")),
    "JAX": Interface(jax, ("jax",)),
    "PyTorch": Interface(torch, ("torch",)),
    "CuPy": Interface(cupy, ("pytest",)),  # without a card, the tests' emulator stands in
    "xarray": Interface(xarray, ("xarray",)),
    "Dask arrays": Interface(dask_array, ("dask",)),
    "pandas": Interface(partial(frames, "pandas"), ("pandas", "formulaic")),
    "polars": Interface(partial(frames, "polars"), ("polars", "formulaic")),
    "Dask frames": Interface(dask_frame, ("dask", "formulaic")),
}
