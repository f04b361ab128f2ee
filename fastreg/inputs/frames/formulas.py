"""Parse formulas with formulaic."""

from __future__ import annotations

import re
from functools import cached_property, lru_cache
from importlib.util import find_spec
from typing import Any

from fastreg.core.extras import require

_NAME = r"\s*[^\W\d]\w*\s*"


class Side:
    """The terms on one side of a formula's tilde."""

    def __init__(self, terms: tuple[Any, ...]) -> None:
        self.terms = terms

    @cached_property
    def has_intercept(self) -> bool:
        return any(map(_is_constant, self.terms))

    @cached_property
    def factors(self) -> list[Any]:
        return [factor for term in self.terms if not _is_constant(term) for factor in term.factors]

    @cached_property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(name for f in self.factors for name in factor_variables(f)))

    @cached_property
    def is_plain(self) -> bool:
        """Whether every term is just a column."""
        lookups = all(factor.eval_method.value == "lookup" for factor in self.factors)
        return lookups and all(len(term.factors) == 1 for term in self.terms)

    def without_intercept(self) -> Side:
        return Side(tuple(term for term in self.terms if not _is_constant(term)))


class _Sum(Side):
    """A mere sum of columns. Importing formulaic takes longer than most fits, so that waits until
    one of them turns out to need coding."""

    def __init__(self, names: list[str], *, has_intercept: bool) -> None:
        self.variables, self.has_intercept, self.is_plain = names, has_intercept, True

    @cached_property
    def terms(self) -> tuple[Any, ...]:  # type: ignore[override]
        return _parse_any(" + ".join([f"~ {self.has_intercept:d}", *self.variables]), ())[1].terms

    def without_intercept(self) -> Side:
        return _Sum(self.variables, has_intercept=False)


class OnPart(str):
    """A formula on a part of a table, whose other parts may bring other levels."""


@lru_cache(maxsize=128)
def parse(formula: str, available: tuple[str, ...] = ()) -> tuple[Side, Side]:
    """The response, which may have no terms, and the predictors. A dot means all `available`."""
    if re.fullmatch(rf"({_NAME})?~{_NAME}(\+{_NAME})*", formula) and find_spec("formulaic"):
        left, right = (list(dict.fromkeys(re.findall(r"\w+", s))) for s in formula.split("~"))
        return _Sum(left, has_intercept=False), _Sum(right, has_intercept=True)
    return _parse_any(formula, available)


def _parse_any(formula: str, available: tuple[str, ...]) -> tuple[Side, Side]:
    formulaic = require("formulaic", "frames", "a formula")
    if "~" not in formula:
        raise ValueError(f"the formula {formula!r} needs a '~', as in 'y ~ x1 + x2'")
    if re.search(r"[-*/:^]", _outside_brackets(formula.partition("~")[0])):
        raise ValueError(
            f"in {formula!r}, arithmetic on the response goes inside I(), as in I(y - z)"
        )
    try:
        parsed = formulaic.Formula(
            formula, _context={"__formulaic_variables_available__": available}
        )
        sides = (parsed.lhs, parsed.rhs) if hasattr(parsed, "lhs") else ((), parsed)
        if not all(isinstance(side, formulaic.SimpleFormula) for side in sides if side != ()):
            raise ValueError("'|' has no meaning here; for a fit per group, pass by=")
        left, right = (Side(tuple(side)) for side in sides)
        _ = left.variables, right.variables  # parses the Python inside
    except (formulaic.errors.FormulaicError, SyntaxError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        if "Missing operator" in reason:
            reason += " A name with spaces goes in back quotes."
        raise ValueError(f"cannot read the formula {formula!r}: {reason}") from None
    return left, right


@lru_cache(maxsize=1024)
def factor_variables(factor: Any) -> list[str]:
    """The columns that one factor of a term reads."""
    import ast

    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.code import sanitize_variable_names

    if factor.eval_method.value != "python":
        return [factor.expr] if factor.eval_method.value == "lookup" else []
    quoted: dict[str, str] = {}
    nodes = list(ast.walk(ast.parse(sanitize_variable_names(factor.expr, {}, quoted), mode="eval")))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    functions = {call.func for call in calls}
    # A column may share a transform's name, as `scale` does, so only their use tells them apart.
    functions |= {
        n.value
        for n in nodes
        if isinstance(n, ast.Attribute) and getattr(n.value, "id", "") in TRANSFORMS
    }
    functions |= {
        arg for call in calls if getattr(call.func, "id", "") == "C" for arg in call.args[1:]
    }
    names = [
        quoted.get(n.id, n.id) for n in nodes if isinstance(n, ast.Name) and n not in functions
    ]
    return names + [ast.literal_eval(c.args[0]) for c in calls if getattr(c.func, "id", "") == "Q"]


def _outside_brackets(text: str) -> str:
    """Without back-quoted names, calls and braces. Bare parentheses hide nothing."""
    return re.sub(r"`[^`]*`|\w\(.*\)|\{.*\}", "", text)


def _is_constant(term: Any) -> bool:
    return all(factor.eval_method.value == "literal" for factor in term.factors)
