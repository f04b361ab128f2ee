"""What every result is: immutable arrays with common batch axes, and a status per fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, wraps
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from fastreg.core.arrays import Array, Namespace, is_traced, namespace_of, to_host
from fastreg.core.status import Status
from fastreg.results import pytrees
from fastreg.results.description import Description

T = TypeVar("T")


def derived(compute: Callable[[Any], T]) -> cached_property[T]:
    """A value that is computed on first use, quietly where it is NaN, and then read-only."""

    @wraps(compute)
    def quietly(fit: Fit) -> T:
        with np.errstate(all="ignore"):
            return _read_only(compute(fit))

    return _Derived(quietly)


class _Derived(cached_property[T]):
    def __get__(self, fit: Any, owner: Any = None) -> Any:
        if fit is None:
            return self
        value = self.func(fit)
        if not is_traced(value):  # a tracer must not outlive its trace
            vars(fit)[self.attrname] = value
        return value


class Fit:
    """A batch of fits. `fit[i]` selects along the batch axes.

    It holds no reference to the data, and is a JAX pytree.
    """

    _fields: Mapping[str, Array]
    _about: Description

    def __init__(self, fields: Mapping[str, Array], about: Description) -> None:
        vars(self).update(_fields={name: _read_only(a) for name, a in fields.items()}, _about=about)
        pytrees.register(type(self))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a fit is immutable, so {name!r} cannot be set")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a fit is immutable, so {name!r} cannot be deleted")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fields, self._about)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes."""
        return tuple(self.status.shape)

    @property
    def names(self) -> list[str]:
        """The name of each coefficient."""
        return self._about.names

    @property
    def coef(self) -> Array:
        """The coefficients (..., p), any intercept first. NaN where they cannot be estimated."""
        return self._fields["coef"]

    @property
    def status(self) -> Array:
        """How each fit ended, as integers of `Status`."""
        return self._fields["status"]

    @derived
    def ok(self) -> Array:
        """Whether the status is `Status.OK`."""
        return self.status == int(Status.OK)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single fit has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Self:
        key = key if isinstance(key, tuple) else (key,)
        if not any(part is Ellipsis for part in key):
            key = (*key, ...)
        axes = self.status.ndim
        self.status[key]  # too many indices would otherwise reach the coefficients' axis
        fields = {n: a[(*key, *[slice(None)] * (a.ndim - axes))] for n, a in self._fields.items()}
        return type(self)(fields, self._about)

    def __repr__(self) -> str:
        size = f"{math.prod(self.shape):,} fits of shape {self.shape}" if self.shape else "one fit"
        names = self.names if len(self.names) <= 8 else [*self.names[:6], "...", self.names[-1]]
        lines = [f"{type(self).__name__}: {size}", f"terms: {', '.join(names)}"]
        if not is_traced(self.status) and not is_traced(self.coef):
            lines.append(f"status: {count_statuses(self)}")
            if not self.shape:
                lines.append(
                    f"coef: {np.array2string(to_host(self.coef), threshold=8, precision=6)}"
                )
        return "\n  ".join(lines)

    @property
    def _xp(self) -> Namespace:
        return namespace_of(self.coef)

    @derived
    def _host(self) -> Self:
        """The same fits in float64 NumPy arrays."""
        if self._xp is np and self.coef.dtype == np.float64:
            return type(self)(self._fields, self._about)  # not `self`: a cycle would delay freeing
        fields = {name: to_host(array) for name, array in self._fields.items()}
        fields |= {name: a.astype(np.float64) for name, a in fields.items() if a.dtype.kind == "f"}
        return type(self)(fields, self._about)


def count_statuses(fit: Fit) -> str:
    status = to_host(fit.status)
    counts = {code.name: np.count_nonzero(status == code) for code in Status}
    return (
        ", ".join(f"{n:,} {name}" if fit.shape else name for name, n in counts.items() if n)
        or "none"
    )


def _read_only(value: T) -> T:
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    return value
