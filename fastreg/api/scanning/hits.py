"""A scan that keeps only the pairs with small p-values."""

import math
from collections.abc import Iterator

import numpy as np
from array_api_compat import is_jax_namespace

from fastreg.api.scanning.scanner import Scanner
from fastreg.api.scanning.tiles import (
    Tiles,
    Vectors,
    response_blocks,
    takes_responses_singly,
    tile_fitter,
)
from fastreg.core.arrays import Array, to_host
from fastreg.core.seams import State
from fastreg.engines.progress import Progress
from fastreg.inputs.scan import ScanInput
from fastreg.models.scan.pairs import is_sound_up_to, spare_rows
from fastreg.results.inference import tails

_RARE = 3e-3  # a share of the pairs: redoing more would undo the gain from float32
_WIDEST_SCREEN = 0.9  # a cosine: nearer to one, few vectors would be sound enough to screen


class Hits:
    """Gathers, on the host, the pairs whose p-value is at most `max_pvalue`."""

    def __init__(self, max_pvalue: float) -> None:
        self.max_pvalue = max_pvalue
        self.n_tests = 0
        self._parts: list[dict[str, np.ndarray]] = []

    def least_t(self, df: float) -> float:
        """A bound that the size of every hit's t exceeds, with this many residual df or fewer."""
        from scipy.special import stdtrit

        return -0.999 * float(stdtrit(df, max(self.max_pvalue, 1e-30) / 2))

    def add(self, candidates: np.ndarray, responses: np.ndarray, tile: State) -> None:
        """Sift the fields of some pairs. Their positions broadcast against them."""
        tile = {name: to_host(value) for name, value in tile.items()}
        tile |= {"candidate": candidates, "response": responses}
        size = np.abs(tile["coef"] / tile["stderr"])
        self.n_tests += size.size - int(np.count_nonzero(np.isnan(size)))
        most_df = np.fmax.reduce(tile["df_resid"], axis=None, initial=1.0)
        index = np.nonzero(size >= self.least_t(float(most_df)))
        near = {name: np.broadcast_to(value, size.shape)[index] for name, value in tile.items()}
        near["pvalue"] = tails.two_sided(near["coef"], near["stderr"], near["df_resid"])
        kept = near["pvalue"] <= self.max_pvalue
        if kept.any() or not self._parts:
            self._parts.append({name: value[kept] for name, value in near.items()})

    def fields(self) -> dict[str, np.ndarray]:
        """1-D arrays, in the order of the candidates and then of the responses."""
        joined = {name: np.concat([part[name] for part in self._parts]) for name in self._parts[0]}
        order = np.lexsort((joined["response"], joined["candidate"]))
        return {name: value[order] for name, value in joined.items()}


def find_hits(scanner: Scanner, given: ScanInput, max_pvalue: float, bar: Progress) -> Hits:
    hits = Hits(max_pvalue)
    is_whole = is_jax_namespace(scanner.xp) or takes_responses_singly(scanner, given)
    scan_block = _scan_whole if is_whole else _scan_screened
    for columns, candidate_blocks in response_blocks(scanner, given):
        for rows in scan_block(scanner, given, columns, candidate_blocks, hits):
            bar.advance((rows.stop - rows.start) * (columns.stop - columns.start))
    return hits


def _scan_whole(
    scanner: Scanner, given: ScanInput, columns: slice, blocks: list[slice], hits: Hits
) -> Iterator[slice]:
    fit = tile_fitter(scanner, given, columns)
    for rows in blocks:
        hits.add(np.r_[rows][:, None], np.r_[columns], fit(given.candidates[rows, :]))
        yield rows


def _scan_screened(
    scanner: Scanner, given: ScanInput, columns: slice, blocks: list[slice], hits: Hits
) -> Iterator[slice]:
    """Among plain vectors, fit only the pairs that a rough product cannot rule out."""
    xp, model = scanner.xp, scanner.model
    tiles, y = Tiles.around(scanner, given.shared, given.responses[columns, :])
    df = float(spare_rows(xp, model, tiles.basis)[0])
    t = hits.least_t(max(df, 1.0))
    cosine = min(t / math.sqrt(t * t + max(df, 1.0)), _WIDEST_SCREEN)

    # The product is twice as fast in float32, whose rounding a lower bar makes up for.
    terms = y.values.shape[1] + 4
    repays = hits.max_pvalue < _RARE and 10 * terms * xp.finfo(xp.float32).eps < cosine
    dtype = xp.float32 if repays else y.values.dtype
    bar = cosine - terms * float(xp.finfo(dtype).eps)

    plain = is_sound_up_to(model, y.projected, cosine) & (df > 0.0)
    (y_at, y), (odd_y_at, odd_y) = (_select(scanner, y, columns, a) for a in (plain, ~plain))
    rough_y = xp.astype(y.projected.unit, dtype)
    for rows in blocks:
        x = tiles.prepare(given.candidates[rows, :])
        if len(odd_y_at):
            hits.add(np.r_[rows][:, None], odd_y_at, tiles.fit(x, odd_y))
        if len(y_at):
            x_at, plain = np.r_[rows], is_sound_up_to(model, x.projected, cosine)
            if not xp.all(plain):
                odd_x_at, odd_x = _select(scanner, x, rows, ~plain)
                hits.add(odd_x_at[:, None], y_at, tiles.fit(odd_x, y))
                x_at, x = _select(scanner, x, rows, plain)
            rough = xp.astype(x.projected.unit, dtype, copy=False) @ rough_y.mT
            near = xp.nonzero(xp.reshape((rough >= bar) | (rough <= -bar), (-1,)))[0]
            i, j = near // len(y_at), near % len(y_at)
            hits.add(x_at[to_host(i)], y_at[to_host(j)], tiles.fit_listed(x, y, i, j, rough))
            hits.n_tests += len(x_at) * len(y_at) - near.shape[0]
        yield rows


def _select(
    scanner: Scanner, vectors: Vectors, block: slice, which: Array
) -> tuple[np.ndarray, Vectors]:
    """Some of a block's vectors, and their positions in the whole argument."""
    index = scanner.xp.nonzero(which)[0]
    return block.start + to_host(index), vectors.take(scanner.xp, index)
