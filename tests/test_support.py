"""Every model, in every layout, on every back end: the reference's answer or a clear refusal."""

import inspect
import subprocess
import sys
from itertools import product

import pytest
from support.cells import check
from support.interfaces import INTERFACES
from support.layouts import LAYOUTS
from support.models import MODELS
from support.page import PAGE, current_page

import fastreg as fr


# In this order, neighbours share their kernels.
@pytest.mark.parametrize(("model", "layout", "interface"), [*product(MODELS, LAYOUTS, INTERFACES)])
def test_cell(model, layout, interface):
    for module in INTERFACES[interface].needs:
        pytest.importorskip(module)
    check(model, layout, interface)


def test_every_public_model_has_a_row():
    functions = filter(inspect.isfunction, (getattr(fr, name) for name in fr.__all__))
    assert {f.__name__ for f in functions if f.__module__.startswith("fastreg.api")} == {*MODELS}


def test_every_formula_names_its_extra():
    script = f"""
import sys
sys.path, sys.modules["formulaic"] = {sys.path}, None
import pandas, pytest
from support.models import MODELS
for name in MODELS.keys() - ["scan"]:
    with pytest.raises(ImportError, match="the 'frames' extra"):
        MODELS[name].call("y ~ x", pandas.DataFrame([[0, 1]], columns=["x", "y"]))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run python tests/test_support.py"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
