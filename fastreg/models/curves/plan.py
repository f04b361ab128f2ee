"""The stages of a curve fit."""

from functools import lru_cache

from fastreg.core.curves import Curve
from fastreg.core.derivative import UNKNOWNS, Derivative
from fastreg.core.seams import Plan, Stage
from fastreg.models.curves.derivative import Score, Statistics
from fastreg.models.curves.kinks import Slide
from fastreg.models.curves.report import Report
from fastreg.models.curves.search import Begin, Resume, Search
from fastreg.models.linear import LinearModel


@lru_cache(maxsize=64)
def curve_plan(model: LinearModel, curve: Curve, bounded: bool, limit: int) -> Plan:
    """It is given "start", any "constants", and if `bounded`, "lower" and "upper"."""
    settings = model, curve, bounded
    search = Search(*settings, limit=limit).stage()
    stages = [Stage((Begin(*settings),)), search, Stage((Report(*settings),))]
    if curve.is_exact:
        search = Search(*settings, wide=True, limit=limit).stage()
        report = Report(*settings, wide=True)
        stages += [Stage((Resume(*settings),), "widen"), search, Stage((report,), "widen")]
    if curve.may_kink:
        slide = Slide(*settings, wide=curve.is_exact, two_sided=True, limit=limit, flag="sliding")
        report = Report(*settings, wide=curve.is_exact, two_sided=True)
        stages += [slide.stage(), Stage((report,), "stuck")]

    results = ["status", "coef", "stderr", "factor", UNKNOWNS, "iterations"]
    results += ["nobs", "residual_norm", "total_norm"] + ["across"] * curve.may_kink
    results += ["at_bound"] * bounded + ["log_weight"] * (model.weight_type == "precision")
    plan = Plan(tuple(stages), tuple(results), model.precision, len(curve.linear) + 1)
    if not curve.is_differentiable:
        return plan
    statistics = Statistics(*settings, two_sided=curve.may_kink)
    score = Score(*settings, two_sided=curve.may_kink)
    return plan._replace(derivative=Derivative((statistics,), score))
