"""Python's operators and an array's methods, as calls of NumPy's functions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from actc.frontend.tracing.trace import current, located, refuse

_METHODS = """all any argmax argmin argpartition argsort clip cumprod cumsum diagonal dot max mean min prod put
nonzero ravel repeat round searchsorted squeeze std sum swapaxes take trace var""".split()
_BINARY_OPERATORS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "matmul": np.matmul, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift, "divmod": np.divmod,
}  # fmt: skip
_ONE_WAY_OPERATORS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip
PYTHON_OPERATORS: dict[np.ufunc, Callable[..., Any]] = {
    ufunc: getattr(operator, f"__{name}__", divmod)
    for name, ufunc in (_BINARY_OPERATORS | _ONE_WAY_OPERATORS).items()
}


class Operators:
    """Python's operators, as ufunc calls."""

    __hash__: Any = None
    if TYPE_CHECKING:  # Those that the rules use, of all that are defined below.
        __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __mod__ = __matmul__ = cast(Any, None)
        __and__ = __or__ = __rshift__ = __abs__ = __lt__ = __le__ = __gt__ = __ge__ = cast(Any, None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return current().semantics.ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return current().semantics.call(function, args, kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, *details: Any, **options: Any) -> Any:
        advice = 'Write it with NumPy, or use torch.compile(backend="actc").'
        raise refuse(f"PyTorch's {function.__name__} cannot be compiled in a kernel.", advice)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: current().semantics.call(getattr(np, name), (self, *args), kwargs)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        if callable(method := getattr(np.ndarray, name)):  # It has no rule, but works on constants.
            return lambda *args, **kwargs: current().semantics.call(method, (self, *args), kwargs)
        raise refuse(f"The attribute .{name} of an array cannot be compiled.", "Use it outside the kernel.")

    def operate(self, ufunc: np.ufunc, *operands: Any, in_place: bool = False) -> Any:
        if in_place and not getattr(self, "is_scalar", False):
            return current().semantics.ufunc(ufunc, "__call__", operands, {"out": (self,)})
        return current().semantics.operate(ufunc, operands)


for _name, _ufunc in (_BINARY_OPERATORS | _ONE_WAY_OPERATORS).items():
    setattr(Operators, f"__{_name}__", lambda self, *other, f=_ufunc: self.operate(f, self, *other))
for _name, _ufunc in _BINARY_OPERATORS.items():
    setattr(Operators, f"__r{_name}__", lambda self, other, f=_ufunc: self.operate(f, other, self))
    setattr(
        Operators, f"__i{_name}__", lambda self, other, f=_ufunc: self.operate(f, self, other, in_place=True)
    )


class ArrayMethods(Operators):
    """Those that differ from the function of their name."""

    def view(self: Any, *args: Any, **options: Any) -> Any:
        return (
            current().semantics.call(np.ndarray.view, (self, *args), options)
            if args or options
            else self[...]
        )

    def reshape(self: Any, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self: Any, *order: Any) -> Any:
        is_sequence = len(order) == 1 and (order[0] is None or np.ndim(order[0]) > 0)
        return np.transpose(self, order[0] if is_sequence else order or None)

    def conjugate(self: Any) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def copy(self: Any, order: Any = "C") -> Any:
        return self if self.is_scalar else np.copy(self, order)

    def choose(self: Any, *choices: Any, **options: Any) -> Any:
        return np.choose(self, choices[0] if len(choices) == 1 else choices, **options)

    def flatten(self: Any, order: Any = "C") -> Any:
        return self.ravel(order).copy()

    def fill(self: Any, value: Any) -> None:
        if np.ndim(value):
            raise ValueError(located("an array can only be filled with a scalar"))
        self[...] = value

    def partition(self: Any, kth: Any, axis: Any = -1, *args: Any, **options: Any) -> None:
        self[...] = np.partition(self, kth, operator.index(axis), *args, **options)

    def sort(self: Any, axis: Any = -1, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, operator.index(axis), *args, **options)

    def item(self: Any, *index: Any) -> Any:
        return current().semantics.item(self, index[0] if len(index) == 1 else index)
