"""Give any model xarray objects, and Dask arrays and data frames."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from fastreg.inputs.cubes.call import Naming, read_cubes
from fastreg.inputs.cubes.roles import (
    by_name,
    has_cubes,
    is_chunked,
    is_labelled,
    is_partitioned,
    put_together,
    taken_apart,
)


def over_cubes[Model: Callable[..., Any]](model: Model) -> Model:
    """The model itself sees only plain arrays: views of DataArrays, or one block of each Dask
    array. `inputs/cubes/roles.py` says what the axes of its parameters mean."""

    @wraps(model)
    def public(*args: Any, **keywords: Any) -> Any:
        if "dask.dataframe" in sys.modules and any(
            map(is_partitioned, (*args, *keywords.values()))
        ):
            from fastreg.api.dask.partitions import fit_partitions

            return fit_partitions(public, by_name(model, args, keywords))
        names_dims = "dim" in keywords or "term_dim" in keywords
        if not names_dims and not has_cubes((*args, *keywords.values())):
            return model(*args, **keywords)
        call, cube = by_name(model, args, keywords), None
        call = taken_apart(call, one_predictor=call.get("degree") is not None)
        if has_cubes(call.values(), is_labelled):
            call, cube = read_cubes(call)
        elif call.pop("term_dim", None) is not None or not isinstance(
            call.get("dim"), Naming | None
        ):
            raise ValueError(
                "dim= and term_dim= name dimensions of xarray DataArrays, but none came; "
                "plain arrays have their rows on the last axis of y"
            )
        if has_cubes(call.values(), is_chunked):
            from fastreg.api.dask.blocks import fit_blocks

            return fit_blocks(public, call, cube)
        fit = model(**put_together(call))
        return fit if cube is None else fit._in_cube(cube)

    return cast(Model, public)
