"""Results as JAX pytrees."""

import sys
from typing import Any

_registered: set[type] = set()


def register(kind: type) -> None:
    """Make a pytree of a class whose `__reduce__` gives (arrays by name, *hashable metadata)."""
    if kind in _registered or "jax" not in sys.modules:
        return
    import jax

    def flatten(result: Any) -> tuple[list[Any], tuple[Any, ...]]:
        fields, *metadata = result.__reduce__()[1]
        names = tuple(sorted(fields))
        return [fields[name] for name in names], (names, *metadata)

    def unflatten(metadata: tuple[Any, ...], leaves: Any) -> Any:
        return kind(dict(zip(metadata[0], leaves, strict=True)), *metadata[1:])

    _registered.add(kind)
    jax.tree_util.register_pytree_node(kind, flatten, unflatten)
