"""The stages of a curve fit."""

from functools import lru_cache

from fastreg.core.curves import Curve
from fastreg.core.derivative import UNKNOWNS, Derivative
from fastreg.core.seams import Plan, Stage
from fastreg.models.curves.derivative import Score, Statistics
from fastreg.models.curves.report import Report
from fastreg.models.curves.search import Begin, Resume, Search
from fastreg.models.linear import LinearModel


@lru_cache(maxsize=64)
def curve_plan(model: LinearModel, curve: Curve, bounded: bool, limit: int) -> Plan:
    """It is given "start", any "constants", and if `bounded`, "lower" and "upper"."""
    settings = model, curve, bounded
    search = Search(*settings, limit=limit).stage()
    stages = Stage((Begin(*settings),)), search, Stage((Report(*settings),))
    results = ["status", "coef", "stderr", "factor", UNKNOWNS, "iterations"]
    results += ["nobs", "residual_norm", "total_norm"]
    results += ["at_bound"] * bounded + ["log_weight"] * (model.weight_type == "precision")
    plan = Plan(stages, tuple(results), model.precision, len(curve.linear) + 1)
    if curve.is_differentiable:
        plan = plan._replace(derivative=Derivative((Statistics(*settings),), Score(*settings)))
    if not curve.is_exact:
        return plan
    wide = (
        Stage((Resume(*settings),), "widen"),
        Search(*settings, wide=True, limit=limit).stage(),
        Stage((Report(*settings, wide=True),), "widen"),
    )
    return plan._replace(stages=(*stages, *wide))
