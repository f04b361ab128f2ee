"""Moments that add and fit, for rows that come in parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from fastreg.api import linear, parts
from fastreg.api.cubes import over_cubes
from fastreg.core.arrays import Array, namespace_of
from fastreg.core.checks import as_count
from fastreg.core.seams import State
from fastreg.inputs.cubes.call import Cube
from fastreg.inputs.cubes.roles import is_labelled
from fastreg.inputs.frames import formulas
from fastreg.inputs.frames.rowwise import require_rowwise
from fastreg.inputs.libraries import is_on_host
from fastreg.inputs.options import COVARIANCE_OPTIONS, WINDOW_OPTIONS, LinearOptions, parse_options
from fastreg.inputs.problem import prepare
from fastreg.results.base import pytrees
from fastreg.results.base.description import Description
from fastreg.results.base.fit import Fit
from fastreg.results.linear import LinearFit, LineFit
from fastreg.results.reports.text import abridged, count_in_words

if TYPE_CHECKING:
    from fastreg.api.selection import Criterion, Keep
    from fastreg.results.selected import SelectedFit
    from fastreg.results.shrunken import ComponentFit, PenalisedFit


NEED_ROWS = (*COVARIANCE_OPTIONS, *WINDOW_OPTIONS, "time")
"""The options that moments cannot honour."""


class FitOptions(TypedDict, total=False):
    min_rows: int | None
    progress: bool | None


@over_cubes
def moments(
    X: Any, y: Any, *, degree: int | None = None, **options: Unpack[LinearOptions]
) -> Moments:
    """All that least squares needs to know of these rows, in a form that adds to that of others.

    Args:
        X, y: As for `ols`. A formula must give each row its values from that row alone.
        degree: For the powers of one predictor, which is then (..., n) as for `polyfit`.
        options: Those of `ols`, but for the ones on windows, time and standard errors.

    >>> total = moments([0, 1], [1, 3]) + moments([2, 3], [2, 5])
    >>> total.ols().coef
    array([1.1, 1.1])
    """
    parsed = parse_options("moments", options, without=NEED_ROWS)
    if isinstance(X, str):
        require_rowwise(X)
        X = formulas.OnPart(X)
    one_predictor = degree is not None
    powers = as_count("degree", degree, most=linear.MAX_DEGREE) if one_predictor else 1
    problem = prepare(X, y, parsed, one_predictor=one_predictor)
    if one_predictor and problem.rows.widths["x"] != 1:
        raise ValueError(f"degree= needs one predictor, not {problem.rows.widths['x']} columns")
    return Moments(*parts.reduce_rows(problem, powers, one_predictor=one_predictor))


class Moments:
    """The moments of a batch of fits, from `moments`. `a + b` and `sum` give those of all the rows.

    Each method is the model of that name, less the data. They take `min_rows` and `progress`.
    """

    def __init__(self, fields: State, schema: parts.Schema) -> None:
        self._parts = parts.Parts(fields, schema)
        pytrees.register(Moments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Moments, tuple(self._parts)

    def __sizeof__(self) -> int:
        """Dask's workers go by this to decide what to keep in memory."""
        return sum(array.nbytes for array in self._parts.fields.values())

    def __add__(self, other: Moments) -> Moments:
        if not isinstance(other, Moments):
            return NotImplemented
        mine, theirs = self._about.cube, other._about.cube
        if mine is not theirs and (mine is None or not mine.has_batch_of(theirs)):
            raise ValueError(
                "these moments differ in their dimensions, coordinates or calendars; "
                "make every part from DataArrays on one grid, with its dimensions in one order"
            )
        return Moments(*parts.add(self._parts, other._parts))

    def __radd__(self, other: int) -> Moments:
        """`sum` starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        names = abridged([term.name for term in self._about.terms])
        return f"Moments: {count_in_words(self.shape)}\n  terms: {names}"

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes."""
        return self._parts.shape

    @property
    def nobs(self) -> Array:
        """How many rows each fit has used so far."""
        return self._parts.nobs

    def ols(self, **options: Unpack[FitOptions]) -> LinearFit:
        return self._fit(linear.ols, options)

    def linregress(self, **options: Unpack[FitOptions]) -> LineFit:
        return self._fit(linear.linregress, options)

    def polyfit(self, **options: Unpack[FitOptions]) -> LinearFit:
        """Of the `degree` that `moments` was given."""
        return self._fit(linear.polyfit, options, self._parts.schema.model.design.degree)

    def ridge(self, alpha: Any, **options: Unpack[FitOptions]) -> PenalisedFit:
        from fastreg.api.penalised import ridge

        return self._fit(ridge, options, self._checked(alpha))

    def lasso(self, alpha: Any, **options: Unpack[FitOptions]) -> PenalisedFit:
        from fastreg.api.penalised import lasso

        return self._fit(lasso, options, self._checked(alpha))

    def elastic_net(
        self, alpha: Any, l1_ratio: float = 0.5, **options: Unpack[FitOptions]
    ) -> PenalisedFit:
        from fastreg.api.penalised import elastic_net

        return self._fit(elastic_net, options, self._checked(alpha), l1_ratio)

    def pcr(self, components: int, **options: Unpack[FitOptions]) -> ComponentFit:
        from fastreg.api.penalised import pcr

        return self._fit(pcr, options, components)

    def pls(self, components: int, **options: Unpack[FitOptions]) -> ComponentFit:
        from fastreg.api.penalised import pls

        return self._fit(pls, options, components)

    def best_subset(
        self, criterion: Criterion = "bic", *, keep: Keep = None, **options: Unpack[FitOptions]
    ) -> SelectedFit:
        from fastreg.api.selection import best_subset

        return self._fit(best_subset, options, criterion, keep=keep)

    def stepwise(
        self,
        direction: str = "both",
        criterion: Criterion = "aic",
        *,
        keep: Keep = None,
        **options: Unpack[FitOptions],
    ) -> SelectedFit:
        from fastreg.api.selection import stepwise

        return self._fit(stepwise, options, direction, criterion, keep=keep)

    def _fit[F: Fit](
        self, model: Callable[..., F], options: FitOptions, *settings: Any, **more: Any
    ) -> F:
        name, degree = model.__name__, self._parts.schema.model.design.degree
        if degree != 1 and model is not linear.polyfit:
            raise ValueError(f"these are moments of degree={degree}; use polyfit(), not {name}()")
        fixed = [option for option in LinearOptions.__annotations__ if option not in _FIT_OPTIONS]
        parsed = parse_options(f"Moments.{name}", options, without=fixed)
        problem, cube = parts.pose(self._parts, parsed.min_rows, parsed.progress), self._about.cube
        fit = model(problem, None, *settings, **more)
        return fit if cube is None else fit._in_cube(cube)

    @property
    def _fields(self) -> State:
        return self._parts.fields

    @property
    def _about(self) -> Description:
        return self._parts.schema.about

    def _with(self, about: Description, fields: State) -> Moments:
        return Moments(fields, self._parts.schema._replace(about=about))

    def _in_cube(self, cube: Cube) -> Moments:
        return self._with(self._about._replace(cube=cube), self._fields)

    def _checked(self, alpha: Any) -> Any:
        is_foreign = not is_on_host(alpha) and namespace_of(alpha) is not namespace_of(self.nobs)
        if is_labelled(alpha) or is_foreign:
            raise TypeError(
                "alpha must be a number, or a plain array of NumPy or the moments' library that "
                f"broadcasts against {self.shape}, not a {type(alpha).__name__}"
            )
        return alpha


_FIT_OPTIONS = FitOptions.__annotations__
