# mypy: allow-untyped-calls
"""Keep a batch on the devices that hold it. Fits are independent, so none has to move.

JAX shards in three ways: by hand inside `shard_map`, by types on explicit mesh axes, and by the
compiler's choice on automatic ones. The second is turned into the third.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, Literal

import jax
import numpy as np
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from fastreg.core.arrays import Array
from fastreg.engines.jax import fused
from fastreg.engines.jax.task import Operands, Task

Fields = dict[str, Array]

needs_devices = prim_requires_devices_during_lowering.add
"""Declares that a primitive may be lowered by `run_on_each_shard`."""

_CALLBACK_TARGETS = {
    "cpu": "xla_buffer_python_cpu_callback",
    "cuda": "xla_buffer_python_gpu_callback",
}


def varying_alike(leaves: Sequence[Array]) -> list[Array]:
    """Inside `shard_map`, the arrays typed as differing along every mesh axis that any does."""
    varying = [jax.typeof(leaf).manual_axis_type.varying for leaf in leaves]
    axes = frozenset().union(*varying)
    return [
        leaf if own == axes else jax.lax.pcast(leaf, tuple(axes - own), to="varying")
        for leaf, own in zip(leaves, varying, strict=True)
    ]


def typed_like(operands: Sequence[Any], result: jax.ShapeDtypeStruct) -> Any:
    """The type of a result, on the mesh of these operands' types."""
    like = max(operands, key=lambda operand: not operand.sharding.mesh.empty)
    sharding = NamedSharding(like.sharding.mesh, PartitionSpec())
    return like.update(result.shape, result.dtype, weak_type=False, sharding=sharding)


def with_automatic_axes(
    solve: Callable[[Operands], Fields], operands: Operands, axes: int
) -> Fields:
    """Call `solve`, and shard its results over so many batch axes as the operands' types say."""
    types = [jax.typeof(leaf).sharding for leaf in jax.tree.leaves(operands._replace(order=None))]
    meshes = [sharding.mesh for sharding in types if sharding.mesh.explicit_axes]
    if not meshes:
        return solve(operands)
    sharding = NamedSharding(meshes[0], PartitionSpec(*_batch_spec(types, axes)))
    automatic = jax.sharding.auto_axes(solve, axes=meshes[0].explicit_axes, out_sharding=sharding)
    return automatic(operands)


def automatic_axes(module: Any) -> Literal["none", "some", "all"]:
    """Over how many axes of the mesh the compiler will partition this part of a program."""
    context = module.axis_context
    if not hasattr(context, "manual_axes"):
        return "all" if context.num_devices > 1 else "none"
    sizes = [size for name, size in context.mesh.shape.items() if name not in context.manual_axes]
    return "some" if math.prod(sizes) > 1 else "none"


def run_on_each_shard(task: Task, operands: Operands, *, module: Any) -> Fields:
    """The fused kernels, in a program that the compiler partitions.

    It would gather the operands of a plain `buffer_callback`. And one made for a shard, which
    happens during compilation, is too late to join the module's callbacks. So the function joins
    them now, and each shard calls it by its index.
    """
    (platform,), (leaves, tree) = module.platforms, jax.tree.flatten(operands)
    types, axes = task.result_types(operands), len(task.shape)
    batched = len(jax.tree.leaves(operands._replace(order=None)))
    # Ranges may share work with their neighbours, so they stay together.
    free = [operands.start is None or operands.start.shape[axis] == 1 for axis in range(axes)]

    def callback(context: Any, *buffers: Any) -> tuple[()]:
        out = dict(zip(types, buffers[len(leaves) :], strict=True))
        fused.fill(task, platform, context, out, jax.tree.unflatten(tree, buffers[: len(leaves)]))
        return ()

    module.add_host_callback(callback)
    index = np.uint64(len(module.host_callbacks) - 1)

    def call(shape: tuple[int, ...], *arrays: Array) -> Sequence[Array]:
        results = [jax.ShapeDtypeStruct(shape + t.shape[axes:], t.dtype) for t in types.values()]
        return tuple(jax.ffi.ffi_call(_CALLBACK_TARGETS[platform], results)(*arrays, index=index))

    def follows(array: Any) -> list[bool]:
        """Along which batch axes an array is split with the batch."""
        return [free[axis] and array.shape[axis] == task.shape[axis] for axis in range(axes)]

    spans = [follows(leaf) if place < batched else [] for place, leaf in enumerate(leaves)]

    def partition(mesh: Any, _: Any, results: Any) -> tuple[Any, ...]:
        spec = _batch_spec([result.sharding for result in results], axes)
        spec = tuple(names if split else () for names, split in zip(spec, free, strict=True))

        def along(span: list[bool]) -> NamedSharding:
            names = (spec[axis] if split else () for axis, split in enumerate(span))
            return NamedSharding(mesh, PartitionSpec(*names))

        # XLA pads an uneven last shard, and discards the fits of the padding.
        counts = [math.prod(mesh.shape[name] for name in names) for names in spec]
        shard = partial(call, tuple(-(-n // c) for n, c in zip(task.shape, counts, strict=True)))
        return mesh, shard, (along(free),) * len(types), tuple(map(along, spans))

    partitioned = custom_partitioning(lambda *arrays: call(task.shape, *arrays))
    arrays = [*leaves, *types.values()]
    rule = _sharding_rule(arrays, [*spans, *map(follows, types.values())], len(leaves))
    partitioned.def_partition(partition, sharding_rule=rule)
    return dict(zip(types, partitioned(*leaves), strict=True))


def _sharding_rule(arrays: list[Any], spans: list[list[bool]], operands: int) -> SdyShardingRule:
    """Batch axes go together. Every other axis has a name of its own, and stays whole."""
    names = tuple(
        tuple(
            f"batch{axis}" if axis < len(span) and span[axis] else f"own{index}_{axis}"
            for axis in range(array.ndim)
        )
        for index, (array, span) in enumerate(zip(arrays, spans, strict=True))
    )
    whole = tuple(name for array in names for name in array if name.startswith("own"))
    mappings = tuple(ArrayMapping(*array) for array in names)
    return SdyShardingRule(mappings[:operands], mappings[operands:], need_replication_factors=whole)


def _batch_spec(shardings: Sequence[NamedSharding], axes: int) -> tuple[tuple[str, ...], ...]:
    """The mesh axes of each batch axis. Where the arrays disagree, the earlier one wins."""
    spec: list[tuple[str, ...]] = [()] * axes
    for sharding in shardings:
        for axis, names in zip(range(axes), sharding.spec, strict=False):
            names = (names,) if isinstance(names, str) else tuple(names or ())
            if not spec[axis] and not set(names).intersection(chain(*spec)):
                spec[axis] = names
    return tuple(spec)
