"""The values that a function is run on. They record what is done to them as IR."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from actc.dialects.index_map import IndexMap, compose
from actc.dialects.symbolic import Expr, Shape, axes, by_axis, expr, product
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.embedding import embedded
from actc.frontend.tracing.operators import ArrayMethods
from actc.frontend.tracing.python_values import Evaluate, PythonValues
from actc.frontend.tracing.trace import (
    ESCAPED,
    Trace,
    current,
    located,
    refuse,
)
from actc.primitives import arrays
from actc.primitives.term import Term, complex_of

_LONGEST_VIEW_CHAIN = 12
"""Views are kept apart, since each alone has a simple transpose; past this they are composed."""
_WEAK_NUMBERS = (bool, int, float, complex, np.float64, np.complex128)
_COPY_ADVICE = "Write to a .copy() of it, and return that."


class Order(Enum):
    """How NumPy would lay an array out, which decides what `order="A"` means and which reshapes copy."""

    C = "C"
    F = "F"
    UNKNOWN = "unknown"

    @staticmethod
    def of(array: np.ndarray) -> Order:
        return Order.C if array.flags.c_contiguous else Order.F if array.flags.f_contiguous else Order.UNKNOWN


class State(NamedTuple):
    """All of an array that tracing may change."""

    term: Term | None
    known: np.ndarray | None
    as_number: Evaluate | None
    version: int
    twins: tuple[Traced, ...]
    is_stale: bool


class Traced(PythonValues, ArrayMethods):
    """An array or a scalar. It holds a term, or is a view of another, or a constant not yet used."""

    is_unbounded = False
    """A Python integer made from data, whose arithmetic must not wrap around."""
    read_only = ""
    """Why it may not be written to, if it may not."""
    parent: Traced | None = None
    view_map = IndexMap(())
    _root: Traced | None = None
    view_operands: Sequence[Term] = ()
    part: int | None = None
    """For a view of a complex parent's real parts 0, and for one of its imaginary parts 1."""
    depth = 0
    order: Order | None = None
    """None for a new array, which is row-major unless the rule's operands say otherwise."""
    twins: tuple[Traced, ...] = ()
    """The arrays that might or might not share its memory in NumPy."""
    is_stale = False
    """One of its twins has been written to, so its elements in NumPy are not known."""
    version = 0
    """When it was last written to."""
    is_set: tuple[Traced, str, Traced] | None = None
    """For a variable that may not have been assigned: whether it has, its name, and its value if so."""

    def __init__(self, term: Term | None, dtype: np.dtype, shape: Shape = (), weak: bool = False) -> None:
        self._trace: Trace = current()
        self.birth = self._trace.tick()
        self._term, self._dtype, self.weak = term, dtype, weak
        self.dims: Shape = shape if term is None else term.shape
        self.is_scalar = not self.dims
        """Unlike an array with no axes, a scalar cannot be changed, so `+=` makes another."""
        self._known: np.ndarray | None = None
        self.source: np.ndarray | None = None
        if term is not None:
            self._trace.check_size(term)

    @staticmethod
    def of_constant(array: np.ndarray) -> Traced:
        """The array must never be changed afterwards."""
        made = Traced(None, dtypes.as_dtype(array.dtype), tuple(map(expr, array.shape)))
        made._known = array
        return made.as_array(Order.of(array))

    @staticmethod
    def of_number(number: Any) -> Traced:
        """A Python number, or a NumPy scalar."""
        value, kind = np.array(number), type(number)
        dtype = dtypes.INT64 if value.dtype == object else value.dtype  # An integer of over 64 bits.
        made = Traced(None, dtypes.as_dtype(dtype), weak=kind in _WEAK_NUMBERS)
        made._known = value
        return made

    @staticmethod
    def of_captured(array: np.ndarray) -> Traced:
        made = Traced(None, dtypes.as_dtype(array.dtype), tuple(map(expr, array.shape)))
        made.source, made.birth, made.read_only = array, 0, "is from another library"
        return made.as_array(Order.of(array))

    @staticmethod
    def of_size(size: Expr) -> Any:
        if size.is_constant:
            return size.offset
        made = Traced(arrays.iota(current().builder, (), size), dtypes.INT64, weak=True)
        made.size_expr = size
        return made

    def like(self, term: Term) -> Traced:
        return Traced(term, self.dtype, weak=self.weak)

    def as_array(self, order: Order | None = None) -> Traced:
        """This new value, marked as an array even if it has no axes."""
        self.is_scalar, self.order = False, order
        return self

    def snapshot(self) -> Traced:
        """The elements as they are now, in a value of the same kind and layout."""
        known = self.known
        made = Traced(None if known is not None else self.term, self.dtype, self.dims, self.weak)
        made._known, made.is_scalar, made.order = known, self.is_scalar, self.order
        return made

    def make_view(
        self, shape: Shape, index_map: IndexMap, order: Order | None, operands: Sequence[Term] = ()
    ) -> Traced:
        made = Traced(None, self.dtype, shape, self.weak).as_array(order)
        made.parent, made.view_map, made.view_operands = self, index_map, operands
        made.depth, made.read_only = self.depth + 1, self.read_only
        made._root = self.root
        if (
            self.depth >= _LONGEST_VIEW_CHAIN
            and not operands
            and not self.view_operands
            and self.part is None
        ):
            composed = self.view_map.simplify(shape, by_axis(index_map.results))
            if composed.divisions <= self.view_map.divisions + index_map.divisions:  # Or they would multiply.
                made.parent, made.depth, made.view_map = self.parent, self.depth, composed
        if len(shape) > len(self.dims):
            self._trace.check_size(made.term)
        return made

    def view_of_part(self, part: int) -> Traced:
        if self.is_scalar:
            return Traced(self.term.parts[part], dtypes.part_of(self.dtype), weak=self.weak)
        made = Traced(None, dtypes.part_of(self.dtype), self.dims, self.weak).as_array(Order.UNKNOWN)
        made.parent, made.view_map, made.part = self, IndexMap(axes(self.ndim)), part
        made.depth, made.read_only, made._root = self.depth + 1, self.read_only, self.root
        return made

    def maybe_view_of(self, source: Traced) -> Traced:
        """This copy, marked so as to refuse what would show whether NumPy shares it with `source`."""
        self.may_share([source])
        self.read_only = source.read_only
        return self

    def memories(self) -> dict[int, Traced]:
        """The arrays, by `id`, whose memory this one may have."""
        return {id(array): array for array in (self.root, *self.root.twins)}

    def may_share(self, others: Sequence[Traced]) -> None:
        self.link([array for other in others for array in other.memories().values()])

    def link(self, twins: Sequence[Traced]) -> None:
        for twin in twins:
            for one, other in ((self, twin), (twin, self)):
                if one is not other and id(other) not in one.memories():
                    one.change_to(one.state._replace(twins=(*one.twins, other)))

    @property
    def state(self) -> State:
        return State(self._term, self._known, self.as_number, self.version, self.twins, self.is_stale)

    @state.setter
    def state(self, state: State) -> None:
        self._term, self._known, self.as_number, self.version, self.twins, self.is_stale = state

    def change_to(self, state: State) -> None:
        if self._trace.journal:
            self._trace.journal.note(self)
        self.state = state

    def take(self, value: Traced) -> None:
        """Have the value's elements from now on."""
        known = value.known
        term = value.term if known is None else None
        self.change_to(State(term, known, None, self._trace.tick(), self.twins, False))

    def make_stale(self) -> None:
        self.change_to(self.state._replace(is_stale=True))

    @property
    def root(self) -> Traced:
        return self if self._root is None else self._root

    def _views_from_root(self) -> list[Traced]:
        """Those that lead to this one, which is the last."""
        views, view = list[Traced](), self
        while view.parent is not None:
            views.append(view)
            view = view.parent
        return views[::-1]

    @property
    def is_row_major(self) -> bool:
        return self.order in (None, Order.C)

    @property
    def known(self) -> np.ndarray | None:
        """The elements, if they are constants."""
        if self.parent is None:
            return None if self.is_stale or self.is_set else self._known
        elements = self.root.known
        for view in () if elements is None else self._views_from_root():
            if elements is None or (index := view._constant_index()) is None:
                return None
            elements = np.broadcast_to(elements[index], view.shape)
            if view.part is not None:
                elements = np.imag(elements) if view.part else np.real(elements)
        return elements

    def _constant_index(self) -> tuple[np.ndarray, ...] | None:
        """Where in its parent each element of this view is, unless that depends on sizes or data."""
        names = [str(index) for index in axes(self.ndim)]
        if any(size.symbols for size in self.dims) or not self.view_map.symbols <= set(names):
            return None
        grids: Any = dict(zip(names, np.indices(self.shape, sparse=True), strict=True))
        return tuple(np.broadcast_to(e.evaluate(grids), self.shape) for e in self.view_map.results)

    @property
    def term(self) -> Term:
        term = self.root._term_from(None)
        for view in self._views_from_root():
            term = view._term_from(term)
        return term

    def _term_from(self, parent: Term | None) -> Term:
        if self._trace is not current():
            raise refuse(*ESCAPED)
        if self.is_stale:
            raise refuse(
                "This reads an array after a write to another, and NumPy's choice of layout, or the way "
                "through a loop or a branch, decides whether the two share their memory.",
                "To keep them apart, take a .copy() of one. To keep a reshaped one in step, "
                "reshape a .copy(), which is row-major, and use that from then on.",
            )
        if self.is_set:
            message = (
                f"cannot access local variable {self.is_set[1]!r} where it is not associated with a value"
            )
            self._trace.check(self.is_set[0].term, UnboundLocalError, message)
        if self.parent is None and self._term is None:
            with self._trace.builder.back_in(self._trace.block):
                self._term = self._first_term()
        used = [self._term] if self._term is not None else self.view_operands
        if not all(self._trace.builder.sees(term.value) for term in used):
            raise refuse(
                "A value from inside a build, scan, vmap or derivative was used outside it.", ESCAPED[1]
            )
        if parent is not None and self.part is not None:
            return parent.parts[self.part]
        if parent is not None:
            return arrays.gather(parent, self.dims, self.view_map, self.view_operands)
        assert self._term is not None
        return self._term

    def _first_term(self) -> Term:
        if self._known is not None:
            return embedded(self._known, self.dtype, self.dims)
        assert self.source is not None
        return self._trace.capture(self.source)

    def assign(self, value: Traced) -> None:
        """Take the elements of a value of the same shape. Through a view, that is a scatter."""
        if self.is_scalar:
            raise TypeError(located(f"a {self.dtype} scalar cannot be written to"))
        if self.read_only:
            raise refuse(f"This writes to an array that {self.read_only}.", _COPY_ADVICE)
        self.weak = False  # It no longer holds only Python's numbers.
        if self.parent is not None and self.part is not None:
            real, imaginary = self.parent.term.parts
            whole = complex_of(real, value.term) if self.part else complex_of(value.term, imaginary)
            return self.parent.assign(self.parent.like(whole))
        if self.parent is not None:
            view = self.through_parents()
            assert view.parent is not None
            return view.parent.assign(view._parent_with(value))
        if self._trace.journal and self._trace.journal.forbids(self):
            raise refuse(
                "This writes to an array from outside the current vmap, build or scan.", _COPY_ADVICE
            )
        self.take(value)
        for twin in self.twins:
            twin.make_stale()
        return None

    def through_parents(self) -> Traced:
        """This view as one of the furthest array that it can be, so that a write touches nothing else."""
        parent, index_map, operands = self.parent, self.view_map, list(self.view_operands)
        assert parent is not None
        while parent.parent is not None and not parent.view_map.divisions and self.root.known is None:
            if parent.part is not None:
                break
            index_map = compose(index_map, self.dims, len(operands), parent.view_map)
            parent, operands = parent.parent, [*operands, *parent.view_operands]
        return self if parent is self.parent else parent.make_view(self.dims, index_map, None, operands)

    def _parent_with(self, value: Traced) -> Traced:
        """What the parent becomes when this view is assigned to."""
        assert self.parent is not None
        whole, part = self.parent.known, value.known
        index = None if whole is None or part is None else self._constant_index()
        if whole is None or part is None or index is None:
            scattered = arrays.scatter(self.parent.term, value.term, self.view_map, self.view_operands, "set")
            return self.parent.like(scattered)
        changed = whole.copy()
        changed[index] = part if index else part.reshape(())
        return Traced.of_constant(changed)

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        if not self.is_scalar:
            return np.ndarray
        if self.dtype.kind == "c":
            return complex if self.weak else np.complex128
        return {"b": bool, "i": int, "u": int}.get(self.dtype.kind, float if self.weak else np.float64)

    @property
    def dtype(self) -> np.dtype:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        raise refuse("The type of an array cannot be changed in place.", "Write `a = a.view(dtype)`.")

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(Traced.of_size, self.dims))

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise refuse("The shape of an array cannot be changed in place.", "Write `a = a.reshape(shape)`.")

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
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return "cpu"

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return np

    @property
    def T(self) -> Any:
        return self if self.is_scalar else np.transpose(self)

    @property
    def mT(self) -> Any:
        return np.matrix_transpose(self)

    @property
    def real(self) -> Traced:
        return self.view_of_part(0) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Traced:
        if self.dtype.kind == "c":
            return self.view_of_part(1)
        zeros = self.like(arrays.zeros_like(self.term))
        zeros.is_scalar, zeros.read_only = self.is_scalar, "is the imaginary part of a real one"
        return zeros

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError(located("array does not have imaginary part to set"))
        self.imag[...] = value

    @property
    def flat(self) -> Any:
        return current().semantics.flat(self.snapshot().as_array() if self.is_scalar else self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = value

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if self.is_scalar and self.known is not None:  # NumPy would be given a scalar, which is no ndarray.
            made = Traced.of_constant(self.known).astype(dtype, *args, **options)
            made.is_scalar = True
            return made
        return current().semantics.call(np.ndarray.astype, (self, dtype, *args), options)

    def __getattr__(self, name: str) -> Any:
        if name in ("bit_length", "bit_count", "is_integer") and self.evaluate:
            return getattr(self.concrete("", ""), name)
        return super().__getattr__(name)

    def __getitem__(self, index: Any) -> Any:
        return current().semantics.get(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        current().semantics.set(self, index, value)

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("len() of unsized object")
        return self._trace.specialize(self.dims[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return iter(self[::-1])

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __bool__(self) -> bool:
        return current().semantics.branch(self)

    def tolist(self) -> Any:
        if self.known is not None:
            return self.known.tolist()
        return [row.tolist() for row in self] if self.dims else self.item()

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if modulus is None:
            return self.operate(np.power, self, exponent)
        return pow(operator.index(self), operator.index(exponent), operator.index(modulus))

    def __round__(self, digits: int | None = None) -> Any:
        return current().semantics.round(self, digits)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__
