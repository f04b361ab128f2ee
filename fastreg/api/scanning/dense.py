"""A scan that keeps every pair."""

from array_api_compat import is_jax_namespace

from fastreg.api.scanning.scanner import Scanner
from fastreg.api.scanning.tiles import response_blocks, tile_fitter
from fastreg.core.arrays import Array, Namespace
from fastreg.core.seams import State
from fastreg.engines.progress import Progress
from fastreg.inputs.scan import ScanInput

_OFTEN_UNIFORM = ("status", "nobs", "df_resid")


def fit_every_pair(scanner: Scanner, given: ScanInput, bar: Progress) -> State:
    """The fields, in the result's shape."""
    xp, device = scanner.xp, given.library.device
    shape = m, g = given.candidates.shape[0], given.responses.shape[0]
    fields = {
        "candidate": xp.arange(m, device=device)[:, None],
        "response": xp.arange(g, device=device),
        **_fit(scanner, given, bar),
    }
    return {name: xp.reshape(xp.broadcast_to(a, shape), given.shape) for name, a in fields.items()}


def _fit(scanner: Scanner, given: ScanInput, bar: Progress) -> State:
    xp, candidates, responses = scanner.xp, given.candidates, given.responses
    if is_jax_namespace(xp):
        from fastreg.api.scanning.traced import fit_all

        fields = fit_all(scanner, given.shared, candidates, responses)
        bar.advance(len(candidates) * len(responses))
        return fields

    table = _Table(xp, (candidates.shape[0], responses.shape[0]))
    for columns, candidate_blocks in response_blocks(scanner, given):
        fit = tile_fitter(scanner, given, columns)
        for rows in candidate_blocks:
            table.put(rows, columns, fit(candidates[rows, :]))
            bar.advance((rows.stop - rows.start) * (columns.stop - columns.start))
    return table.fields()


class _Table:
    """Gathers tiles. A count or status that is the same for all pairs takes no memory."""

    def __init__(self, xp: Namespace, shape: tuple[int, int]) -> None:
        self._xp, self._shape = xp, shape
        self._uniform: dict[str, Array] = {}
        self._full: dict[str, Array] = {}

    def put(self, rows: slice, columns: slice, tile: State) -> None:
        xp = self._xp
        for name, value in tile.items():
            if name not in self._full:
                if name in _OFTEN_UNIFORM and xp.all(
                    value == self._uniform.setdefault(name, xp.max(value))
                ):
                    continue
                self._full[name] = xp.empty(self._shape, dtype=value.dtype, device=value.device)
                if name in self._uniform:
                    self._full[name][...] = self._uniform[name]
            self._full[name][rows, columns] = value

    def fields(self) -> State:
        return self._uniform | self._full
