"""Results on Dask arrays. Each block holds an ordinary result, so all that it offers works here."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NoReturn, Self

import dask.array as da
import numpy as np
from array_api_compat import is_array_api_obj
from dask.base import DaskMethodsMixin, compute
from dask.core import flatten

from fastreg.core.arrays import Array, namespace_of
from fastreg.engines.dask import Chunks, Operand, over_blocks, read_blocks
from fastreg.inputs.cubes.roles import ROWS
from fastreg.results.base.description import Description
from fastreg.results.base.fit import AT_NEW_ROWS, Batch, Fit
from fastreg.results.cubes.datasets import axes_of, to_dataset


class Lazy(DaskMethodsMixin):  # type: ignore[misc]
    """A result that is not yet computed, or a part of one, such as a test.

    Its arrays are Dask arrays, and those that are computed together fit each block once.
    """

    __dask_optimize__ = staticmethod(da.Array.__dask_optimize__)
    __dask_scheduler__ = staticmethod(da.Array.__dask_scheduler__)

    _blocks: da.Array  # of fits
    _sample: Fit  # on made-up data, with one fit along each axis that may be chunked
    _about: Description
    _path: tuple[Callable[[Any], Any], ...]  # from a fit to this part of it

    def __init__(
        self, blocks: da.Array, sample: Fit, about: Description, path: Sequence[Any] = ()
    ) -> None:
        self.__dict__.update(_blocks=blocks, _sample=sample, _about=about, _path=tuple(path))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a fit is immutable, so {name!r} cannot be set")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"a lazy result has no attribute {name!r}; call compute() first")
        value = getattr(_follow(self._path, self._sample), name)
        if callable(value):
            return partial(self._call, name)
        return self._part(name, attrgetter(name), value)

    def __dir__(self) -> list[str]:
        own = dir(_follow(self._path, self._sample))
        return [*super().__dir__(), *(name for name in own if not name.startswith("_"))]

    def __repr__(self) -> str:
        kind, blocks = type(_follow(self._path, self._sample)).__name__, self._blocks
        return (
            f"Lazy {kind}: {math.prod(blocks.shape):,} fits of shape {blocks.shape}, "
            f"in {blocks.npartitions:,} blocks"
        )

    def __dask_graph__(self) -> Any:
        return self._blocks.__dask_graph__()

    def __dask_layers__(self) -> Any:
        return self._blocks.__dask_layers__()

    def __dask_keys__(self) -> Any:
        return self._blocks.__dask_keys__()

    def __dask_tokenize__(self) -> Any:
        return self._blocks.name, self._path

    def __dask_postcompute__(self) -> tuple[Any, ...]:
        return _assemble, (self._sample, self._about, self._path)

    def __dask_postpersist__(self) -> tuple[Any, ...]:
        return self._rebuild, ()

    def _rebuild(self, graph: Any, **keywords: Any) -> Self:
        rebuild, arguments = self._blocks.__dask_postpersist__()
        blocks = rebuild(graph, *arguments, **keywords)
        return type(self)(blocks, self._sample, self._about, self._path)

    def _call(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        if name in AT_NEW_ROWS and not self._path:
            from fastreg.results.cubes.new_rows import at_new_rows

            return at_new_rows(self, getattr(type(self._sample), name), args, keywords)
        if any(isinstance(other, Fit | Lazy) for other in (*args, *keywords.values())):
            # Another fit's blocks need not pair off with these.
            whole, args, keywords = compute(self, args, keywords)
            return _result_of(name, args, keywords, whole)
        step = partial(_result_of, name, args, keywords)
        value = step(_follow(self._path, self._sample))
        part = self._part(name, step, value)
        return step(self.compute()) if part is value else part  # a report on all the fits

    def _part(self, name: str, step: Callable[[Any], Any], value: Any) -> Any:
        """`value` is what the step gives on the sample."""
        path = (*self._path, step)
        if is_array_api_obj(value):
            axes = axes_of(value, self._sample._about, self._sample.shape)
            return read_blocks(partial(_follow, path), self._blocks, axes, value, name)
        if isinstance(value, Fit) and value.shape == self._sample.shape:
            blocks = self._blocks.map_blocks(partial(_follow, path), meta=self._blocks._meta)
            return LazyFit(blocks, value, self._about)
        if isinstance(getattr(value, "_about", None), Description):  # a test
            return Lazy(self._blocks, self._sample, self._about, path)
        return value


class LazyFit(Lazy, Batch):
    """A batch of fits on Dask arrays, with the attributes and methods of the model's own result.

    `compute()` or `dask.compute(fit)` gives that result, and `persist()` keeps it on the workers.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes."""
        return tuple(self._blocks.shape)

    @property
    def keys(self) -> Any:
        """The groups' sorted keys."""
        return self._sample.keys

    def to_dataset(self, variables: Sequence[str] | None = None) -> Any:
        """As `Fit.to_dataset`, with Dask arrays in it."""
        return to_dataset(self, type(self._sample), variables)

    def group(self, *key: Any) -> LazyFit:
        """The fits for one key, or that group's windows."""
        index = self._sample._index_of_group(key)
        if not index or isinstance(index[-1], int):
            return self[index]
        axes = tuple(range(len(self.shape)))
        chunks: Chunks = dict(enumerate(self._blocks.chunks))
        chunks[ROWS] = (len(index[-1]),)
        kept = [ROWS if axis == len(index) - 1 else axis for axis in axes]
        blocks = over_blocks(
            partial(_result_of, "group", key, {}),
            {"result": Operand(self._blocks, axes)},
            chunks,
            kept,
            "group",
        )
        about = self._about.select(self.shape, (*index, ...))
        return LazyFit(blocks, self._sample.group(*key), about)

    def __getitem__(self, key: Any) -> LazyFit:
        key = key if isinstance(key, tuple) else (key,)
        if not all(part is Ellipsis or isinstance(part, slice | int | np.integer) for part in key):
            raise TypeError("a lazy fit takes integers and slices; for more, call compute() first")
        key = da.slicing.normalize_index(key, self.shape)
        local = tuple(
            part if own == size else slice(None) if isinstance(part, slice) else 0
            for part, own, size in zip(key, self._sample.shape, self.shape, strict=True)
        )
        about = self._about.select(self.shape, (*key, ...))
        return LazyFit(self._blocks[key], self._sample[local], about)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n  terms: {', '.join(self._about.names)}"


def _result_of(name: str, args: Any, keywords: Any, result: Any) -> Any:
    return getattr(result, name)(*args, **keywords)


def _follow(path: Sequence[Callable[[Any], Any]], result: Any) -> Any:
    for step in path:
        result = step(result)
    return result


def _assemble(blocks: Any, sample: Fit, about: Description, path: Sequence[Any]) -> Any:
    """One result from Dask's nested lists of them."""
    if not sample.shape:
        (blocks,) = blocks

    def joined(name: str, axes: Sequence[int], part: Any, axis: int = 0) -> Array:
        if not isinstance(part, list):
            return part._fields[name]
        parts = [joined(name, axes, inner, axis + 1) for inner in part]
        if len(parts) == 1:
            return parts[0]
        return namespace_of(parts[0]).concat(parts, axis=axes.index(axis))

    fields = {
        name: joined(name, axes_of(value, sample._about, sample.shape), blocks)
        for name, value in sample._fields.items()
    }
    first = next(flatten([blocks]))  # unlike the sample, it was made as the call asked
    return _follow(
        path, first._with(first._about._replace(labels=about.labels, cube=about.cube), fields)
    )
