"""Settings that may differ from fit to fit, such as a penalty or a bandwidth."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastreg.core.arrays import Array, float_type, is_traced, with_axes
from fastreg.core.seams import Rows
from fastreg.inputs.libraries import host_numbers, is_on_host, library_of, without_mask
from fastreg.inputs.problem import Problem


def is_chosen(name: str, value: Any, rule: str) -> bool:
    """Whether the value names the model's rule for choosing it, instead of giving numbers."""
    if isinstance(value, str) and value == rule:
        return True
    if value is None or isinstance(value, str | bool):
        raise ValueError(f"{name} must be a number, an array of them or {rule!r}, not {value!r}")
    return False


def in_library_of(problem: Problem, name: str, value: Any) -> Problem:
    """Host data follow this argument into its library, as they follow any other."""
    if is_on_host(value):
        return problem
    library = library_of({"the data": problem.rows.blocks[0], name: value})
    if library.xp is problem.library.xp:
        return problem
    columns = {
        column: tuple(library.numbers(column, block) for block in blocks)
        for column, blocks in problem.rows.columns.items()
    }
    bits = library.widest_float
    precision = replace(problem.precision, work=bits, result=min(bits, problem.precision.result))
    return problem._replace(library=library, rows=Rows(columns), precision=precision)


def line_up_setting(
    problem: Problem, name: str, value: Any, batch: tuple[int, ...]
) -> tuple[Array, tuple[int, ...]]:
    """The value with an axis for each of the fits', and their shape."""
    xp = problem.library.xp
    if not is_traced(value):
        host = host_numbers(name, value)
        if (bad := host[~((host >= 0) & np.isfinite(host))]).size:
            raise ValueError(f"{name} must be finite and not negative, not {bad[0]}")
    value = without_mask(problem.library.numbers(name, value))
    value = xp.astype(value, float_type(xp, problem.precision.work))
    try:
        shape = np.broadcast_shapes(tuple(value.shape), batch)
    except ValueError:
        raise ValueError(
            f"{name} of shape {tuple(value.shape)} does not broadcast against the fits, {batch}; "
            f"for every {name} on every fit, pass {name}[:{', None' * len(batch)}]"
        ) from None
    return with_axes(value, len(shape)), shape
