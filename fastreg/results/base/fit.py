"""What every result is: immutable arrays with common batch axes, and a status per fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any, NoReturn, Self

import numpy as np

from fastreg.core.arrays import (
    Array,
    Namespace,
    beside,
    is_traced,
    namespace_of,
    on_device_of,
    to_host,
)
from fastreg.core.status import Status
from fastreg.inputs.cubes.call import Cube
from fastreg.inputs.cubes.roles import has_cubes, is_chunked, is_labelled
from fastreg.inputs.frames.series import is_frame
from fastreg.inputs.keys import Key
from fastreg.inputs.libraries import as_on_host
from fastreg.results.base import pytrees
from fastreg.results.base.description import Description
from fastreg.results.reports.text import abridged, count_in_words

AT_NEW_ROWS = frozenset({"predict", "predict_interval", "residuals", "robust_weights"})


def derived[T](compute: Callable[[Any], T]) -> cached_property[T]:
    """A value that is computed on first use, quietly where it is NaN, and then read-only."""

    @wraps(compute)
    def quietly(fit: Fit) -> T:
        with np.errstate(all="ignore"), on_device_of(fit._fields["status"]):
            return _read_only(compute(fit))

    return _Derived(quietly)


class _Derived[T](cached_property[T]):
    def __get__(self, fit: Any, owner: Any = None) -> Any:
        if fit is None:
            return self
        value = self.func(fit)
        # A tracer must not outlive its trace, nor a tensor read under no_grad hide its gradient.
        recorded = getattr(fit._fields.get("coef"), "requires_grad", False)
        if not is_traced(value) and not (recorded and hasattr(value, "requires_grad")):
            vars(fit)[self.attrname] = value
        return value


class Batch:
    """A sequence along the first of its batch axes."""

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Self:
        raise NotImplementedError

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single fit has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))


class Fit(Batch):
    """A batch of fits. `fit[i]` selects along the batch axes.

    It holds no reference to the data, and is a JAX pytree.
    """

    _fields: Mapping[str, Array]
    _about: Description

    def __init__(self, fields: Mapping[str, Array], about: Description) -> None:
        vars(self).update(_fields={name: _read_only(a) for name, a in fields.items()}, _about=about)
        pytrees.register(type(self))

    def __init_subclass__(cls) -> None:
        for name in AT_NEW_ROWS & vars(cls).keys():
            setattr(cls, name, _over_cubes(vars(cls)[name]))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a fit is immutable, so {name!r} cannot be set")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a fit is immutable, so {name!r} cannot be deleted")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fields, self._about)

    def __sizeof__(self) -> int:
        """Dask's workers go by this to decide what to keep in memory."""
        return sum(getattr(array, "nbytes", 0) for array in self._fields.values())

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
        return self._anchored("coef")

    @property
    def status(self) -> Array:
        """How each fit ended, as integers of `Status`."""
        return self._fields["status"]

    @derived
    def ok(self) -> Array:
        """Whether the status is `Status.OK`."""
        return self.status == int(Status.OK)

    def __getitem__(self, key: Any) -> Self:
        key = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, str) for part in key):
            raise TypeError(
                "a fit is indexed by position; use fit.group(key) for a group, "
                "and fit.coef[..., fit.names.index(name)] for a coefficient"
            )
        if not any(part is Ellipsis for part in key):
            key = (*key, ...)
        axes = self.status.ndim
        try:
            self.status[key]  # too many indices would otherwise reach the coefficients' axis
        except IndexError as error:
            raise IndexError(f"the batch of fits has shape {self.shape}: {error}") from None
        fields = {n: a[(*key, *[slice(None)] * (a.ndim - axes))] for n, a in self._fields.items()}
        about = self._about
        if about.labels:
            about = about.select(self.shape, tuple(map(as_on_host, key)))
        return type(self)(fields, about)

    @derived
    def keys(self) -> Any:
        """The groups' sorted keys, a null last: an array, or a tuple of arrays for several keys."""
        groups = self._about.labels_of("group")
        if groups is None:
            return None
        index = groups.index.ravel()
        if groups.axis(self.shape) is None:
            index = index[0]
        elif self._about.labels_of("row") is not None:
            index = np.unique(index)
        keys = tuple(_read_only(key.values[index]) for key in groups.keys)
        return keys if len(keys) > 1 else keys[0]

    def group(self, *key: Any) -> Self:
        """The fit for one key (or tuple of keys), or that group's windows."""
        index = self._index_of_group(key)
        if not index:
            return self
        *others, own = index
        return self[(*others, own if isinstance(own, int) else beside(self._xp, own, self.status))]

    def to_dataset(self, variables: Sequence[str] | None = None) -> Any:
        """An xarray Dataset with the input's coordinates, and a `term` dimension.

        It holds these attributes, or by default all arrays but `cov`, `log_pvalue` and `ok`.
        """
        from fastreg.results.cubes.datasets import to_dataset

        return to_dataset(self, type(self), variables)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}: {count_in_words(self.shape)}"]
        lines.append(f"terms: {abridged(self.names)}")
        if not is_traced(self.status) and not is_traced(self.coef):
            lines.append(f"status: {count_statuses(self)}")
            if not self.shape:
                lines.append(
                    f"coef: {np.array2string(to_host(self.coef), threshold=8, precision=6)}"
                )
        return "\n  ".join(lines)

    def _index_of_group(self, key: tuple[Any, ...]) -> tuple[Any, ...]:
        groups = self._about.labels_of("group")
        if groups is None:
            raise ValueError("group() needs fits that were made with by=")
        key = key[0] if len(key) == 1 and isinstance(key[0], tuple) else key
        (position,) = groups.locate([Key.of("key", [part]) for part in key])
        found, axis = np.flatnonzero(groups.index == position), groups.axis(self.shape)
        if not len(found):
            raise KeyError(f"no group has the key {', '.join(map(repr, key))}")
        if axis is None:
            return ()
        is_windowed = self._about.labels_of("row") is not None
        return (*[slice(None)] * axis, found if is_windowed else int(found[0]))

    def _with(self, about: Description, fields: Mapping[str, Array] | None = None) -> Self:
        """The same kind of result under another description, and with other fields if given."""
        own, _, *others = self.__reduce__()[1]
        return type(self)(own if fields is None else fields, about, *others)

    def _in_cube(self, cube: Cube) -> Self:
        """The same fits, labelled by the dimensions that their batch came from."""
        return self._with(self._about._replace(labels=cube.added_to(self._about.labels), cube=cube))

    def _moved(self, starts: Mapping[str, int]) -> Self:
        """The same fits, from blocks that start there in the arguments with axes of their own."""
        return self

    def _anchored(self, name: str) -> Array:
        """A field per coefficient, less those measured from a level that the fit lacks."""
        value, hidden = self._fields[name], self._fields.get("unanchored")
        if hidden is None:
            return value
        with on_device_of(value):
            return _read_only(namespace_of(value).where(hidden, math.nan, value))

    @property
    def _xp(self) -> Namespace:
        return namespace_of(self.status)

    @derived
    def _host(self) -> Self:
        """The same fits in float64 NumPy arrays."""
        if self._xp is np and self.coef.dtype == np.float64:
            return type(self)(self._fields, self._about)  # not `self`: a cycle would delay freeing
        fields = {name: to_host(array) for name, array in self._fields.items()}
        fields |= {name: a.astype(np.float64) for name, a in fields.items() if a.dtype.kind == "f"}
        return type(self)(fields, self._about)


def _over_cubes(method: Callable[..., Any]) -> Callable[..., Any]:
    """Let a method that reads new rows take them as xarray objects and Dask arrays."""

    @wraps(method)
    def call(fit: Fit, /, *args: Any, **keywords: Any) -> Any:
        kinds = () if fit._about.cube is None else (is_labelled, is_chunked, is_frame)
        if not has_cubes((*args, *keywords.values()), *kinds):
            return method(fit, *args, **keywords)
        from fastreg.results.cubes.new_rows import at_new_rows

        return at_new_rows(fit, method, args, keywords)

    return call


def count_statuses(fit: Fit) -> str:
    status = to_host(fit.status)
    counts = {code.name: np.count_nonzero(status == code) for code in Status}
    return (
        ", ".join(f"{n:,} {name}" if fit.shape else name for name, n in counts.items() if n)
        or "none"
    )


def _read_only[T](value: T) -> T:
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    return value
