"""Kernels: functions that trace and compile themselves when they are called."""

from __future__ import annotations

import math
import pickle
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce, update_wrapper
from types import MethodType
from typing import Any

import numpy as np

from actc.dialects.symbolic import Shape, expr, symbol
from actc.frontend import dtypes, trees
from actc.frontend.arguments import Arguments, Spec, Static
from actc.frontend.loops import map_first_axis
from actc.frontend.lowered import Lowered, plain_values
from actc.frontend.operands import broadcast_shapes, lift
from actc.frontend.program import Program, choose_target
from actc.frontend.regions import inline, is_numeric
from actc.frontend.rules.dispatch import write
from actc.frontend.selection import Selection
from actc.frontend.trace import located, refuse, state
from actc.frontend.traced import Traced
from actc.primitives import arrays
from actc.runtime import strided

_KEPT = 64
"""Programs for one signature, signatures, and bound calls."""
_TRACES_BEFORE_WARNING = 8


def _no_plan(*args: Any) -> Any:
    return NotImplemented


def _remember(table: OrderedDict[Hashable, Any], key: Hashable, value: Any) -> Any:
    table[key] = value
    while len(table) > _KEPT:
        table.popitem(last=False)
    return value


@dataclass
class _Family:
    """The programs for one signature, and the sizes that have been seen to change."""

    shapes: dict[int, tuple[int, ...]]
    programs: list[Program] = field(default_factory=list[Program])
    varying: set[tuple[int, int]] = field(default_factory=set[tuple[int, int]])


class Kernel:
    """A function of arrays, compiled for each kind of call. Inside another kernel it is inlined."""

    def __init__(
        self,
        function: Callable[..., Any],
        static: Sequence[int] = (),
        stabilize: bool | None = None,
        recipe: tuple[Any, ...] = (),
        named_like: Any = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"a kernel is made from a function, not from {type(function).__name__}")
        update_wrapper(self, named_like or function, updated=())
        self._function, self._static, self._stabilize = function, static, stabilize
        self._recipe = recipe
        """A public function, its first argument and its options, which make this kernel again."""
        self._last: Callable[..., Any] = _no_plan
        self._bound: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()
        self._families: OrderedDict[Hashable, _Family] = OrderedDict()
        self._traces: list[tuple[Any, str]] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if state.trace is not None:
            return self._inline(args, kwargs)
        result = NotImplemented if kwargs else self._last(*args)
        return self._call(args, kwargs) if result is NotImplemented else result

    def lower(self, *args: Any, target: str | None = None, **kwargs: Any) -> Lowered:
        """Trace for arguments like these, which may be `Spec`s, without compiling."""
        arguments = self._read(args, kwargs)
        dims = {at: x.dims if type(x) is Spec else tuple(map(expr, x.shape)) for at, x in arguments.arrays.items()}
        return Lowered(lambda: self._program(arguments, dims, {}), arguments, self._read, choose_target(target))

    def _inline(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return inline(self._function, args, kwargs, self._stabilize)

    def _read(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        return Arguments.of(args, kwargs, self._static)

    def _program(self, arguments: Arguments, dims: dict[int, Shape], sizes: dict[str, int]) -> Program:
        return Program(str(getattr(self, "__name__", "kernel")), arguments.names(self.__wrapped__), self._inline, arguments, dims, sizes)  # pyright: ignore

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        arguments = self._read(args, kwargs)
        return self._run(arguments, arguments.signature(), _shapes(arguments))

    def _run(self, arguments: Arguments, signature: Hashable, shapes: dict[int, tuple[int, ...]], shape: tuple[int, ...] | None = None) -> Any:
        key, values = (signature, *shapes.values(), shape), plain_values(arguments)
        bound = self._bound.get(key, _no_plan)
        result = bound(*values)
        if result is NotImplemented:
            program, sizes = self._find(arguments, signature, shapes)
            bound = program.bind(choose_target(), arguments.leaves, sizes, shape)
            result = bound(*values)
            if result is NotImplemented:
                raise refuse("What the function reads from outside it changes each time it is read.", "Pass it as an argument.")
            if program.fixed or not program.reads_in_place:
                return result
            _remember(self._bound, key, bound)
        if arguments.is_flat and not any(type(value) in (list, dict) for value in values):
            self._last = bound
        return result

    def _find(self, arguments: Arguments, signature: Hashable, shapes: dict[int, tuple[int, ...]]) -> tuple[Program, dict[str, int]]:
        family = self._families.get(signature) or _remember(self._families, signature, _Family(shapes))
        stale = len(family.programs)
        family.programs = [program for program in family.programs if program.is_current()]
        for program in family.programs:
            if (sizes := program.match(arguments, shapes)) is not None:
                return program, sizes
        program = self._new_program(arguments, family, shapes)
        self._count_trace(arguments, stale > len(family.programs))
        family.programs = [*family.programs[-_KEPT:], program]
        return program, program.match(arguments, shapes) or {}

    def _new_program(self, arguments: Arguments, family: _Family, shapes: dict[int, tuple[int, ...]]) -> Program:
        """Sizes that have changed are symbolic. Equal ones share a name, and 0 and 1 stay fixed."""
        places = [(at, axis, size) for at, shape in shapes.items() for axis, size in enumerate(shape)]
        family.varying |= {(at, axis) for at, axis, size in places if size != family.shapes[at][axis]}
        changing = dict.fromkeys(size for at, axis, size in places if (at, axis) in family.varying and size > 1)
        names = {size: f"n{count or ''}" for count, size in enumerate(changing)}
        if names:
            dims = {
                at: tuple(symbol(names[n]) if (at, axis) in family.varying and n > 1 else expr(n) for axis, n in enumerate(shape))
                for at, shape in shapes.items()
            }
            try:
                return self._program(arguments, dims, {name: size for size, name in names.items()})
            except Exception:  # The function may need plain sizes; a real error comes again below.
                pass
        return self._program(arguments, {at: tuple(map(expr, shape)) for at, shape in shapes.items()}, {})

    def _count_trace(self, arguments: Arguments, stale: bool) -> None:
        if len(self._traces) >= _TRACES_BEFORE_WARNING or getattr(self, "__module__", "").startswith("actc."):
            return
        now = [(x.shape, x.dtype) if type(x) is np.ndarray else x for x in arguments.leaves]
        before = self._traces[-1][0] if self._traces else now
        changed = [name for name, a, b in zip(arguments.names(self.__wrapped__), now, before, strict=False) if a != b]  # pyright: ignore
        cause = "a variable that it captures keeps" if stale else f"its argument {', '.join(map(repr, changed))} keeps"
        self._traces.append((now, cause))
        if len(self._traces) == _TRACES_BEFORE_WARNING:
            message = f"{self!r} has been traced {len(self._traces)} times, because {cause} changing in a way that it depends on."
            warnings.warn(message, RuntimeWarning, stacklevel=6)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: Any) -> Kernel:
        return self

    def __reduce__(self) -> Any:
        module, name = getattr(self, "__module__", None) or "", getattr(self, "__qualname__", "")
        importable = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)) is self
        try:
            import cloudpickle
        except ImportError:
            cloudpickle = None
        if importable and (module != "__main__" or not cloudpickle):
            return name
        return _rebuild, ((cloudpickle or pickle).dumps(self._recipe),)

    def __repr__(self) -> str:
        return f"<actc kernel {getattr(self, '__name__', '?')}>"


def _rebuild(data: bytes) -> Kernel:
    make, function, options = pickle.loads(data)
    return make(function, **options)


def _shapes(arguments: Arguments) -> dict[int, tuple[int, ...]]:
    if any(type(leaf) is Spec for leaf in arguments.leaves):
        raise TypeError("a Spec has no data to compute on; pass it to .lower")
    return {at: array.shape for at, array in arguments.arrays.items()}


class Elementwise(Kernel):
    """A function of scalars, applied to every element. One program serves all shapes and strides."""

    takes_arrays = False
    """The function already works on whole arrays, so it need not be mapped."""
    root_interval: tuple[float, float] | None = None
    """Where it has a root, near which `accuracy` measures absolute error."""
    slope_root_interval: tuple[float, float] | None = None

    def _read(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        arguments = Arguments.of(args, kwargs, nested=False)
        if not arguments.arrays:
            arguments.leaves = [np.array(x) if type(x) in (int, float) else x for x in arguments.leaves]
        if not arguments.arrays or (args and type(arguments.leaves[0]) is Static and type(args[0]) in (str, bytes)):
            raise TypeError(f"{self!r} takes arrays of numbers, not {', '.join(type(x).__name__ for x in args) or 'nothing'}")
        return arguments

    def _inline(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        kwargs = dict(kwargs)
        out = kwargs.pop("out", None)
        given = [*args, *kwargs.values()]

        def call(*items: Any) -> Any:
            return inline(self._function, items[: len(args)], dict(zip(kwargs, items[len(args) :], strict=True)), self._stabilize)

        def mapped(*items: Any) -> Any:
            spread = {at: lift(x) for at, x in enumerate(items) if (is_numeric(x) or type(x) in (list, tuple)) and lift(x).dims}
            shape = broadcast_shapes(*(x.dims for x in spread.values()))

            def one(*scalars: Traced) -> Any:
                chosen = dict(zip(spread, scalars, strict=True))
                result = call(*(chosen.get(at, x) for at, x in enumerate(items)))
                if any(not is_numeric(leaf) or lift(leaf).dims for leaf in trees.flatten(result)[0] or [None]):
                    raise refuse(f"{self!r} must return a number, or a tuple of numbers, for each element.", "For whole arrays, use actc.jit.")
                return result

            return map_first_axis(one, [x.like(arrays.broadcast_to(x.term, shape)) for x in spread.values()], len(shape))

        masked = any(type(x) is Selection for x in given)
        whole = call if self.takes_arrays else mapped
        result = Selection.apply(whole, given) if masked else whole(*given)
        return result if out is None else write(out, result, repr(self))

    def _new_program(self, arguments: Arguments, family: _Family, shapes: dict[int, tuple[int, ...]]) -> Program:
        return self._program(arguments, dict.fromkeys(shapes, (symbol("n"),)), {})

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        out = kwargs.pop("out", None)
        arguments = self._read(args, kwargs)
        shapes, given = _shapes(arguments), list(arguments.arrays.values())
        targets = None if out is None else _checked_outputs(out)
        try:
            shape = np.broadcast_shapes(*shapes.values(), *(y.shape for y in targets or ()))
        except ValueError:
            shown = " ".join(str(x.shape).replace(" ", "") for x in (*given, *(targets or ())))
            raise ValueError(located(f"operands could not be broadcast together with shapes {shown}")) from None
        signature, flat = arguments.signature(ranks=False), dict.fromkeys(shapes, (math.prod(shape),))
        if targets is None and all(x.shape == shape and x.flags.c_contiguous and x.flags.aligned for x in given):
            return self._run(arguments, signature, flat, shape)

        program, _ = self._find(arguments, signature, flat)
        if targets is not None:
            _check_outputs(targets, [dtype for dtype, _ in program.outputs], shape)
        captured = program.captured_arrays()
        direct = [
            targets and targets[at].dtype == dtype and not program.failures and not any(np.may_share_memory(targets[at], x) for x in captured)
            for at, (dtype, _) in enumerate(program.outputs)
        ]
        outputs = [
            targets[at] if targets and direct[at] else strided.empty_like(dtype, shape, given)
            for at, (dtype, _) in enumerate(program.outputs)
        ]
        passed = [leaf for leaf in arguments.leaves if type(leaf) is not Static]
        inputs = [*map(np.asarray, passed), *(x.reshape(-1)[:1].reshape(()) if x.size else np.zeros(()) for x in captured)]
        scalars = [*(type(leaf) is not np.ndarray for leaf in passed), *[True] * len(captured)]
        if status := strided.run(program.code(choose_target()), inputs, scalars, outputs):
            program.fail(status)
        for target, output in zip(targets or (), outputs, strict=False):
            if target is not output:
                target[...] = output
        return program.finish(targets or outputs)


def _checked_outputs(out: Any) -> list[np.ndarray]:
    targets = list(out) if type(out) is tuple else [out]
    for target in targets:
        if not isinstance(target, np.ndarray):
            raise TypeError(located(f"out must be an array, or a tuple of arrays, not {type(target).__name__}"))
        dtypes.as_array(target)
        if not target.flags.writeable:
            raise ValueError(located("output array is read-only"))
    return targets


def _check_outputs(targets: list[np.ndarray], wanted: list[np.dtype], shape: tuple[int, ...]) -> None:
    if len(targets) != len(wanted):
        raise ValueError(located(f"out has {len(targets)} arrays, but the function has {len(wanted)} results"))
    for target, dtype in zip(targets, wanted, strict=True):
        if target.shape != shape:
            raise ValueError(located(f"out has shape {target.shape}, which does not match the broadcast shape {shape}"))
        if not np.can_cast(dtype, target.dtype, "same_kind"):
            raise TypeError(located(f"Cannot cast the result from {dtype} to {target.dtype} with casting rule 'same_kind'"))


def elementwise(fn: Callable[..., Any] | None = None, *, stabilize: bool = True) -> Any:
    """A kernel from a scalar function. Its arguments broadcast like a ufunc's, and it takes `out=`."""
    if fn is None:
        return lambda function: elementwise(function, stabilize=stabilize)
    return Elementwise(fn, (), stabilize, (elementwise, fn, {"stabilize": stabilize}))


def builtin(function: Callable[..., Any]) -> Elementwise:
    """A library's elementwise kernel, from a function that works on whole arrays."""
    kernel = Elementwise(function, (), True, (builtin, function, {}))
    kernel.takes_arrays = True
    return kernel


def jit(fn: Callable[..., Any] | None = None, *, static_argnums: int | Sequence[int] = (), stabilize: bool = True) -> Any:
    """A kernel from an array function. Arguments and results may be nested tuples, lists and dicts."""
    static = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
    options = {"static_argnums": static, "stabilize": stabilize}
    if fn is None:
        return lambda function: jit(function, **options)
    return Kernel(fn, static, stabilize, (jit, fn, options))
