"""What a scan asks of least squares, on any array library, traced too."""

import math
from dataclasses import dataclass, replace

from fastreg import engines
from fastreg.core.arrays import Array, Namespace, count_true, float_type
from fastreg.core.seams import Data, Rows, State
from fastreg.core.status import has_estimates
from fastreg.inputs.libraries import without_mask
from fastreg.models.linear import LinearModel
from fastreg.models.ols.plan import ols_plan
from fastreg.models.scan.pairs import Basis, span


@dataclass(frozen=True)
class Scanner:
    xp: Namespace
    model: LinearModel
    portable: bool
    keeps_gradients: bool = False  # whether PyTorch records this call

    def floats(self, values: Array) -> Array:
        """Some vectors in the working precision, with NaN for their gaps."""
        work = float_type(self.xp, self.model.precision.work)
        return self.xp.astype(without_mask(values), work, copy=False)

    def basis(self, shared: Data, responses: Array) -> Basis:
        """The span of the covariates, on the rows that at least one of these responses has."""
        xp, model = self.xp, self.model
        y = xp.zeros_like(responses[:1, :]).mT
        if model.omit_missing:
            y = xp.where(xp.all(xp.isnan(responses), axis=0)[:, None], math.nan, y)
        data = {**shared, "y": y}
        fit = None
        if model.design.size(shared["x"].shape[-1]):
            fit = self._least_squares(Rows({name: (block,) for name, block in data.items()}))
        return span(xp, model, data, fit)

    def fit_alone(self, shared: Data, candidates: Array, responses: Array) -> dict[str, Array]:
        """The fields of each candidate with the response beside it, exactly as `ols` has them."""
        xp = self.xp
        columns = {name: (block[None, ...],) for name, block in shared.items()}
        x = (*columns["x"], candidates[..., None])  # last, so that it is the one to be aliased
        fit = self._least_squares(Rows({**columns, "x": x, "y": (responses[..., None],)}))
        status, nobs = fit["status"], fit["nobs"]
        rank = count_true(xp, ~xp.isnan(fit["coef"]), nobs)
        return {
            "coef": fit["coef"][..., -1],
            "stderr": fit["stderr"][..., -1],
            "status": status,
            "nobs": nobs,
            "df_resid": xp.where(has_estimates(status), nobs - rank, math.nan),
        }

    def rounded(self, fields: State) -> dict[str, Array]:
        """The fields to report, in the result's precision."""
        xp = self.xp
        result = float_type(xp, self.model.precision.result)
        return {
            name: value if name == "status" else xp.astype(value, result, copy=False)
            for name, value in fields.items()
            if name != "sound"
        }

    def _least_squares(self, rows: Rows) -> dict[str, Array]:
        width, precision = rows.widths["x"], self.model.precision
        data = precision.data[:width] if isinstance(precision.data, tuple) else precision.data
        model = replace(self.model, precision=replace(precision, data=data, result=precision.work))
        plan = ols_plan(model, width, share_design=False)
        return engines.run(self.xp, plan, rows, portable=self.portable)
