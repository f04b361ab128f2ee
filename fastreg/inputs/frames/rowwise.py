"""Which formulas give each row its values from that row alone.

Only those mean the same on a part of a table as on all of it. What is not known to is refused.
"""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from fastreg.inputs.frames import formulas

_FUNCTIONS = {"I", "C", "Q", "abs", "log", "log2", "log10", "exp", "exp2", "exp10"}
_OF_NUMPY = {"where", "clip", "round", "isin", "nan_to_num", "digitize", "pi", "e", "nan", "inf"}
_METHODS = {"abs", "clip", "round", "astype", "between", "isin", "fillna", "where", "mask", "pow"}
_METHODS |= {"isna", "isnull", "notna", "notnull", "str", "lower", "upper", "strip", "startswith"}
_PLAIN = (ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple)


def learning_factor(formula: str) -> str | None:
    """The first expression in a formula whose value in a row may depend on other rows."""
    sides = formulas.parse(str(formula), ("_",))  # a dot brings only plain columns
    from formulaic.utils.code import sanitize_variable_names  # parse() names a missing extra

    for side in sides:
        for factor in side.factors:
            if factor.eval_method.value == "python":
                tree = ast.parse(sanitize_variable_names(factor.expr, {}, {}), mode="eval")
                if not _is_rowwise(tree.body):
                    return str(factor.expr)
    return None


def require_rowwise(formula: str) -> None:
    if (expression := learning_factor(formula)) is not None:
        raise ValueError(
            f"{expression} may learn from other rows, and so differ from one part of the data to "
            "the next; spell its constants out, as in I(x - 10), poly(x, 2, raw=True) or "
            "bs(x, knots=[1, 2], lower_bound=0, upper_bound=3), or add the column to the frame"
        )


def _is_rowwise(node: Any) -> bool:
    if isinstance(node, ast.Call):
        return _is_rowwise_call(node)
    if isinstance(node, ast.Attribute):
        if getattr(node.value, "id", "") != "np":
            return node.attr in _METHODS and _is_rowwise(node.value)
        member = getattr(np, node.attr, None)
        return node.attr in _OF_NUMPY or (isinstance(member, np.ufunc) and not member.signature)
    operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    is_product = isinstance(getattr(node, "op", None), ast.MatMult)
    return isinstance(node, _PLAIN) and not is_product and all(map(_is_rowwise, operands))


def _is_rowwise_call(call: ast.Call) -> bool:
    name, named = getattr(call.func, "id", None), {k.arg: k.value for k in call.keywords}
    arguments = [*call.args, *named.values()]
    if name == "C":  # its contrasts see only the levels
        arguments = [*call.args[:1], *(named[key] for key in ("data", "levels") if key in named)]
    if name == "poly":
        is_known = getattr(named.get("raw"), "value", False) is True
    elif name == "bs":
        has_bounds = {"lower_bound", "upper_bound"} <= named.keys()
        is_known = has_bounds and len(call.args) == 1 and not {"df", "include_intercept"} & {*named}
    elif name is None:
        is_known = _is_rowwise(call.func) and "method" not in named
    else:
        is_known = name in _FUNCTIONS
    # A column where a set of values belongs would bring in its other rows.
    is_lookup = getattr(call.func, "attr", "") in ("isin", "digitize")
    sets = [call.args[-1]] if is_lookup and call.args else []
    sets += [named[key] for key in ("knots", "levels", "values", "bins") if key in named]
    is_literal = all(isinstance(values, ast.List | ast.Tuple) for values in sets)
    return is_known and is_literal and all(map(_is_rowwise, arguments))
