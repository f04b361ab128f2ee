"""From a call's arguments, in any form, to one checked `Problem`."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.arrays import Array, is_known_to_hold, on_device_of
from fastreg.core.precision import Precision
from fastreg.core.seams import Ranges, Rows, State
from fastreg.core.status import Status
from fastreg.inputs.arrays import line_up
from fastreg.inputs.clusters import labels_on_host, sorted_by_cluster
from fastreg.inputs.frames import series
from fastreg.inputs.frames.call import Source, check_alignment, read_call, responses_of
from fastreg.inputs.keys import Key
from fastreg.inputs.labels import Labels
from fastreg.inputs.layout import Layout, find_layout, set_aside, with_clusters_together
from fastreg.inputs.libraries import Library
from fastreg.inputs.options import COLUMN_OPTIONS, Options
from fastreg.inputs.terms import Baseline, Term, plain_terms


class Problem(NamedTuple):
    """Checked input, ready for any model."""

    library: Library
    rows: Rows  # the whole table, not yet cut into groups or windows
    precision: Precision
    options: Options
    terms: tuple[Term, ...]
    layout: Layout = Layout()
    source: Source | None = None
    baselines: tuple[Baseline, ...] = ()
    dates: tuple[str, ...] = ()  # the predictors that count days
    levels: np.ndarray | None = None  # as in `Predictors`
    moments: State | None = None  # a `Part` that stands in for the rows, of which there are none

    @property
    def has_response_axis(self) -> bool:
        """Whether a frame's responses form the last batch axis."""
        return self.source is not None and self.source.has_response_axis

    @property
    def shares_design(self) -> bool:
        """Whether each design serves enough responses to be worth factorising apart."""
        fits = math.prod(self.rows.batch_shape)
        return fits >= 8 and fits >= 8 * math.prod(self.rows.without_response().batch_shape)

    @property
    def groups(self) -> Ranges | None:
        """The series that windows slide along, end to end. Rows with no time are kept apart."""
        runs, untimed = self.layout.runs, self.layout.untimed
        return runs if untimed is None else set_aside(runs, untimed)

    @property
    def time(self) -> np.ndarray | None:
        """Each row's time. A row that has none is masked, so any value will do there."""
        time, untimed = self.layout.time, self.layout.untimed
        if time is None or untimed is None:
            return None if time is None else time.values
        return np.where(untimed, np.zeros((), time.values.dtype), time.values)

    @property
    def rows_by_fit(self) -> Rows:
        """`rows`, and if they are grouped or reordered, with a first batch axis for the groups."""
        if self.layout.runs is None:
            return self.rows
        columns = {
            name: tuple(b[None, ...] for b in blocks) for name, blocks in self.rows.columns.items()
        }
        return Rows(columns, self.layout.ranges(len(self.rows.batch_shape)))

    def labels(self) -> tuple[Labels, ...]:
        layout, labels = self.layout, []
        if self.options.is_windowed:
            shape = (-1, 1) if self.has_response_axis else (-1,)
            rows = np.arange(self.rows.length)
            if (group := layout.owners()) is not None:
                labels.append(Labels("group", layout.keys, group.reshape(shape), (-len(shape),)))
            times = () if layout.time is None else (layout.time.take(rows),)
            labels.append(
                Labels("row", (Key("row", rows), *times), rows.reshape(shape), (-len(shape),))
            )
        elif layout.keys:
            index = np.arange(len(layout.keys[0])).reshape(-1, *[1] * len(self.rows.batch_shape))
            labels.append(Labels("group", layout.keys, index, (-index.ndim,)))
        if self.source is not None and self.has_response_axis:
            names = np.array(self.source.response_names, dtype=object)
            labels.append(
                Labels("response", (Key("response", names),), np.arange(len(names)), (-1,))
            )
        return tuple(labels)


def prepare(
    X: Any, y: Any, options: Options, *, one_predictor: bool = False, ordered: bool = False
) -> Problem:
    """`one_predictor` is for models of a single `x`, which is then (..., n), and `ordered` for
    those that always need their rows in time order."""
    if isinstance(X, Problem):
        return X
    if not isinstance(X, np.ndarray) or not isinstance(y, np.ndarray):
        check_alignment(
            {"X": X, "y": y} | {name: getattr(options, name) for name in COLUMN_OPTIONS}
        )
    call = None
    if isinstance(X, str) or series.is_frame(X) or series.is_series(X):
        call = read_call(X, y, options)
        X, y, options = call.x, call.y, call.options
    elif options.responses is not None:
        raise ValueError("responses= goes with a formula; with arrays, pass y as (responses, rows)")
    elif series.is_frame(y):
        y = responses_of(y)
    library, rows, precision = line_up(X, y, options, one_predictor=one_predictor)

    if call is not None:
        problem = Problem(library, rows, precision, options, call.terms, source=call.source)
        problem = problem._replace(baselines=X.baselines, dates=call.dates, levels=X.levels)
    else:
        names = ("x",) if one_predictor else tuple(f"x{j + 1}" for j in range(rows.widths["x"]))
        dates = names if isinstance(X, np.ndarray) and X.dtype.kind in "mM" else ()
        if options.dim is not None and options.dim.names:
            names, dates = options.dim
        terms = plain_terms(names, intercept=options.intercept)
        problem = Problem(library, rows, precision, options, terms, dates=dates)
    if options.by is None and options.time is None and options.cluster is None:
        return problem
    return _laid_out(problem, ordered=ordered)


def refuse_bad_values(problem: Problem, status: Array) -> None:
    """Raise for negative weights, and for missing values if asked to."""
    xp, columns = problem.library.xp, problem.rows.columns
    with on_device_of(status):
        for weights in columns.get("weights", ()):
            if not xp.isdtype(weights.dtype, ("signed integer", "real floating")):
                continue
            # A negative weight spoils its fit, so the weights need no pass until one is spoilt.
            if is_known_to_hold(status == int(Status.NONFINITE)):
                masks = columns.get("weights.mask")
                if is_known_to_hold((weights < 0) & ~masks[0] if masks else weights < 0):
                    raise ValueError("weights must not be negative; give a row weight 0 to drop it")

        for name, blocks in columns.items() if problem.options.nan_policy == "raise" else ():
            if any(is_known_to_hold(b if name.endswith(".mask") else b != b) for b in blocks):
                name = name.removesuffix(".mask")
                raise ValueError(
                    f"{'a predictor' if name == 'x' else name} has missing values and nan_policy "
                    "is 'raise'; pass nan_policy='omit' to drop those rows"
                )


def _laid_out(problem: Problem, *, ordered: bool) -> Problem:
    options, rows = problem.options, problem.rows
    ordered = ordered or options.is_windowed or options.cov_type == "HAC"
    layout = find_layout(options.by, options.time, rows.length, ordered=ordered)
    if layout.untimed is not None:  # a missing time is a missing value
        gaps = np.where(layout.untimed, np.float32(np.nan), np.float32(0))
        gaps = problem.library.numbers("time", gaps.reshape(*[1] * len(rows.batch_shape), -1, 1))
        rows = Rows({**rows.columns, "time": (gaps,)})
    if not ordered and (labels := labels_on_host(options.cluster, rows)) is not None:
        layout = with_clusters_together(layout, labels)
    elif not ordered and options.cluster is not None and layout.runs is None:
        rows = sorted_by_cluster(problem.library, rows, options.cluster)
        layout = layout._replace(by_cluster=True)
    return problem._replace(rows=rows, layout=layout)
