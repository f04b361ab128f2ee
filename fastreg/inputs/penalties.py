"""Check a penalty, or a like setting under another `name`, and line it up with the batch."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fastreg.core.arrays import Array, float_type, is_traced
from fastreg.core.seams import Rows
from fastreg.inputs.libraries import host_numbers, is_on_host, library_of, without_mask
from fastreg.inputs.problem import Problem


def is_chosen(alpha: Any, rule: str, name: str = "alpha") -> bool:
    """Whether `alpha` names the model's rule for choosing it, instead of giving numbers."""
    if isinstance(alpha, str) and alpha == rule:
        return True
    if alpha is None or isinstance(alpha, str | bool):
        raise ValueError(f"{name} must be a number, an array of them or {rule!r}, not {alpha!r}")
    return False


def as_l1_ratio(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"l1_ratio must be a number from 0 (ridge) to 1 (lasso), not {value!r}")
    return float(value)


def beside_alpha(problem: Problem, alpha: Any, name: str = "alpha") -> Problem:
    """Host data follow alpha into its library, as they follow any other argument."""
    if is_on_host(alpha):
        return problem
    library = library_of({"the data": problem.rows.blocks[0], name: alpha})
    if library.xp is problem.library.xp:
        return problem
    columns = {
        column: tuple(library.numbers(column, block) for block in blocks)
        for column, blocks in problem.rows.columns.items()
    }
    bits = library.widest_float
    precision = replace(problem.precision, work=bits, result=min(bits, problem.precision.result))
    return problem._replace(library=library, rows=Rows(columns), precision=precision)


def line_up_alpha(
    problem: Problem, alpha: Any, batch: tuple[int, ...], name: str = "alpha"
) -> tuple[Array, tuple[int, ...]]:
    """Alpha with an axis for each of the fits', and their shape."""
    xp = problem.library.xp
    if not is_traced(alpha):
        values = host_numbers(name, alpha)
        if (bad := values[~((values >= 0) & np.isfinite(values))]).size:
            raise ValueError(f"{name} must be finite and not negative, not {bad[0]}")
    alpha = without_mask(problem.library.numbers(name, alpha))
    alpha = xp.astype(alpha, float_type(xp, problem.precision.work))
    try:
        shape = np.broadcast_shapes(tuple(alpha.shape), batch)
    except ValueError:
        raise ValueError(
            f"{name} of shape {tuple(alpha.shape)} does not broadcast against the fits, {batch}; "
            f"for every {name} on every fit, pass {name}[:{', None' * len(batch)}]"
        ) from None
    return alpha[(*[None] * (len(shape) - alpha.ndim), ...)], shape
