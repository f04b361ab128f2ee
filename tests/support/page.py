"""The tables of docs/support.md. `python tests/test_support.py` writes them there."""

from pathlib import Path

from support.cells import refusal_of
from support.interfaces import INTERFACES
from support.layouts import LAYOUTS
from support.models import MODELS

PAGE = Path(__file__).parents[2] / "docs" / "support.md"
_MARK = "<!-- The rest is written by `python tests/test_support.py`. -->\n"


def current_page():
    lines = ["## Layouts", "", *_table(["layout", "the call"], LAYOUTS.items())]
    numbers = {}

    def shown(message):
        return "yes" if message is None else f"no [{numbers.setdefault(message, len(numbers) + 1)}]"

    for interfaces in _alike(
        INTERFACES, lambda name: tuple(_row(m, name) for m in MODELS)
    ).values():
        rows = _alike(MODELS, lambda model, interface=interfaces[0]: _row(model, interface))
        cells = [[f"`{'`, `'.join(models)}`", *map(shown, row)] for row, models in rows.items()]
        lines += [f"## {', '.join(interfaces)}", "", *_table(["model", *LAYOUTS], cells)]
    refusals = [(f"[{number}]", message) for message, number in numbers.items()]
    lines += ["## Refusals", "", *_table(["", "the error says"], refusals)]
    return "\n".join([PAGE.read_text(encoding="utf-8").partition(_MARK)[0] + _MARK, *lines])


def _row(model, interface):
    return tuple(refusal_of(model, layout, interface) for layout in LAYOUTS)


def _alike(names, key):
    groups = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return groups


def _table(head, rows):
    return [*(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows]), ""]
