import sys

import pytest

from fastreg.engines.symbolic import SymbolicNamespace
from fastreg.engines.symbols import Graph, TooLargeError


def test_a_product_that_exhausts_its_budget_frees_nothing_in_use():
    """NumPy's product of objects drops a reference there, and the interpreter later crashes."""
    xp = SymbolicNamespace(Graph())
    left, right = xp.inputs("left", (3, 2)), xp.inputs("right", (2, 1))
    first, second = (left[:2] @ right).flat
    xp.graph.budget = xp.graph.size
    with pytest.raises(TooLargeError):
        left @ right
    counts = sys.getrefcount(first), sys.getrefcount(second)
    assert counts[0] == counts[1]
