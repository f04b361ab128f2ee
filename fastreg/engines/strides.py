"""Reduce a batch's axes to as few as a kernel must tell apart."""

from collections.abc import Sequence

Shape = tuple[int, ...]


def merge_batch_axes(
    batch: Shape, arrays: Sequence[tuple[Shape, Shape]]
) -> tuple[list[int], list[list[int]]]:
    """The merged sizes, at least one, and each (shape, strides)'s strides along them.

    An array's stride is zero along an axis that it broadcasts over.
    """
    sizes: list[int] = []
    merged: list[list[int]] = []
    for axis, size in enumerate(batch):
        if size == 1:
            continue
        along = [0 if shape[axis] == 1 else strides[axis] for shape, strides in arrays]
        if merged and all(
            outer == size * inner for outer, inner in zip(merged[-1], along, strict=True)
        ):
            sizes[-1] *= size
            merged[-1] = along
        else:
            sizes.append(size)
            merged.append(along)
    if not sizes:
        return [1], [[0] for _ in arrays]
    return sizes, [list(strides) for strides in zip(*merged, strict=True)]
