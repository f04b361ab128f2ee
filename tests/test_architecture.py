"""Imports flow one way."""

import re
from pathlib import Path

import pytest

import fastreg

MAY_IMPORT = {
    "core": set(),
    "engines": {"core"},
    "models": {"core"},
    "inputs": {"core", "engines"},
    "results": {"core", "engines", "inputs"},
    "api": {"core", "engines", "inputs", "models", "results"},
    "cli": {"core", "engines", "inputs", "results", "api"},
}
PACKAGE = Path(fastreg.__file__).parent


@pytest.mark.parametrize(
    "layer", [path.parent.name for path in sorted(PACKAGE.glob("*/__init__.py"))]
)
def test_layer_imports_only_those_below(layer):
    source = "".join(path.read_text(encoding="utf-8") for path in (PACKAGE / layer).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) fastreg(?:\.| import )(\w+)", source))
    assert imported & MAY_IMPORT.keys() <= MAY_IMPORT[layer] | {layer}
