"""The values that a function is run on. They record what is done to them as IR."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import Expr, Shape, axes, expr, linearize, product
from actc.dialects.types import I64
from actc.frontend import dtypes
from actc.frontend.trace import Trace, current, refuse
from actc.primitives import arrays
from actc.primitives.term import Term, lookup

SMALL = 1024
"""Constant arrays up to this size are computed by NumPy while tracing, and embedded as tables."""
_LONGEST_VIEW_CHAIN = 12
"""Views are kept apart, since each alone has a simple transpose; past this they are composed."""
Evaluate = Callable[[Sequence[Any]], Any]
HOOKS: dict[str, Callable[..., Any]] = {}
"""What needs the rules, which in turn need this class: call, ufunc, get, set and branch."""

_METHODS = """all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min prod ravel repeat
round squeeze std sum swapaxes take trace var""".split()
_OPERATORS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "matmul": np.matmul, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift, "divmod": np.divmod,
}  # fmt: skip
_ONE_WAY = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip


class Operators:
    """Python's operators, as ufunc calls."""

    __hash__: Any = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return HOOKS["ufunc"](ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return HOOKS["call"](function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: HOOKS["call"](getattr(np, name), (self, *args), kwargs)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        raise refuse(f"The attribute .{name} of an array cannot be compiled.", "Use it outside the kernel.")

    def operate(self, ufunc: np.ufunc, *operands: Any, in_place: bool = False) -> Any:
        if (
            ufunc is np.multiply
            and getattr(self, "weak", False)
            and any(type(x) in (list, tuple, str) for x in operands)
        ):
            return NotImplemented  # A Python integer repeats a list.
        if ufunc in (np.equal, np.not_equal) and any(x is None or type(x) is str for x in operands):
            return np.full_like(self, ufunc is np.not_equal, bool) if self.ndim else ufunc is np.not_equal
        return HOOKS["ufunc"](ufunc, "__call__", operands, {"out": (self,)} if in_place and self.ndim else {})


for _name, _ufunc in (_OPERATORS | _ONE_WAY).items():
    setattr(Operators, f"__{_name}__", lambda self, *other, f=_ufunc: self.operate(f, self, *other))
for _name, _ufunc in _OPERATORS.items():
    setattr(Operators, f"__r{_name}__", lambda self, other, f=_ufunc: self.operate(f, other, self))
    setattr(
        Operators, f"__i{_name}__", lambda self, other, f=_ufunc: self.operate(f, self, other, in_place=True)
    )


class Traced(Operators):
    """An array or a scalar. It holds a term, or is a view of another, or a constant not yet used."""

    weak = False
    """Like a Python number, it takes the type of the arrays that it meets."""
    size_expr: Expr | None = None
    """For a symbolic size, or arithmetic on sizes."""
    evaluate: Evaluate | None = None
    """For arithmetic on Python numbers among the arguments: its value, from those arguments."""
    as_number: Evaluate | None = None
    """The same for a NumPy integer among them, which is specialised on only where it must be."""
    read_only = ""
    """Why it may not be written to, if it may not."""
    parent: Traced | None = None
    view_map = IndexMap(())
    reordered = False
    """NumPy might not have it in row-major order."""
    depth = 0
    version = 0
    watched: tuple[Traced, int] | None = None
    """For a copy of what NumPy might share: the original, and its version then."""

    def __init__(self, term: Term | None, dtype: np.dtype, shape: Shape = (), weak: bool = False) -> None:
        self.trace: Trace = current()
        self.owner = self.trace.paths[-1] if self.trace.paths else None
        self._term, self.dtype, self.weak = term, dtype, weak
        self.dims: Shape = shape if term is None else term.shape
        self._known: np.ndarray | None = None
        self.source: np.ndarray | None = None
        if term is not None:
            self.trace.check_size(term)

    @staticmethod
    def of_constant(array: np.ndarray) -> Traced:
        made = Traced(None, dtypes.as_dtype(array.dtype), tuple(map(expr, array.shape)))
        made._known = array
        made.reordered = not array.flags.c_contiguous
        return made

    @staticmethod
    def of_captured(array: np.ndarray) -> Traced:
        made = Traced(None, dtypes.as_dtype(array.dtype), tuple(map(expr, array.shape)))
        made.source, made.read_only = array, "was made outside the function"
        return made

    @staticmethod
    def of_size(size: Expr) -> Traced | int:
        if size.is_constant:
            return size.offset
        made = Traced(arrays.iota(current().builder, (), size), dtypes.INT64, weak=True)
        made.size_expr = size
        return made

    def like(self, term: Term) -> Traced:
        return Traced(term, self.dtype, weak=self.weak)

    def view(self, shape: Shape, index_map: IndexMap, reorders: bool = True) -> Traced:
        made = Traced(None, self.dtype, shape, self.weak)
        made.parent, made.view_map, made.depth = self, index_map, self.depth + 1
        if self.depth >= _LONGEST_VIEW_CHAIN:
            made.parent, made.depth, made.watched = self.parent, self.depth, self.watched
            made.view_map = self.view_map.simplify(
                shape, {f"i{at}": e for at, e in enumerate(index_map.results)}
            )
        made.read_only, made.reordered = self.read_only, self.reordered or reorders
        self.trace.check_size(made.term) if len(shape) > len(self.dims) else None
        return made

    def maybe_view_of(self, source: Traced) -> Traced:
        """Refuse what would show whether this shares memory with `source`, as it may in NumPy."""
        self.read_only, self.watched = (
            "is a view that actc cannot write through",
            (source.root, source.root.version),
        )
        return self

    @property
    def root(self) -> Traced:
        return self if self.parent is None else self.parent.root

    @property
    def known(self) -> np.ndarray | None:
        """The elements, if they are constants."""
        if self.parent is None:
            return self._known
        whole = self.parent.known
        if (
            whole is None
            or self.watched
            or any(e.symbols for e in self.dims)
            or not self.view_map.symbols <= {str(i) for i in axes(self.ndim)}
        ):
            return None
        grids: Any = dict(zip(map(str, axes(self.ndim)), np.indices(self.shape, sparse=True), strict=True))
        index = tuple(np.broadcast_to(e.evaluate(grids), self.shape) for e in self.view_map.results)
        return np.broadcast_to(whole[index], self.shape)

    @property
    def term(self) -> Term:
        if self.trace is not current():
            raise refuse(
                "A traced value was used after its function had been traced.",
                "Return it instead of storing it.",
            )
        if self.watched and self.watched[0].version != self.watched[1]:
            raise refuse(
                "An array was written to after a view was made of it that actc cannot keep in step.",
                "Take a .copy() of the view.",
            )
        if self.parent is not None:
            return arrays.gather(self.parent.term, self.dims, self.view_map)
        if self._term is None:
            self._term = self._embed() if self.source is None else self.trace.capture(self.source)
        if not self.trace.builder.sees(self._term.value):
            raise refuse(
                "A value from inside a build, scan, vmap or derivative was used outside it.",
                "Return it instead of storing it.",
            )
        return self._term

    def _embed(self) -> Term:
        assert self._known is not None
        builder, element = self.trace.builder, dtypes.computed(self.dtype)
        flat = self._known.astype(element.dtype).reshape(-1)
        if flat.tobytes() == flat[:1].tobytes() * flat.size:
            return arrays.full(builder, self.dims, flat[0].item() if flat.size else 0, element)
        position = linearize(axes(self.ndim), self.dims)
        if element is I64 and abs(flat).max() < 1 << 24 and (np.diff(flat) == flat[1] - flat[0]).all():
            return arrays.iota(builder, self.dims, position * int(flat[1] - flat[0]) + int(flat[0]))
        if flat.size > SMALL:
            return self.trace.capture(self._known)
        return lookup(arrays.iota(builder, self.dims, position), flat.tolist(), element)

    def assign(self, term: Term | None, known: np.ndarray | None = None) -> None:
        """Replace every element. Through a view, that is a scatter into what it views."""
        if self.read_only:
            raise refuse(f"This writes to an array that {self.read_only}.", "Write to a .copy() of it.")
        if self.parent is not None:
            assert term is not None
            return self.parent.assign(arrays.scatter(self.parent.term, term, self.view_map, (), "set"))
        if self.owner is not (self.trace.paths[-1] if self.trace.paths else None):
            raise refuse(
                "This writes to an array from outside the current kernel, build or scan.",
                "Return the new value instead.",
            )
        self._term, self._known = term, known
        self.version += 1
        return None

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        if self.dims:
            return np.ndarray
        return {"b": bool, "i": int, "u": int}.get(self.dtype.kind, float if self.weak else np.float64)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(Traced.of_size, self.dims))

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Any:
        return Traced.of_size(product(self.dims))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def T(self) -> Any:
        return np.transpose(self)

    @property
    def mT(self) -> Any:
        return np.swapaxes(self, -1, -2)

    @property
    def real(self) -> Traced:
        return self

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return HOOKS["call"](np.astype, (self, dtype), {"copy": copy})

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *order: Any) -> Any:
        return np.transpose(
            self, order[0] if len(order) == 1 and not isinstance(order[0], int) else order or None
        )

    def copy(self, order: str = "C") -> Any:
        return np.copy(self, order)  # pyright: ignore[reportCallIssue, reportArgumentType]

    def flatten(self) -> Any:
        return self.ravel().copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, *args, **options)

    def item(self, *index: Any) -> Any:
        one = self.reshape(-1)[index] if len(index) == 1 else self[index] if index else self.reshape(())
        return Traced(one.term, one.dtype, weak=True) if type(one) is Traced else one.item()

    def __getitem__(self, index: Any) -> Any:
        return HOOKS["get"](self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        HOOKS["set"](self, index, value)

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("len() of unsized object")
        return self.trace.specialize(self.dims[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __bool__(self) -> bool:
        return HOOKS["branch"](self)

    def concrete(self, convert: Callable[[Any], Any], need: str, advice: str) -> Any:
        """The value as a Python object. Only constants, sizes and Python numbers have one."""
        if (known := self.known) is not None:
            return convert(known)
        if self.size_expr is not None:
            return convert(self.trace.specialize(self.size_expr))
        if (evaluate := self.evaluate or self.as_number) is not None:
            value = evaluate(self.trace.numbers)
            self.trace.fixed.append((evaluate, value))
            return convert(value)
        raise refuse(f"A traced value is {need}, but it has no value until the kernel runs.", advice)

    def __index__(self) -> int:
        return self.concrete(
            operator.index,
            "used as a size, a loop bound or a list index",
            "Index an array, or pass a Python int.",
        )

    def __int__(self) -> int:
        return self.concrete(int, "converted to a Python int", "Use .astype(int).")

    def __float__(self) -> float:
        return self.concrete(
            float,
            "passed to a function that needs a Python float",
            "Use the NumPy function of the same meaning.",
        )

    def __hash__(self) -> int:
        return self.concrete(hash, "looked up in a set or a dict", "Compare it with == instead.")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.concrete(
            partial(np.array, dtype=dtype),
            "needed as a NumPy array",
            "Compute this outside the kernel and pass it in.",
        )

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def __round__(self, digits: int | None = None) -> Any:
        return np.round(self, digits or 0)

    def __copy__(self, memo: Any = None) -> Any:
        return np.copy(self)

    __deepcopy__ = __copy__

    def __format__(self, format_spec: str) -> str:
        return repr(self) if self.size_expr is None else format(int(self), format_spec)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return str(self.size_expr or f"Traced({self.dtype.name}{list(self.dims)})")
