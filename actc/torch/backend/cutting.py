"""Cuts an ATen graph into as few kernels as it can, with what PyTorch must run between them.

A view belongs to no kernel. Each kernel that reads it traces it from its base, and PyTorch takes it again
wherever it is needed outside. So no view is copied, and tensors share memory as they do in eager mode.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from actc.torch.backend import sizes
from actc.torch.backend.interpreting import example_of, has_rule, tensors_of
from actc.torch.backend.segments import Plan, Segment
from actc.torch.tensors import numpy_dtype

_MOST_NODES = 2000
"""In one kernel, so that its trace stays within the limit on operations."""
_DROPPED = ("aten._assert_tensor_metadata.default",)
_ABOUT_SIZES = ("aten._assert_scalar", "aten.sym_constrain_range")


def _is_for_python(node: Node) -> bool:
    """Whether it computes no tensor, so that there is nothing to compile."""
    is_number = isinstance(example_of(node), (*sizes.SYMBOLIC, int, float))
    is_bookkeeping = node.target is operator.getitem or str(node.target).startswith(_ABOUT_SIZES + _DROPPED)
    return node.op != "call_function" or is_number or is_bookkeeping


def _objection(tensor: torch.Tensor) -> str | None:
    if not (tensor.is_cpu or tensor.is_cuda):
        return f"on {tensor.device.type}"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return "of a tensor that is not strided"
    try:
        numpy_dtype(tensor.dtype)
    except ModuleNotFoundError as error:
        return str(error)
    except Exception:  # NumPy has no such type.
        return f"of {tensor.dtype}"
    return None


def _device(node: Node) -> torch.device | None:
    return next((x.device for x in tensors_of([node])), None)


def _crossing(node: Node) -> str | None:
    """A kernel on a GPU can take single numbers from the CPU."""
    sources = {x.device for x in tensors_of(node.all_input_nodes) if x.ndim or not x.is_cpu}
    return "between devices" if sources - {_device(node)} and _device(node) is not None else None


def plainly_lacking(graph: Graph) -> dict[Node, str]:
    """The nodes that PyTorch must run, as far as shows without tracing. Each has a reason, or ''."""
    found: dict[Node, str] = {}
    for node in (node for node in graph.nodes if not _is_for_python(node)):
        objections = filter(
            None, [*map(_objection, tensors_of([node, *node.all_input_nodes])), _crossing(node)]
        )
        if (reason := next(objections, None) if has_rule(node) else "") is not None:
            found[node] = reason
    return found


@dataclass(eq=False)
class _Group:
    nodes: dict[Node, None] = field(default_factory=dict[Node, None])


class _Cutter:
    def __init__(self, module: GraphModule, lacking: Mapping[Node, str], freezes: bool) -> None:
        self._module, self._lacking, self._freezes = module, lacking, freezes
        self._places = {node: at for at, node in enumerate(module.graph.nodes)}
        self._steps: list[Node | _Group] = []
        self._group_of: dict[Node, _Group] = {}
        self._views: set[Node] = set()
        self._sources: dict[Any, tuple[Node, int | None]] = {}
        """For each symbol, a number that it equals, or a tensor and its axis."""
        self._derived: set[Node] = set()
        """The integers that follow from the symbols, and so need no tensor."""
        self._graph, self._outer = Graph(), dict[Node, Node]()

    def cut(self) -> GraphModule:
        self._assign()
        plans = {step: self._plan(step) for step in self._steps if isinstance(step, _Group)}
        wanted = [x for plan in plans.values() for x in plan.inputs]
        wanted += [x for step in self._steps if isinstance(step, Node) for x in step.all_input_nodes]
        wanted += [node for node, _ in self._sources.values()]
        for node in sorted(self._bases(wanted) & self._group_of.keys(), key=self._places.__getitem__):
            plans[self._group_of[node]].outputs.append(node)
        for step in self._steps:
            if isinstance(step, _Group):
                self._call(plans[step])
            else:
                self._outer[step] = self._graph.node_copy(step, self._outside)
        return GraphModule(self._module, self._graph)

    def _assign(self) -> None:
        """A node joins the open group. One for PyTorch goes before that, unless it needs the group's results."""
        group = _Group()
        for node in self._module.graph.nodes:
            new_symbols = sizes.symbols_in_shapes(example_of(node)) - self._sources.keys()
            if str(node.target) in _DROPPED:
                continue
            if self._is_derived(node):
                self._derived.add(node)
            elif self._is_view(node):
                self._views.add(node)
            elif node.target is operator.getitem and node.args[0] in self._group_of:
                self._join(node, self._group_of[node.all_input_nodes[0]])
            elif node in self._lacking or _is_for_python(node):
                if node.op == "output" or self._bases(node.all_input_nodes) & group.nodes.keys():
                    group = self._close(group)
                self._steps.append(node)
            else:
                if group.nodes and _device(node) != _device(next(iter(group.nodes))):
                    group = self._close(group)
                self._join(node, group)
                if new_symbols or len(group.nodes) >= _MOST_NODES:  # The data decide its size.
                    group = self._close(group)
            self._note_symbols(node)

    def _join(self, node: Node, group: _Group) -> None:
        self._group_of[node], group.nodes[node] = group, None

    def _close(self, group: _Group) -> _Group:
        self._steps += [group] if group.nodes else []
        return _Group()

    def _is_derived(self, node: Node) -> bool:
        example = example_of(node)
        is_integer = node.op == "call_function" and isinstance(example, torch.SymInt | int)
        is_integer &= not isinstance(example, bool)
        return is_integer and sizes.formula_of(example).free_symbols <= self._sources.keys()

    def _is_view(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self._views
        is_foreseen = sizes.symbols_in_shapes(example_of(node)) <= self._sources.keys()
        return getattr(node.target, "is_view", False) and is_foreseen and node not in self._lacking

    def _note_symbols(self, node: Node) -> None:
        example = example_of(node)
        if isinstance(example, torch.SymInt | torch.Tensor):
            found = enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
            for axis, size in found:
                if (formula := sizes.formula_of(size)).is_Symbol:
                    self._sources.setdefault(formula, (node, axis))

    def _bases(self, nodes: Iterable[Node]) -> set[Node]:
        """What must have been computed for PyTorch to have these."""
        found, waiting = set[Node](), list(nodes)
        while waiting:
            if (node := waiting.pop()) in self._views:
                waiting += node.all_input_nodes
            elif node not in self._derived:
                found.add(node)
        return found

    def _plan(self, group: _Group) -> Plan:
        nodes, read = set(group.nodes), set[Node]()
        waiting = [x for node in nodes for x in node.all_input_nodes]
        while waiting:
            if (node := waiting.pop()) in self._views and node not in nodes:
                nodes.add(node)
                waiting += node.all_input_nodes
            elif node not in nodes:
                read.add(node)
        in_shapes = sizes.symbols_in_shapes(list(map(example_of, nodes | read)))
        symbols = [
            x for x, (source, _) in self._sources.items() if x in in_shapes and source not in group.nodes
        ]

        def is_size(node: Node) -> bool:
            example = example_of(node)
            return isinstance(example, torch.SymInt) and example.node.expr.free_symbols <= set(symbols)

        inputs = (node for node in read if not is_size(node))
        return Plan(
            sorted(nodes, key=self._places.__getitem__),
            symbols,
            sorted(inputs, key=self._places.__getitem__),
            [],
        )

    def _symbol(self, symbol: Any) -> Node:
        node, axis = self._sources[symbol]
        found = self._outside(node)
        return found if axis is None else self._graph.call_method("size", (found, axis))

    def _outside(self, node: Node) -> Node:
        """The node of the new graph that has its value."""
        if node in self._derived and node not in self._outer:
            formula = sizes.formula_of(example_of(node))
            symbols = list(formula.free_symbols)

            def size(*values: int) -> int:
                return sizes.evaluate(formula, dict(zip(symbols, values, strict=True)))

            self._outer[node] = self._graph.call_function(size, tuple(map(self._symbol, symbols)))
        elif node not in self._outer:
            self._outer[node] = self._graph.node_copy(node, self._outside)
        return self._outer[node]

    def _call(self, plan: Plan) -> None:
        arguments = *map(self._symbol, plan.symbols), *map(self._outside, plan.inputs)
        results = self._graph.call_function(Segment(plan, self._freezes), arguments)
        for at, node in enumerate(plan.outputs):
            self._outer[node] = self._graph.call_function(operator.getitem, (results, at))


def cut(module: GraphModule, lacking: Mapping[Node, str], freezes: bool) -> GraphModule:
    """The same function, in which all but the lacking nodes are calls of kernels."""
    return _Cutter(module, lacking, freezes).cut()
