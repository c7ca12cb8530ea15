"""The table of rules, and what a rule is told.

A rule takes an `Out`, and then the operator's arguments with their defaults filled in. Tensors are traced
arrays, which it must not write to. It need not round its results to their types, nor heed strides.
A rule that raises leaves its operator to PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from actc.frontend.numpy.table import numpy
from actc.frontend.transforms import vjp
from actc.torch.tensors import numpy_dtype

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)
_TOLD_BY_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


class Lacking(Exception):
    """A rule does not cover these arguments."""


@dataclass(frozen=True)
class Out:
    """What PyTorch says that a call gives."""

    example: Any
    """A fake tensor, or several."""
    operands: Sequence[Any]
    """The call's own arguments, with fake tensors."""
    size_of: Callable[[Any], Any]
    """One of PyTorch's sizes, as the trace has it."""
    seed: Any
    freezes: bool = False
    """Whether the parameters are packed once, so that how they lie does not matter."""

    @property
    def first(self) -> torch.Tensor:
        return self.example if isinstance(self.example, torch.Tensor) else self.example[0]

    @property
    def dtype(self) -> np.dtype:
        return numpy_dtype(self.first.dtype)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.shape_of(self.first)

    def shape_of(self, example: torch.Tensor) -> tuple[Any, ...]:
        return tuple(map(self.size_of, example.shape))

    def require_one_type(self) -> None:
        """PyTorch's tracing lets a product of two types pass, and its own operator then raises."""
        if len({x.dtype for x in self.operands if isinstance(x, torch.Tensor)}) > 1:
            raise Lacking("of tensors of two types")

    def widened(self, x: Any) -> Any:
        """An operand in the type that PyTorch computes the result in."""
        return converted(x, wide(self.dtype))


def wide(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype.name in ("float16", "bfloat16") else dtype


def converted(x: Any, dtype: np.dtype) -> Any:
    if x is None or (type(x) in (int, float) and dtype.kind in "fc"):
        return x
    x = numpy.asarray(x)
    loses_imaginary_part = x.dtype.kind == "c" and dtype.kind not in "cb"
    return (x.real if loses_imaginary_part else x).astype(dtype, copy=False)


def cotangents(function: Callable[..., Any], cotangent: Any, *operands: Any) -> tuple[Any, ...]:
    """actc's own reverse pass, which is accurate where PyTorch's formula may not be."""
    value, pullback = vjp(function, *(converted(x, wide(x.dtype)) for x in operands))
    return pullback(cotangent.astype(value.dtype, copy=False))


class Table(dict[str, Rule]):
    """By an operator's name, as in `sum`, or by that of one overload, as in `max.dim`."""

    @staticmethod
    def joined(tables: Iterable[Table]) -> Table:
        return Table({name: rule for table in tables for name, rule in table.items()})

    def __call__(self, names: str) -> Callable[[R], R]:
        def register(rule: R) -> R:
            self.update(dict.fromkeys(names.split(), rule))
            return rule

        return register

    def find(self, operator: Any) -> Rule | None:
        if getattr(operator, "namespace", None) not in ("aten", "prims"):
            return None
        name = str(operator).removeprefix("aten.")
        return self.get(name) or self.get(name.rpartition(".")[0])


def all_arguments(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """In the order of the schema, without those that only describe the result."""
    return [
        args[at] if at < len(args) else kwargs.get(parameter.name, parameter.default_value)
        for at, parameter in enumerate(operator._schema.arguments)
        if parameter.name not in _TOLD_BY_RESULT
    ]
