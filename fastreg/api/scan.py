"""Every candidate predictor against every response."""

import math
from typing import Any, Unpack, overload

import numpy as np

from fastreg.api.cubes import over_cubes
from fastreg.api.scanning.dense import fit_every_pair
from fastreg.api.scanning.hits import find_hits
from fastreg.api.scanning.scanner import Scanner
from fastreg.api.settings import model_of
from fastreg.core.arrays import is_traced, on_device_of
from fastreg.engines.progress import Progress
from fastreg.inputs.scan import ScanOptions, as_max_pvalue, from_vectors, parse_scan_options
from fastreg.inputs.terms import plain_terms
from fastreg.results.base.description import Description
from fastreg.results.inference.adjust import adjust_pvalues
from fastreg.results.scan import ScanFit, ScanHits


@overload
def scan(
    candidates: Any,
    Y: Any,
    covariates: Any = None,
    *,
    max_pvalue: None = None,
    **options: Unpack[ScanOptions],
) -> ScanFit: ...


@overload
def scan(
    candidates: Any,
    Y: Any,
    covariates: Any = None,
    *,
    max_pvalue: float,
    **options: Unpack[ScanOptions],
) -> ScanHits: ...


@over_cubes
def scan(
    candidates: Any,
    Y: Any,
    covariates: Any = None,
    *,
    max_pvalue: float | None = None,
    **options: Unpack[ScanOptions],
) -> ScanFit:
    """Regress each response on the covariates and one candidate, for each candidate in turn.

    The result holds the candidates' coefficients and tests, (m, g), as `ols` would give them.

    Args:
        candidates: Predictors (m, n), or (n,) for one.
        Y: Responses (g, n), or (n,) for one.
        covariates: Predictors (n, c) or (n,) that every fit includes.
        max_pvalue: Keep only the pairs whose p-value is at most this, as 1-D arrays.
        options: `intercept`, `weights` (n,), `weight_type`, `nan_policy`, `min_rows`, `engine` and
            `progress`, as for `ols`.

    >>> candidates, Y = [[0, 1, 2, 3], [1, 0, 0, 1]], [[1, 3, 2, 5], [8, 0, 1, 9]]
    >>> scan(candidates, Y).coef.round(12)
    array([[1.1, 0.4],
           [0.5, 8. ]])
    >>> hits = scan(candidates, Y, max_pvalue=0.01)
    >>> hits.candidate, hits.response, hits.n_tests
    (array([1]), array([1]), 4)
    """
    parsed = parse_scan_options(options)
    if max_pvalue is not None:
        max_pvalue = as_max_pvalue(max_pvalue)
    given = from_vectors(candidates, Y, covariates, parsed)
    xp, model = given.library.xp, model_of(parsed, given.precision)
    arrays = given.candidates, given.responses, *given.shared.values()
    if max_pvalue is not None and any(map(is_traced, arrays)):
        raise TypeError(
            "max_pvalue makes the result's size depend on the data, which JAX cannot trace; "
            "leave it out, or call scan() outside jit, vmap and grad"
        )
    recorded = any(getattr(array, "requires_grad", False) for array in arrays)
    scanner = Scanner(xp, model, parsed.engine == "portable", recorded)
    about = Description(model.design, plain_terms(("candidate",), intercept=False))

    bar = Progress(math.prod(given.shape), parsed.progress)
    with np.errstate(all="ignore"), on_device_of(given.responses), bar:
        if max_pvalue is None:
            return ScanFit(fit_every_pair(scanner, given, bar), about)
        hits = find_hits(scanner, given, max_pvalue, bar)
        found = hits.fields()
        qvalue = adjust_pvalues(found.pop("pvalue"), n_tests=hits.n_tests)
        fields = {name: xp.asarray(a, device=given.library.device) for name, a in found.items()}
    return ScanHits(fields | {"qvalue": qvalue}, about, hits.n_tests)
