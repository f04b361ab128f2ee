"""The results of a scan."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from fastreg.core.arrays import Array, host_float64, is_traced, to_host
from fastreg.core.status import Status
from fastreg.inputs.cubes.call import Cube
from fastreg.inputs.libraries import as_on_host
from fastreg.results.base.description import Description
from fastreg.results.base.fit import count_statuses, derived
from fastreg.results.base.significance import Significance
from fastreg.results.base.traced import differentiable
from fastreg.results.inference import tails
from fastreg.results.inference.adjust import adjust_pvalues
from fastreg.results.reports.frames import choose_library, make_frame, make_series
from fastreg.results.reports.text import count_in_words

_SOURCES = {"candidates": "candidate", "Y": "response"}
"""The field that holds positions in each argument."""


class ScanFit(Significance):
    """The candidate's part in the fit of each pair. All arrays have the batch's shape.

    Estimates are arrays of the input's library, device and floating type. Inference is float64
    NumPy.
    """

    _INFERENCE: ClassVar[tuple[str, ...]] = ("tvalue", "pvalue")

    @property
    def candidate(self) -> Array:
        """The row of `candidates` that each pair comes from."""
        return self._fields["candidate"]

    @property
    def response(self) -> Array:
        """The row of `Y` that each pair comes from."""
        return self._fields["response"]

    @property
    def nobs(self) -> Array:
        """The rows used, or the sum of their frequency weights."""
        return self._fields["nobs"]

    @property
    def df_resid(self) -> Array:
        """`nobs`, less the number of coefficients that were estimated."""
        return self._fields["df_resid"]

    @derived
    @differentiable
    def rvalue(self) -> Array:
        """The partial correlation of candidate and response, given the covariates."""
        xp = self._xp
        return self.coef / xp.hypot(self.coef, self.stderr * xp.sqrt(self.df_resid))

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """The coefficient's lower and upper confidence limits, on a new last axis."""
        coef, stderr, df = map(host_float64, (self.coef, self.stderr, self.df_resid))
        return tails.interval(coef[..., None], stderr[..., None], df, level)[..., 0, :]

    def to_frame(self, *, level: float = 0.95, backend: str | None = None) -> Any:
        """A table with a row per pair: in pandas if it is installed, or else in polars or pyarrow.

        `backend` names another library.
        """
        backend, limits = choose_library(backend), self.conf_int(level)
        names = ("candidate", "response", "coef", "stderr", *self._INFERENCE)
        columns = {name: to_host(getattr(self, name)) for name in names}
        columns |= {"conf_low": limits[..., 0], "conf_high": limits[..., 1]}
        columns |= {"nobs": to_host(self.nobs)}
        words = make_series(np.array([status.name for status in Status]), backend)
        table = {name: column.flatten() for name, column in columns.items()}
        for labels in self._about.labels:
            (key,) = labels.keys
            named = key.values[np.broadcast_to(labels.index, self.shape).flatten()]
            table[key.name + "_key" * (key.name in columns)] = named
        return make_frame(table | {"status": words[to_host(self.status).flatten()]}, backend)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}: {self._size}"]
        if not is_traced(self.status):
            lines.append(f"status: {count_statuses(self)}")
        return "\n  ".join(lines)

    @property
    def _size(self) -> str:
        return count_in_words(self.shape, "pair")

    @property
    def _df_of_coef(self) -> Array:
        return self.df_resid

    def _moved(self, starts: Mapping[str, int]) -> Self:
        moved = {_SOURCES[name]: self._fields[_SOURCES[name]] + n for name, n in starts.items()}
        return self._with(self._about, {**self._fields, **moved})


class ScanHits(ScanFit):
    """The pairs whose p-value is at most `max_pvalue`, by candidate and then by response."""

    n_tests: int
    """How many pairs had a p-value, kept or not."""

    _INFERENCE = ("tvalue", "pvalue", "qvalue")

    def __init__(self, fields: Mapping[str, Array], about: Description, n_tests: int) -> None:
        super().__init__(fields, about)
        vars(self)["n_tests"] = n_tests

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fields, self._about, self.n_tests)

    def __getitem__(self, key: Any) -> Self:
        key = as_on_host(key)  # so that it also selects from `qvalue`
        fields = {name: array[key, ...] for name, array in self._fields.items()}
        return self._with(self._about.select(self.shape, (key, ...)), fields)

    @property
    def qvalue(self) -> np.ndarray:
        """Benjamini and Hochberg's adjusted p-value among all `n_tests`.

        It is an upper bound where a pair that was not kept would lower it.
        """
        return self._fields["qvalue"]

    @property
    def _size(self) -> str:
        return f"{math.prod(self.shape):,} hits in {self.n_tests:,} tests"

    def _in_cube(self, cube: Cube) -> Self:
        places = [to_host(self._fields[_SOURCES[cube.owners[dim]]]) for dim in cube.batch]
        pairs = zip(cube.labels(after=0), places, strict=True)
        labels = tuple(replace(old, index=index, along=(-1,)) for old, index in pairs)
        return self._with(self._about._replace(labels=labels, cube=cube))

    @classmethod
    def _joined(cls, parts: Sequence[Self]) -> Self:
        """The hits of separate blocks of pairs, as one scan would give them."""
        xp, first = parts[0]._xp, parts[0]
        n_tests = sum(part.n_tests for part in parts)
        names = first._fields.keys() - {"qvalue"}
        fields = {name: xp.concat([part._fields[name] for part in parts]) for name in names}
        fields["qvalue"] = adjust_pvalues(np.concat([p.pvalue for p in parts]), n_tests=n_tests)
        order = np.lexsort((to_host(fields["response"]), to_host(fields["candidate"])))
        return cls(fields, first._about, n_tests)[order]
