"""How data reach a model. Each library is imported on use, so that a cold call is a cold one."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

BLOCKS = 2 * os.cpu_count()


class NumPy:
    """A job with its data loaded. Calling it does the work, and waits for the answer."""

    peers = ("numpy", "jax")
    """Where the peers of this interface find their data."""
    is_in_process = True
    unpack = None
    """Gives NumPy arrays to the peers that need them, who pay for it."""

    def __init__(self, job, data):
        self.job, self.data = job, data
        self.is_single = len(data) * job.fits_each == 1
        arrays = data.arrays | {name: a[0] for name, a in data.own.items() if self.is_single}
        self.load(arrays)

    @staticmethod
    def takes(job):
        return True

    @staticmethod
    def most(job):
        """The most fits that it makes sense to pass."""
        return sys.maxsize

    def load(self, arrays):
        self.given = {name: self.convert(name, array) for name, array in arrays.items()}

    def convert(self, name, array):
        return array

    def __call__(self):
        return self.read(self.fit(self.given), self.given)

    def fit(self, given):
        X, y, *_ = given.values()
        return self.job.fit(X, y, **{name: given[name] for name in list(given)[2:]})

    def read(self, fit, given):
        return self.job.answer(fit, *list(given.values())[:2])

    def on_host(self, answer):
        return answer


class Jax(NumPy):
    def load(self, arrays):
        import jax

        def traced(*values):
            given = dict(zip(arrays, values, strict=True))
            fit = self.fit(given)
            return fit if self.job.needs else self.read(fit, given)

        self.given = {name: jax.device_put(array) for name, array in arrays.items()}
        self.program, self.wait = jax.jit(traced), jax.block_until_ready
        self.wait(self.given)

    def __call__(self):
        found = self.program(*self.given.values())
        return self.wait(self.read(found, self.given) if self.job.needs else found)


class CuPy(NumPy):
    peers = ("cupy", "jax")

    def convert(self, name, array):
        import cupy

        return cupy.asarray(array)

    def __call__(self):
        import cupy

        answer = super().__call__()
        cupy.cuda.Device().synchronize()
        return answer


class Xarray(NumPy):
    peers = ("numpy", "jax", "xarray")

    def convert(self, name, array):
        import xarray as xr

        own = ("row", "predictor") if name == "X" else ("row",)
        batch = ("response" if name == self.data.shared else "fit",) * (array.ndim - len(own))
        coords = {"predictor": predictor_names(array)} if name == "X" else {}
        return xr.DataArray(array, coords, (*batch, *own), name)

    def fit(self, given):
        return super().fit(given | {"dim": "row"})

    def unpack(self):
        return [array.values for array in self.given.values()]


class Dask(NumPy):
    """Arrays that are held in memory, in blocks of whole fits, under the threaded scheduler."""

    peers = ("numpy", "jax", "dask")

    def convert(self, name, array):
        import dask.array as da

        if name == self.data.shared:
            return array
        chunks = -1 if self.is_single else {0: -(-len(array) // BLOCKS)}
        return da.from_array(array, chunks, name=False).persist()

    def __call__(self):
        import dask

        fit = self.fit(self.given)
        fit = fit.compute() if self.job.needs == "all" else fit
        return dask.compute(self.read(fit, self.given))[0]

    def unpack(self):
        import dask

        return dask.compute(*self.given.values())


class Pandas(NumPy):
    """A formula on a long table, sorted by its key; or with a shared design, on a wide one."""

    peers = ("numpy", "jax", "table")

    @staticmethod
    def takes(job):
        return job.model != "scan"

    @staticmethod
    def most(job):
        return 5000 if job.name in ("ols-shared", "polyfit") else sys.maxsize

    def load(self, arrays):
        data = self.data
        if data.shared:
            responses = {f"y{i}": y for i, y in enumerate(data.arrays["y"])}
            columns = predictor_columns(data) | responses
            self.keywords = {"responses": list(responses)}
        else:
            columns = long_columns(data)
            self.keywords = {name: name for name in list(arrays)[2:]}
            self.keywords |= {} if self.is_single else {"by": "key"}
        predictors = [name for name in columns if name.startswith("x")]
        self.formula = f"{'' if data.shared else 'y'} ~ {' + '.join(predictors)}"
        self.values = [name for name in columns if name != "key"]
        self.frame = self.make_frame(columns)

    def make_frame(self, columns):
        import pandas as pd

        return pd.DataFrame(columns, copy=False)

    def __call__(self):
        return self.job.answer(self.job.fit(self.formula, self.frame, **self.keywords), self.frame)

    def unpack(self):
        """The peer is trusted to know that the groups are sorted and equal in size."""
        return self.frame[self.values].to_numpy()


class Polars(Pandas):
    def make_frame(self, columns):
        import polars as pl

        return pl.DataFrame(columns)


class DaskFrame(Pandas):
    def make_frame(self, columns):
        import dask.dataframe as dd

        return dd.from_pandas(super().make_frame(columns), BLOCKS).persist()

    def __call__(self):
        import dask

        return dask.compute(super().__call__())[0]

    def unpack(self):
        return self.frame.compute()[self.values].to_numpy()


class Command(Polars):
    """A whole process, from Parquet to Parquet."""

    is_in_process = False

    @staticmethod
    def takes(job):
        from fastreg.cli.fit.call import MODELS

        return job.model in MODELS and not job.method

    def make_frame(self, columns):
        self.folder = tempfile.TemporaryDirectory()
        self.source, self.output = (Path(self.folder.name, f"{n}.parquet") for n in ("in", "out"))
        super().make_frame(columns).write_parquet(self.source, compression="snappy")

    def __call__(self):
        words = ["fit", self.source, self.formula, "--model", self.job.model, "-o", self.output]
        for name, value in (self.job.options | self.keywords).items():
            words += [f"--{name.replace('_', '-')}", *np.atleast_1d(value)]
        python("-m", "fastreg", *words, *["--table", "fits"] * (self.job.read == "power"))

    def on_host(self, answer):
        import polars as pl

        column = "durbin_watson" if self.job.model == "adequacy" else self.job.read
        return pl.read_parquet(self.output)[column]

    def unpack(self):
        """The peer's process starts and reads the file. Its own imports and output are free."""
        python("-c", "import sys, numpy, polars; polars.read_parquet(sys.argv[1])", self.source)


def python(*arguments):
    run = partial(subprocess.run, capture_output=True, text=True)
    finished = run([sys.executable, *map(str, arguments)], cwd=Path(__file__).parents[2])
    if finished.returncode:
        last_line = finished.stderr.strip().rpartition("\n")[2]
        raise ChildProcessError(last_line or f"exit status {finished.returncode}")
    return finished.stdout


def predictor_names(X):
    return [f"x{j + 1}" for j in range(X.shape[-1])]


def predictor_columns(data):
    X = data.arrays["X"] if "X" in data.arrays else data.arrays["x"][..., None]
    return {name: X[..., j].ravel() for j, name in enumerate(predictor_names(X))}


def long_columns(data):
    others = {name: array.ravel() for name, array in list(data.arrays.items())[1:]}
    key = np.repeat(np.arange(len(data)), data.arrays["y"].shape[-1])
    return {"key": key, **predictor_columns(data), **others}


def has_gpu():
    if importlib.util.find_spec("cupy") is None:
        return False
    import cupy

    return cupy.cuda.is_available()


INTERFACES = {
    "numpy": NumPy,
    "jax": Jax,
    "cupy": CuPy,
    "pandas": Pandas,
    "polars": Polars,
    "xarray": Xarray,
    "dask": Dask,
    "dask-frame": DaskFrame,
    "cli": Command,
}
