"""Cubic B-splines, penalised by the integral of the squared second derivative.

Four B-splines cover each segment between knots, and six knots define them: its ends, and two more
on either side. Matrices are therefore bands (..., size, 4), as in `core/banded.py`.
"""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add

from fastreg.core.arrays import Array, Namespace, clamp, join
from fastreg.core.banded import solve_banded
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.wide import WideNamespace, rounded, widen

_TOLERANCE = {"score": 1e7, "curve": 1e4}  # in units of `max_amplification`


@dataclass(frozen=True)
class SegmentMoments(Step):
    """The Gram matrix of [B-splines, y] on one segment, from a table of x, y and any weight."""

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        table = data["table"]
        splines = _splines(xp, state["knots"][..., None, :], table[..., :1])[0]
        columns = join(xp, [splines, table[..., 1:2]])
        if "present" in data:
            columns = xp.where(data["present"], columns, 0.0)
        weighted = columns * table[..., 2:] if table.shape[-1] > 2 else columns
        return {"gram": Products(weighted, columns, symmetric=True)}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {"gram": sums["gram"]}


def assemble(xp: Namespace, segments: Array) -> dict[str, Array]:
    """The moments of whole series, from those of their segments, (..., segments, 5, 5)."""
    return {
        "band": _band_of_blocks(xp, segments[..., :4, :4]),
        "products": _overlap(xp, [segments[..., i, 4:] for i in range(4)])[..., 0],
        "squares": xp.sum(segments[..., 4, 4], axis=-1),
    }


@dataclass(frozen=True)
class Penalise(Step):
    """Solve at one "penalty", given what `assemble` gave, the "knots", and which segments are
    "real". It sets "widen" where the penalty swamps the data's digits, as between close knots."""

    precision: Precision
    goal: str
    """The GCV "score"; or the "curve": "coef", their "covariance" band, the penalty "applied"."""
    wide: bool = False

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        band, products, knots = state["band"], state["products"], state["knots"]
        wide, lift = (WideNamespace(xp), partial(widen, xp)) if self.wide else (xp, rounded)
        bending = _bending(wide, lift(knots), state["real"])
        # Beyond this, even wide numbers would lose the data beside the penalty.
        data, stiffness = (xp.sum(rounded(part[..., 0]), axis=-1) for part in (band, bending))
        stiffest = self.precision.wide_noise**-0.8 * data / stiffness
        penalty = xp.minimum(state["penalty"], stiffest)
        total = bending * penalty[..., None, None] + band
        squares, floor = rounded(total[..., 0]), self.precision.gram_noise
        noise = xp.sqrt((band[..., 0] + data[..., None] / band.shape[-2]) * floor)
        coef, covariance = solve_banded(wide, total, lift(products), noise)

        inflation = xp.sum(covariance[..., 0] * squares, axis=-1)
        sound = xp.all((covariance[..., 0] > 0.0) | (squares == 0.0), axis=-1)
        tolerance = _TOLERANCE[self.goal] ** (1.0 if self.precision.work == 64 else 0.25)
        sound = sound & (inflation < self.precision.max_amplification * tolerance)
        widen_it = {"widen": ~sound & xp.isfinite(xp.sum(squares, axis=-1))}
        if self.goal == "curve":
            return widen_it | {"coef": coef, "covariance": covariance, "applied": penalty}

        fitted_squares = _inner(xp, band, _band_of_outer(xp, coef))
        rss = state["squares"] - 2.0 * xp.sum(coef * products, axis=-1) + fitted_squares
        df_resid = state["nobs"] - _inner(xp, band, covariance)
        score = (xp.abs(rss) + floor * state["squares"]) / (df_resid * df_resid)
        return widen_it | {"score": score}


def segment_table(xp: Namespace, knots: Array, coef: Array, covariance: Array) -> Array:
    """A row for each segment, of all that `Evaluate` needs there."""
    count = coef.shape[-1] - 3
    bands = [covariance[..., i : i + count, : 4 - i] for i in range(4)]
    return join(xp, [windows(xp, knots, 6), windows(xp, coef, 4), *bands])


@dataclass(frozen=True)
class Evaluate(Step):
    """The "value" at "x" and its "variance" over sigma². Its one row is its segment's.

    Beyond the data, which span 0 to 1, the spline goes on as a line.
    """

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        table, x = data["table"], state["x"][..., None, None]
        inside = clamp(xp, x, 0.0, 1.0)
        splines, slopes = _splines(xp, table[..., :6], inside)
        splines = splines + slopes * (x - inside)
        own = [splines[..., i : i + 1] for i in range(4)]
        pairs = [own[i] * own[j] * (2.0 - (i == j)) for i in range(4) for j in range(i, 4)]
        terms = {"value": splines * table[..., 6:10], "variance": join(xp, pairs) * table[..., 10:]}
        return {name: xp.sum(term, axis=-1)[..., None] for name, term in terms.items()}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {"value": sums["value"][..., 0], "variance": xp.abs(sums["variance"][..., 0])}


def windows(xp: Namespace, values: Array, size: int) -> Array:
    """Every run of `size` neighbours along the last axis, on a new one."""
    count = values.shape[-1] - size + 1
    return join(xp, [values[..., i : i + count, None] for i in range(size)])


def _splines(xp: Namespace, knots: Array, x: Array) -> tuple[Array, Array]:
    """A segment's four B-splines and their slopes, by de Boor's recurrence."""
    values = xp.ones_like(x)
    zero = xp.zeros_like(x)
    for degree in (1, 2, 3):
        left, right = knots[..., 3 - degree : 3], knots[..., 3 : 3 + degree]
        share = values * (1.0 / (right - left))
        values = join(xp, [share * (right - x), zero]) + join(xp, [zero, share * (x - left)])
    return values, 3.0 * (join(xp, [zero, share]) - join(xp, [share, zero]))


def _bending(xp: Namespace, knots: Array, real: Array) -> Array:
    """The penalty's band. The second derivative is linear between its values at the knots."""
    thirds = knots[..., 3:] - knots[..., :-3]
    slope = xp.ones_like(thirds) / thirds
    halves = knots[..., 3:-1] - knots[..., 1:-3]
    curve = xp.ones_like(halves) / halves
    before, after = (curve * part for part in (slope[..., :-1], slope[..., 1:]))
    # A sixth of the second derivative at each knot, as a combination of three coefficients.
    bend = join(xp, [part[..., None] for part in (before, -(before + after), after)])
    zero = xp.zeros_like(bend[..., 1:, :1])
    left, right = join(xp, [bend[..., :-1, :], zero]), join(xp, [zero, bend[..., 1:, :]])
    width = ((knots[..., 3:-2] - knots[..., 2:-3]) * (6.0 * real))[..., None]
    blocks = ((left + left + right) * width)[..., :, None] * left[..., None, :] + (
        (left + right + right) * width
    )[..., :, None] * right[..., None, :]
    return _band_of_blocks(xp, blocks)


def _band_of_blocks(xp: Namespace, blocks: Array) -> Array:
    """The sum of 4 x 4 blocks, each one step further down the diagonal."""
    zeros = xp.zeros_like(blocks[..., 0, :])
    return _overlap(xp, [join(xp, [blocks[..., i, i:], zeros[..., :i]]) for i in range(4)])


def _overlap(xp: Namespace, parts: list[Array]) -> Array:
    """The sum of arrays (..., rows, width), each one row lower than the last."""
    zero = [xp.zeros_like(parts[0][..., :1, :])]
    moved = (xp.concat([*zero * i, p, *zero * (3 - i)], axis=-2) for i, p in enumerate(parts))
    return reduce(add, moved)


def _band_of_outer(xp: Namespace, vector: Array) -> Array:
    padded = join(xp, [vector, xp.zeros_like(vector[..., :3])])
    return windows(xp, padded, 4) * vector[..., None]


def _inner(xp: Namespace, first: Array, second: Array) -> Array:
    """The trace of the product of two symmetric matrices, one of which is only its band."""
    diagonals = xp.sum(first * second, axis=-2)
    return 2.0 * xp.sum(diagonals, axis=-1) - diagonals[..., 0]
