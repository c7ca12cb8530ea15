"""Traces nodes of an ATen graph, each by its rule."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_leaves

from actc.dialects import act
from actc.dialects.locations import Line, location_of
from actc.frontend.numpy.table import numpy
from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.trace import current, place
from actc.frontend.tracing.traced import Traced
from actc.lowering.cuda.coverage import uncovered
from actc.passes.rewriter import ancestors
from actc.torch import gpu
from actc.torch.backend import sizes
from actc.torch.backend.aten import RULES
from actc.torch.backend.aten.table import Lacking, Out, all_arguments, converted, cotangents
from actc.torch.backend.pullbacks import FORWARD, pullback
from actc.torch.tensors import numpy_dtype

_FRAME = re.compile(r'File "(.*)", line (\d+), in (\S+)')


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def tensors_of(nodes: Iterable[Node]) -> list[torch.Tensor]:
    return [x for node in nodes for x in tree_leaves(example_of(node)) if isinstance(x, torch.Tensor)]


def has_rule(node: Node) -> bool:
    return node.target is pullback or RULES.find(node.target) is not None


def frame_of(node: Node) -> tuple[str, int, str] | None:
    """The innermost line of the model that led to a node."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0] + "/")] or frames
    return (own[-1][0], int(own[-1][1]), own[-1][2]) if own else None


class Interpreter:
    def __init__(self, values: dict[Node, Any], symbols: dict[Any, Any], seed: Any, freezes: bool) -> None:
        self.values, self._symbols, self._seed, self._freezes = values, symbols, seed, freezes
        self._covered: set[object] = set()
        self.lacking: dict[Node, str] = {}
        """The nodes whose rules have failed, and why. Zeros stand in for them, so that one trace finds all."""

    def size_of(self, size: Any) -> Any:
        return size if type(size) is int else sizes.evaluate(sizes.formula_of(size), self._symbols)

    def run(self, node: Node) -> None:
        trace, frame = current(), frame_of(node)
        checks = len(trace.failures)
        if frame:
            trace.builder.location = location_of(Line(*frame[:2]))
        try:
            self.values[node] = self._conformed(self._result(node), example_of(node))
            if any(map(gpu.holds, tensors_of([node]))):
                self._require_coverage(self.values[node])
        except Exception as error:
            self.lacking[node] = str(error).partition("\n")[0]
            self.values[node] = self._zeros(example_of(node))
        if frame is None:
            return
        for at, failure in enumerate(trace.failures[checks:], checks):
            text = failure.text + place(*frame)
            trace.failures[at] = failure._replace(arguments=(text,), needs_callers_line=False)

    def _require_coverage(self, result: Any) -> None:
        """A GPU's products are PyTorch's, even those that actc would make plain sums of."""
        roots = [
            x.term.value for x in (result if isinstance(result, list) else [result]) if type(x) is Traced
        ]
        new = ancestors(roots, stop=self._covered)
        for op in (inner for outer in new for inner in outer.walk()):
            if what := "a matrix product" if isinstance(op, act.OPERATIONS["product"]) else uncovered(op):
                raise Lacking(f"on a GPU, as {what}")
        self._covered.update(value for op in new for value in op.results)

    def _value(self, node: Node) -> Any:
        return self.values[node] if node in self.values else self.size_of(example_of(node))

    def _result(self, node: Node) -> Any:
        args: Any = map_arg(node.args, self._value)
        if node.target is operator.getitem:
            if args[0][args[1]] is None:
                raise Lacking("for a result that is only meant for PyTorch's reverse pass")
            return args[0][args[1]]
        examples: Any = map_arg(node.args, example_of)
        if node.target is pullback:
            return self._pullback(examples[1], node.meta[FORWARD], *args)
        out = Out(example_of(node), examples, self.size_of, self._seed, self._freezes)
        arguments = all_arguments(node.target, args, dict(map_arg(node.kwargs, self._value)))
        return RULES.find(node.target)(out, *map(_as_list, arguments))  # pyright: ignore[reportOptionalCall]

    def _pullback(
        self, examples: Any, result: Any, forward: Any, arguments: Any, places: Sequence[int], dy: Any
    ) -> Any:
        out, rule = Out(result, examples, self.size_of, None), RULES.find(forward)

        def first_result(*chosen: Any) -> Any:
            given = dict(enumerate(arguments)) | dict(zip(places, chosen, strict=True))
            y = rule(out, *map(_as_list, given.values()))  # pyright: ignore[reportOptionalCall]
            return y[0] if isinstance(y, tuple) else y

        return cotangents(first_result, dy, *(arguments[at] for at in places))

    def _conformed(self, value: Any, example: Any) -> Any:
        """As a new array of PyTorch's type, so that nothing of NumPy's scalars and views is left."""
        if example is None or value is None:
            return None
        if not isinstance(example, torch.Tensor):
            return [self._conformed(*pair) for pair in zip(value, example, strict=True)]
        x = lift(converted(numpy.asarray(value), numpy_dtype(example.dtype)))
        is_foreseen = sizes.symbols_in_shapes(example) <= self._symbols.keys()
        if is_foreseen and x.shape != (shape := tuple(map(self.size_of, example.shape))):
            raise Lacking(f"since its rule gives the shape {x.shape}, and not {shape}")
        return Traced(x.term, x.dtype).as_array()

    def _zeros(self, example: Any) -> Any:
        if not isinstance(example, torch.Tensor):
            return example and [self._zeros(part) for part in example]
        unknown = sizes.symbols_in_shapes(example) - self._symbols.keys()
        symbols = self._symbols | dict.fromkeys(unknown, 2)
        shape = [sizes.evaluate(sizes.formula_of(size), symbols) for size in example.shape]
        return self._conformed(numpy.zeros(shape), example)


def _as_list(argument: Any) -> Any:
    return list(argument) if isinstance(argument, list | tuple) else argument
