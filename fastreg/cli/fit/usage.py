"""The part that each column plays, from the formula and the flags."""

import argparse
import re
from enum import Enum, auto
from typing import NamedTuple

from fastreg.inputs.frames.formulas import factor_variables, parse

_THE_REST = "\0"  # what a formula's dot stands for, until the header is read
_NAME = r"\s*[^\W\d]\w*\s*"


class Role(Enum):
    KEY = auto()
    PREDICTOR = auto()
    FACTOR = auto()
    OUTCOME = auto()  # a number, or one of two labels
    NUMBER = auto()
    TIME = auto()


LABELS = (Role.KEY, Role.FACTOR)


class Usage(NamedTuple):
    """How a command uses columns.

    Attributes:
        roles: A column with two parts to play is typed for the later `Role`.
        has_dot: Whether every other column is a predictor.
        terms: The columns that each predicting term reads.
        response: Its name, if the formula is a mere sum of columns that no flag names. Such a
            formula needs no formulaic, whose import takes longer than most fits.
    """

    roles: dict[str, Role]
    has_dot: bool
    terms: list[list[str]]
    response: str | None


def usage_of(options: argparse.Namespace) -> Usage:
    names: dict[Role, list[str]] = {
        Role.KEY: [*(options.by or ()), options.cluster],
        Role.PREDICTOR: [],
        Role.FACTOR: [],
        Role.OUTCOME: [],
        Role.NUMBER: [options.weights, options.offset],
        Role.TIME: [options.time],
    }
    is_binary = options.model == "logistic" or options.family == "binomial"
    responses = names[Role.OUTCOME if is_binary else Role.NUMBER]
    responses += options.responses or ()
    flagged = {name for group in names.values() for name in group}
    words = re.findall(r"\w+", options.formula)
    is_sum = re.fullmatch(rf"{_NAME}~{_NAME}(\+{_NAME})*", options.formula)
    if is_sum and len(set(words) - flagged) == len(words) and not options.responses:
        response, terms = words[0], [[word] for word in words[1:]]
        names[Role.PREDICTOR] = words
        responses.append(response)
    else:
        left, right = parse(options.formula, (_THE_REST,))
        response = None
        terms = [[n for f in t.factors for n in factor_variables(f)] for t in right.terms]
        declared = [f for f in right.factors if re.fullmatch(r"C\((\w+|`[^`]+`)(,.*)?\)", f.expr)]
        names[Role.PREDICTOR] = [*left.variables, *right.variables]
        names[Role.FACTOR] = [factor_variables(factor)[0] for factor in declared]
        responses += left.variables if left.is_plain else []
    roles = {name: role for role in Role for name in names[role] if name is not None}
    return Usage(roles, roles.pop(_THE_REST, None) is not None, terms, response)
