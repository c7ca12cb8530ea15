"""Some nodes of a graph as one kernel, and as a function of tensors."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from actc.dialects.symbolic import Expr, expr, symbol
from actc.frontend.calls.arguments import Arguments
from actc.frontend.calls.program import Program
from actc.frontend.kernel import Kernel
from actc.frontend.numpy.libraries.generators import default_rng
from actc.lowering.cuda.coverage import NotCovered
from actc.runtime import shim
from actc.torch import gpu
from actc.torch.backend import sizes
from actc.torch.backend.aten import drawing
from actc.torch.backend.freezing import frozen_array
from actc.torch.backend.interpreting import Interpreter, example_of, tensors_of
from actc.torch.calls import as_guest
from actc.torch.tensors import as_array, as_tensor


class RulesFailed(Exception):
    def __init__(self, lacking: dict[Node, str]) -> None:
        self.lacking = lacking


@dataclass
class Plan:
    nodes: list[Node]
    """In order, with the views that they read."""
    symbols: list[Any]
    """The sizes that may change from call to call."""
    inputs: list[Node]
    outputs: list[Node]


def _order(node: Node) -> list[int] | None:
    """How a tensor's axes lie in memory, unless it is row-major. Kernels take and give them in that order."""
    example = example_of(node)
    order = sizes.memory_order(example) if isinstance(example, torch.Tensor) else []
    return None if order == sorted(order) else order


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _in_order(x: Any, order: list[int] | None) -> Any:
    return x if order is None else x.transpose(order)


class _SymbolicKernel(Kernel):
    """Its sizes are symbolic where PyTorch's are. Each comes first, as the length of an empty array."""

    _compiles_control = False

    def __init__(self, function: Any, symbols: Sequence[Any], shapes: dict[int, list[Any]]) -> None:
        super().__init__(function, stabilize=True)
        self._symbols, self._shapes = symbols, shapes

    def _new_program(self, arguments: Arguments, family: Any, shapes: dict[int, tuple[int, ...]]) -> Program:
        names = {at: f"n{at}" for at in range(len(self._symbols)) if at in shapes}
        known = {self._symbols[at]: symbol(name) for at, name in names.items()}
        values = {name: shapes[at][1] for at, name in names.items()}

        def dim(at: int, axis: int, size: int) -> Expr:
            formulas = self._shapes.get(at, ())
            found = sizes.as_expr(formulas[axis], known) if axis < len(formulas) else None
            return found if found is not None and found.evaluate(values) == size else expr(size)

        dims = {at: tuple(dim(at, *pair) for pair in enumerate(shape)) for at, shape in shapes.items()}
        return self._program(arguments, dims, values)


class Segment:
    """Takes the values of the plan's symbols, and then those of its inputs."""

    def __init__(self, plan: Plan, freezes: bool) -> None:
        self._gpu = next((x.device for x in tensors_of(plan.nodes) if gpu.holds(x)), None)
        self.__name__, self._plan, self._freezes = "actc_kernel", plan, freezes and self._gpu is None
        self._input_orders, self._output_orders = (
            list(map(_order, plan.inputs)),
            list(map(_order, plan.outputs)),
        )
        self._output_inverses = [order and _inverse(order) for order in self._output_orders]
        self._draws = any(drawing.rules.find(node.target) for node in plan.nodes)
        self._lacking: dict[Node, str] = {}
        shapes = {at: [sizes.formula_of(0), name] for at, name in enumerate(plan.symbols)}
        for at, (node, order) in enumerate(zip(plan.inputs, self._input_orders, strict=True), len(shapes)):
            if isinstance(example := example_of(node), torch.Tensor):
                axes = order or range(example.ndim)
                shapes[at] = [
                    sizes.formula_of(part[axis])
                    for part in (example.shape, example.stride())
                    for axis in axes
                ]

        def graph(*arguments: Any) -> Any:
            return self._trace(arguments)

        self.kernel = _SymbolicKernel(graph, plan.symbols, shapes)
        weakref.finalize(self, shim.forget_guests).atexit = False

    def _trace(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        plan, count = self._plan, len(self._plan.symbols)
        lengths = [x.shape[1] if x.ndim else operator.index(x) for x in arguments[:count]]
        given = zip(plan.inputs, arguments[count:], self._input_orders, strict=False)
        interpreter = Interpreter(
            {node: _in_order(x, order and _inverse(order)) for node, x, order in given},
            dict(zip(plan.symbols, lengths, strict=True)),
            default_rng(arguments[-1]) if self._draws else None,
            self._freezes,
        )
        self._lacking = interpreter.lacking
        for node in plan.nodes:
            interpreter.run(node)
        if self._lacking:
            raise RulesFailed(self._lacking)
        return tuple(map(_in_order, map(interpreter.values.get, plan.outputs), self._output_orders))

    def _passed(self, value: Any, order: list[int] | None) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if self._gpu is not None:
            return (value if order is None else value.permute(order)).contiguous()
        if self._freezes and isinstance(value, torch.nn.Parameter) and value.ndim:
            return frozen_array(value, order)
        return _in_order(as_array(value), order)

    def __call__(self, *given: Any) -> list[torch.Tensor]:
        count = len(self._plan.symbols)
        arguments = [np.empty((0, size), bool) if size >= 0 else size for size in given[:count]]
        arguments += map(self._passed, given[count:], self._input_orders)
        if self._draws:
            seed = torch.empty((), dtype=torch.int64, device=self._gpu or "cpu").random_()
            arguments.append(self._passed(seed, None))
        try:
            if self._gpu is not None:
                pairs = zip(gpu.call(self.kernel, arguments, self._gpu), self._output_inverses, strict=True)
                return [y if order is None else y.permute(order) for y, order in pairs]
            results = as_guest(self.kernel, *arguments)
        except NotCovered as error:  # Only a reverse pass has shown it, so its node is not known.
            raise RulesFailed(dict.fromkeys(self._plan.nodes, str(error).partition("\n")[0])) from None
        except Exception:
            if self._lacking:
                raise RulesFailed(self._lacking) from None
            raise
        return list(map(as_tensor, map(_in_order, results, self._output_inverses)))
