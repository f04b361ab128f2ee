"""The parameters that a user's function takes."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import numpy as np

MAX_PARAMETERS = 100


class Signature(NamedTuple):
    """Those after x."""

    named: tuple[str, ...] = ()
    required: int = 0
    rest: str | None = "p"  # the name of any *args

    @classmethod
    def of(cls, model: Any) -> Signature:
        if not callable(model):
            raise TypeError(f"model must be a function model(x, *params), not {model!r}")
        try:
            parameters = inspect.signature(model).parameters.values()
        except ValueError:  # a builtin
            return cls()
        named = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][1:]
        rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)
        return cls(tuple(p.name for p in named), sum(p.default is p.empty for p in named), rest)

    def names(self, size: int) -> tuple[str, ...]:
        """For a start of so many values."""
        if size > MAX_PARAMETERS:
            raise ValueError(
                f"start has {size:,} values on its last axis, but a curve may have at most "
                f"{MAX_PARAMETERS} parameters; start is (..., p)"
            )
        if size < max(self.required, 1) or (size > len(self.named) and self.rest is None):
            raise ValueError(
                f"start has {size} values on its last axis, but after x the model takes "
                f"({', '.join(self.named)}); it is called as model(x, *start)"
            )
        return (*self.named[:size], *(f"{self.rest}{j}" for j in range(size - len(self.named))))

    def likely_size(self, start: Any) -> int:
        """How many there are, as far as can be told before `start` is checked or called."""
        if isinstance(start, list | tuple) and 0 in map(np.ndim, start):
            return len(start)
        return len(self.named) if callable(start) else min(np.shape(start)[-1], MAX_PARAMETERS)
