"""Functions on trees of arrays, such as a model's weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.trace import located
from actc.runtime.frozen import frozen_copy, is_frozen


def freeze(tree: Any) -> Any:
    """The same tree with read-only copies of its arrays, which kernels may keep packed while they live."""
    copies: dict[int, np.ndarray] = {}  # Tied weights stay one array.

    def frozen(leaf: Any) -> Any:
        if not issubclass(type(leaf), np.ndarray) or is_frozen(leaf):
            return leaf
        if id(leaf) not in copies:
            copies[id(leaf)] = frozen_copy(dtypes.as_array(leaf))
        return copies[id(leaf)]

    return trees.map_leaves(frozen, tree)


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """A tree like the first, of `fn` on each of its leaves and on what stands there in the others."""
    leaves, structure = trees.flatten(tree)
    columns = [leaves]
    for other in rest:
        if (found := trees.leaves_like(structure, other)) is None:
            given = trees.describe(trees.flatten(other)[1])
            raise ValueError(located(f"tree_map needs trees like {trees.describe(structure)}, not {given}"))
        columns.append(found)
    return trees.unflatten(structure, [fn(*row) for row in zip(*columns, strict=True)])
