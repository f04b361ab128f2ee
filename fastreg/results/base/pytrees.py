"""Results as JAX pytrees, whether JAX is imported before they are made or after."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_kinds: set[type] = set()


def register(kind: type) -> None:
    """Make a pytree of a class whose `__reduce__` gives (arrays by name, *hashable metadata)."""
    if kind in _kinds:
        return
    _kinds.add(kind)
    if sys.modules.get("jax") is not None:
        _register_now(kind)
    elif _AwaitJax not in sys.meta_path:
        sys.meta_path.insert(0, _AwaitJax)


class _AwaitJax:
    """Finds JAX as Python would, and registers the waiting classes once it has loaded."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name) if name == "jax" else None
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_register(module: Any) -> None:
            waiting = list(_kinds)
            load(module)
            sys.meta_path.remove(_AwaitJax)
            for kind in waiting:
                _register_now(kind)

        spec.loader.exec_module = load_and_register
        return spec


def _register_now(kind: type) -> None:
    import jax

    def flatten(result: Any) -> tuple[list[Any], tuple[Any, ...]]:
        fields, *metadata = result.__reduce__()[1]
        names = tuple(sorted(fields))
        return [fields[name] for name in names], (names, *metadata)

    def unflatten(metadata: tuple[Any, ...], leaves: Any) -> Any:
        return kind(dict(zip(metadata[0], leaves, strict=True)), *metadata[1:])

    jax.tree_util.register_pytree_node(kind, flatten, unflatten)
