"""A scan that keeps only the pairs with small p-values."""

from collections.abc import Iterator

import numpy as np
from array_api_compat import is_jax_namespace

from fastreg.api.scanning.scanner import Scanner
from fastreg.api.scanning.tiles import Tiles, Vectors, response_blocks
from fastreg.core.arrays import Array, to_host
from fastreg.core.seams import State
from fastreg.engines.progress import Progress
from fastreg.inputs.scan import ScanInput
from fastreg.models.scan import is_sound_up_to, spare_rows
from fastreg.results import tails

_ROUNDING = 2.0**-23  # twice what one float32 operation can lose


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
        """Sift the fields of all pairs of these candidates and responses."""
        tile = {name: to_host(value) for name, value in tile.items()}
        size = np.abs(tile["coef"] / tile["stderr"])
        self.n_tests += size.size - int(np.count_nonzero(np.isnan(size)))
        most_df = np.fmax.reduce(tile["df_resid"], axis=None, initial=1.0)
        i, j = np.divmod(np.flatnonzero(size >= self.least_t(float(most_df))), len(responses))
        near = {name: np.broadcast_to(value, size.shape)[i, j] for name, value in tile.items()}
        near["pvalue"] = tails.two_sided(near["coef"], near["stderr"], near["df_resid"])
        near |= {"candidate": candidates[i], "response": responses[j]}
        kept = near["pvalue"] <= self.max_pvalue
        self._parts.append({name: value[kept] for name, value in near.items()})

    def fields(self) -> dict[str, np.ndarray]:
        """1-D arrays, in the order of the candidates and then of the responses."""
        joined = {name: np.concat([part[name] for part in self._parts]) for name in self._parts[0]}
        order = np.lexsort((joined["response"], joined["candidate"]))
        return {name: value[order] for name, value in joined.items()}


def find_hits(scanner: Scanner, given: ScanInput, max_pvalue: float, bar: Progress) -> Hits:
    hits = Hits(max_pvalue)
    scan_block = _scan_compiled if is_jax_namespace(scanner.xp) else _scan_screened
    for columns, candidate_blocks in response_blocks(given):
        for rows in scan_block(scanner, given, columns, candidate_blocks, hits):
            bar.advance((rows.stop - rows.start) * (columns.stop - columns.start))
    return hits


def _scan_compiled(
    scanner: Scanner, given: ScanInput, columns: slice, blocks: list[slice], hits: Hits
) -> Iterator[slice]:
    from fastreg.api.scanning.traced import fit_all

    responses = given.responses[columns]
    for rows in blocks:
        tile = fit_all(scanner, given.shared, given.candidates[rows], responses)
        hits.add(np.r_[rows], np.r_[columns], tile)
        yield rows


def _scan_screened(
    scanner: Scanner, given: ScanInput, columns: slice, blocks: list[slice], hits: Hits
) -> Iterator[slice]:
    """Fit only the candidates that a float32 product cannot rule out, at twice the speed."""
    xp, model = scanner.xp, scanner.model
    tiles, y = Tiles.around(scanner, given.shared, given.responses[columns, :])
    cosine, slack = _least_cosine(tiles, hits, y.values.shape[0])
    plain = is_sound_up_to(model, y.projected, cosine) & (cosine > slack)
    (screened_at, screened), (others_at, others) = (
        _select(scanner, y, columns, which) for which in (plain, ~plain)
    )
    narrow = xp.astype(screened.projected.unit, xp.float32)

    for rows in blocks:
        x = tiles.prepare(given.candidates[rows, :])
        if len(others_at):
            hits.add(np.r_[rows], others_at, tiles.fit(x, others))
        if len(screened_at):
            rough = xp.astype(x.projected.unit, xp.float32) @ narrow.mT
            peak = xp.maximum(xp.max(rough, axis=1), -xp.min(rough, axis=1))
            ruled_out = is_sound_up_to(model, x.projected, cosine) & (peak < cosine - slack)
            chosen_at, chosen = _select(scanner, x, rows, ~ruled_out)
            hits.add(chosen_at, screened_at, tiles.fit(chosen, screened))
            hits.n_tests += (rows.stop - rows.start - len(chosen_at)) * len(screened_at)
        yield rows


def _least_cosine(tiles: Tiles, hits: Hits, responses: int) -> tuple[float, float]:
    """A cosine that every hit exceeds, or zero if a screen would rule out too few candidates;
    and how far a float32 product can be from it."""
    basis = tiles.basis
    slack = (basis.vectors.shape[-1] + 4) * _ROUNDING
    df = float(spare_rows(tiles.scanner.xp, tiles.scanner.model, basis)[0])
    if not df > 0.0 or hits.max_pvalue * responses > 0.5:
        return 0.0, slack
    t = hits.least_t(df)
    cosine = min(t / (t * t + df) ** 0.5, 0.9)
    return (cosine if cosine > 10 * slack else 0.0), slack


def _select(
    scanner: Scanner, vectors: Vectors, block: slice, which: Array
) -> tuple[np.ndarray, Vectors]:
    """Some of a block's vectors, and their positions in the whole argument."""
    index = scanner.xp.nonzero(which)[0]
    return block.start + to_host(index), vectors.take(scanner.xp, index)
