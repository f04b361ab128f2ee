"""What a hypothesis test gives."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from fastreg.results.base.description import Description
from fastreg.results.reports.tables import Words, tidy
from fastreg.results.reports.text import table


@dataclass(frozen=True, eq=False)
class _Outcome:
    """Arrays with the fits' batch axes, and perhaps a last axis of several tests."""

    _about: Description = field(repr=False)
    _batch: tuple[int, ...] = field(repr=False)

    def to_frame(self, *, backend: str | None = None) -> Any:
        """A table with a row per fit and test, in the library that `fit.to_frame` uses."""
        columns = self._arrays()
        per_fit = np.shape(columns["pvalue"])[len(self._batch) :]
        if not per_fit:
            return tidy(
                self._about, self._batch, {n: a[..., None] for n, a in columns.items()}, backend
            )
        return tidy(
            self._about, self._batch, self._names(np.arange(*per_fit)) | columns, backend, *per_fit
        )

    def _arrays(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.type is np.ndarray}

    def _names(self, tests: np.ndarray) -> dict[str, Any]:
        return {"contrast": tests}


@dataclass(frozen=True, eq=False)
class TTest(_Outcome):
    estimate: np.ndarray
    stderr: np.ndarray
    statistic: np.ndarray
    pvalue: np.ndarray
    df: np.ndarray


@dataclass(frozen=True, eq=False)
class FTest(_Outcome):
    statistic: np.ndarray
    pvalue: np.ndarray
    df: np.ndarray
    df_resid: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Anova(_Outcome):
    """Each array has a last axis along `terms`, which ends with "Residual"."""

    terms: list[str]
    df: np.ndarray
    sum_sq: np.ndarray
    mean_sq: np.ndarray
    statistic: np.ndarray
    pvalue: np.ndarray

    def __repr__(self) -> str:
        if self._batch:
            return f"Anova of fits of shape {self._batch}, with terms {', '.join(self.terms)}"
        return table(self.terms, self._arrays())

    def _names(self, tests: np.ndarray) -> dict[str, Any]:
        return {"term": Words(self.terms, tests)}
