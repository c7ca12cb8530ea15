"""Puts actc's reverse passes in place of those of PyTorch's that start from a result.

`sigmoid_backward(dy, y)` is `dy * y * (1 - y)`, which is 0 once y has rounded to 1. It becomes
`pullback(sigmoid, [x], [0], dy)`, which differentiates the rule for `sigmoid` at x.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from actc.torch.backend.aten.table import all_arguments


class _Reverse(NamedTuple):
    saved: int
    """Which of its arguments is a result of the forward operator."""
    operands: tuple[int, ...]
    """The forward arguments that its results are the cotangents of."""


_REVERSES = {
    "sigmoid_backward": _Reverse(1, (0,)),
    "tanh_backward": _Reverse(1, (0,)),
    "_softmax_backward_data": _Reverse(1, (0,)),
    "_log_softmax_backward_data": _Reverse(1, (0,)),
    "native_layer_norm_backward": _Reverse(3, (0, 2, 3)),
    "native_group_norm_backward": _Reverse(2, (0, 1, 2)),
    "native_batch_norm_backward": _Reverse(5, (0, 1, 2)),
    "max_pool2d_with_indices_backward": _Reverse(7, (0,)),
    "max_pool3d_with_indices_backward": _Reverse(7, (0,)),
    "_scaled_dot_product_flash_attention_for_cpu_backward": _Reverse(5, (0, 1, 2)),
}
REPLACED = frozenset(_REVERSES)
FORWARD = "actc_forward"
"""Where a pullback's node keeps the forward operator's fake results."""
_BATCH_NORM = "_native_batch_norm_legit_functional"


def name_of(node: Node) -> str:
    is_aten = getattr(node.target, "namespace", None) == "aten"
    return str(node.target).split(".")[1] if is_aten else ""


def pullback(forward: Any, arguments: list[Any], places: list[int], dy: torch.Tensor) -> list[torch.Tensor]:
    """The cotangents of the arguments at the places, from that of the operator's first result.

    This body runs only where the operator is left to PyTorch."""
    names = [p.name for p in forward._schema.arguments if p.name != "dtype"]

    def first_result(*chosen: torch.Tensor) -> torch.Tensor:
        given = dict(enumerate(arguments)) | dict(zip(places, chosen, strict=True))
        y = forward(**dict(zip(names, given.values(), strict=True)))
        return y if isinstance(y, torch.Tensor) else y[0]

    return list(torch.func.vjp(first_result, *(arguments[at] for at in places))[1](dy))


def _producer(node: Any) -> Node | None:
    while isinstance(node, Node) and (
        node.target is operator.getitem or name_of(node) in ("alias", "detach")
    ):
        node = node.args[0]
    return node if isinstance(node, Node) and name_of(node) else None


def _is_reverse_of(node: Node, forward: Node) -> bool:
    stem = name_of(node).partition("_backward")[0].lstrip("_")
    example = node.args[0].meta["val"]  # pyright: ignore
    result = tree_leaves(forward.meta["val"])[0]
    is_broadcast = example.ndim != result.ndim or not statically_known_true(
        sym_eq(example.shape, result.shape)
    )
    return (
        stem in name_of(forward)
        and (example.is_cpu or example.is_cuda)
        and example.is_floating_point()
        and not is_broadcast
    )


def _base(node: Any) -> Any:
    while node.target is operator.getitem or getattr(node.target, "is_view", False):
        node = node.args[0]
    return node


def _own_copy(graph: Graph, operand: Node, forward: Node) -> Node:
    """Eager mode would not have saved the operand, so the user may write to it, if the user has it."""
    outputs = {_base(node) for node in graph.output_node().all_input_nodes}
    if _base(operand).op != "placeholder" and _base(operand) not in outputs:
        return operand
    with graph.inserting_before(forward):
        copy = graph.call_function(torch.ops.aten.clone.default, (operand,))
    copy.meta = forward.meta | {"val": operand.meta["val"].clone(), "recompute": CheckpointPolicy.MUST_SAVE}
    return copy


def _replace(graph: Graph, node: Node, forward: Node, reverse: _Reverse) -> None:
    target: Any = forward.target
    arguments = all_arguments(target, forward.args, forward.kwargs)
    if name_of(forward) == _BATCH_NORM:  # Its own running statistics will have been written to.
        arguments[3:5] = [] if (is_training := arguments[5]) else node.args[3:5]
        target = torch.ops.aten._native_batch_norm_legit.no_stats if is_training else target
    if reverse.saved == 1:
        arguments[0] = _own_copy(graph, arguments[0], forward)
    is_single = isinstance(node.meta["val"], torch.Tensor)
    results = {node: 0} if is_single else {user: user.args[1] for user in node.users if user.users}
    places = [reverse.operands[at] for at in results.values()]  # pyright: ignore
    with graph.inserting_before(node):
        made = graph.call_function(pullback, (target, arguments, places, node.args[0]))
        examples = {"val": [result.meta["val"] for result in results], FORWARD: forward.meta["val"]}
        made.meta = node.meta | examples
        for at, result in enumerate(results):
            item = graph.call_function(operator.getitem, (made, at))
            item.meta = dict(result.meta)
            result.replace_all_uses_with(item)


def use_own_reverses(graph: Graph) -> None:
    for node in list(graph.nodes):
        reverse = _REVERSES.get(name_of(node))
        forward = reverse and _producer(node.args[reverse.saved])
        if reverse and forward and _is_reverse_of(node, forward):
            _replace(graph, node, forward, reverse)
    graph.eliminate_dead_code()
