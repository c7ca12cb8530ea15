"""Kernels: functions that trace and compile themselves when they are called."""

from __future__ import annotations

import copy
import pickle
import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce, update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any

from actc.dialects.kernel import LONG_AXIS, SHORT_AXIS
from actc.dialects.symbolic import Shape, expr, symbol
from actc.errors import ActcError
from actc.frontend.calls.arguments import Arguments, Spec
from actc.frontend.calls.causes import TraceHistory
from actc.frontend.calls.forms import Forms
from actc.frontend.calls.lowered import Lowered
from actc.frontend.calls.program import Program
from actc.frontend.calls.timed import TimedCall
from actc.frontend.functions.regions import Writes, inline
from actc.frontend.numpy.numbers import LARGEST_COUNT
from actc.frontend.tracing.trace import refuse, state
from actc.frontend.tracing.tracebacks import cut_traceback, with_short_tracebacks
from actc.lowering.machine import choose_target
from actc.runtime.forking import fork_must_wait
from actc.runtime.reporting import Progress, log

if TYPE_CHECKING:
    from actc.frontend.calls.reports import Profile

_KEPT = 64
"""Programs for one signature, signatures, and bound calls."""


def remember(table: OrderedDict[Hashable, Any], key: Hashable, value: Any) -> Any:
    table[key] = value
    while len(table) > _KEPT:
        table.popitem(last=False)
    return value


@dataclass
class ProgramFamily:
    """The programs for one signature, and the sizes that have been seen to change."""

    shapes: dict[int, tuple[int, ...]]
    integers: dict[int, int]
    programs: list[Program] = field(default_factory=list[Program])
    varying: set[tuple[int, int]] = field(default_factory=set[tuple[int, int]])
    varying_integers: set[int] = field(default_factory=set[int])

    def changing_sizes(self, shapes: dict[int, tuple[int, ...]]) -> dict[tuple[int, int], int]:
        """Of this call's sizes, by argument and axis, those that have ever differed from the first call's."""
        sizes = {(at, axis): size for at, shape in shapes.items() for axis, size in enumerate(shape)}
        self.varying |= {(at, axis) for (at, axis), size in sizes.items() if size != self.shapes[at][axis]}
        return {place: size for place, size in sizes.items() if place in self.varying and size > 1}

    def changing_counts(self, integers: dict[int, int]) -> dict[int, int]:
        """The same for its integers, once some program has used a number as a size, or the like."""
        if any(program.fixed for program in self.programs):
            self.varying_integers |= {at for at, value in integers.items() if value != self.integers[at]}
        return {at: integers[at] for at in sorted(self.varying_integers) if 1 < integers[at] < LARGEST_COUNT}


class Kernel:
    """A function of arrays, compiled for each kind of call. Inside another kernel it is inlined."""

    __wrapped__: Callable[..., Any]
    _writes = Writes.SHARED
    _compiles_control = True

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
        self._history = TraceHistory()
        self._start_without_programs()

    def _start_without_programs(self) -> None:
        self._unrolled: Kernel | None = None
        self._forms = Forms()
        self._bound: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()
        self._families: OrderedDict[Hashable, ProgramFamily] = OrderedDict()
        self._passes_arrays_on = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if state.trace is not None:
            return self._inline(args, kwargs)
        try:
            try:
                result = self._forms.call(args, kwargs)
                return self._call(args, kwargs) if result is NotImplemented else result
            except OverflowError:
                if (result := self._call_unrolled(args, kwargs)) is NotImplemented:
                    raise
                return result
        except Exception as error:
            cut_traceback(error)
            raise

    @with_short_tracebacks
    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Run on these arguments, which stay as they are, and report on each generated kernel."""
        with fork_must_wait():
            from actc.frontend.calls import profiling

        if state.trace is not None:
            raise refuse("A kernel cannot be profiled inside another.", "Profile the outer one.")
        call = self._timed_call(args, kwargs)
        return profiling.profile(call, call.arguments.names(self.__wrapped__))

    @with_short_tracebacks
    def lower(self, *args: Any, target: str | None = None, **kwargs: Any) -> Lowered:
        """Trace for arguments like these, which may be `Spec`s, without compiling."""
        arguments = self._read(args, kwargs)
        dims = {
            at: x.dims if type(x) is Spec else tuple(map(expr, x.shape)) for at, x in arguments.arrays.items()
        }

        def trace(given: Arguments) -> Program:
            program = self._program(given, dims, {}, copies_captures=True)
            log.info("traced %s in %.2f s, because it is lowered", program.name, program.trace_seconds)
            return program

        return Lowered(trace, arguments, self._read, choose_target(target), self.__wrapped__)

    def _inline(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return inline(self._function, args, kwargs, self._stabilize, self._writes)

    def _read(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        return Arguments.of(args, kwargs, self._static)

    def _program(
        self, arguments: Arguments, dims: dict[int, Shape], sizes: dict[str, int], **options: Any
    ) -> Program:
        name, names = str(getattr(self, "__name__", "kernel")), arguments.names(self.__wrapped__, "{}_{}")
        with Progress(name, "tracing", is_last=False):
            return Program(
                name,
                names,
                self._inline,
                arguments,
                dims,
                sizes,
                compiles_control=self._compiles_control,
                **options,
            )

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        arguments = self._read(args, kwargs).in_place()
        return self._run(arguments, arguments.signature(), array_shapes(arguments))

    def _timed_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> TimedCall:
        arguments = self._read(args, kwargs).in_place()
        program, sizes = self._find(arguments, arguments.signature(), array_shapes(arguments))
        return TimedCall.bound(arguments, program, choose_target(), sizes)

    def _run(
        self,
        arguments: Arguments,
        signature: Hashable,
        shapes: dict[int, tuple[int, ...]],
        shape: tuple[int, ...] | None = None,
    ) -> Any:
        key, values = (
            (signature, *shapes.values(), shape, arguments.placement),
            arguments.plain_values(),
        )
        bound = self._bound.get(key)
        result = bound(*values) if bound and not self._needs_own_arrays(arguments, values) else NotImplemented
        if result is NotImplemented:
            program, sizes = self._find(arguments, signature, shapes)
            result, bound = program.run(choose_target(), arguments, values, sizes, shape)
            if result is NotImplemented:
                raise refuse(
                    "What the function reads from outside it changes each time it is read.",
                    "Pass it as an argument.",
                )
            if bound is None:
                return result
            self._passes_arrays_on |= program.passes_arrays_on
            remember(self._bound, key, bound)
        if bound and not self._needs_own_arrays(arguments, values):
            self._forms.add(arguments.structure, arguments.given, values, bound)
        return result

    def _needs_own_arrays(self, arguments: Arguments, values: Sequence[Any]) -> bool:
        """Whether a copy stands in for an array that a program might write to, or return."""
        return self._passes_arrays_on and arguments.has_copies_in(values)

    def _find(
        self, arguments: Arguments, signature: Hashable, shapes: dict[int, tuple[int, ...]]
    ) -> tuple[Program, dict[str, int]]:
        signature = signature, arguments.placement
        family = self._families.get(signature) or remember(
            self._families, signature, ProgramFamily(shapes, arguments.integers)
        )
        stale = [program for program in family.programs if not program.is_current()]
        family.programs = [program for program in family.programs if program not in stale]
        for program in family.programs:
            if (sizes := program.match(arguments, shapes)) is not None and program.gives_plain_bits(sizes):
                return program, sizes
        start = time.perf_counter()
        program = self._new_program(arguments, family, shapes)
        self._history.record(self, arguments, stale, time.perf_counter() - start)
        family.programs = [*family.programs[-_KEPT:], program]
        return program, program.match(arguments, shapes) or {}

    def _new_program(
        self, arguments: Arguments, family: ProgramFamily, shapes: dict[int, tuple[int, ...]]
    ) -> Program:
        """Sizes that have changed are symbolic, unless they are so small that their bits would differ."""
        changing, counts = family.changing_sizes(shapes), family.changing_counts(arguments.integers)
        tried: list[object] = [({}, [])]
        for least in (0, SHORT_AXIS, LONG_AXIS):
            chosen = {place: size for place, size in changing.items() if size >= least}
            chosen_counts = [at for at, count in counts.items() if count >= least]
            if (chosen, chosen_counts) in tried:
                continue
            tried.append((chosen, chosen_counts))
            # The function may need plain sizes; a real error comes again below.
            with suppress(Exception):
                dims, sizes = _with_names(shapes, chosen)
                program = self._program(arguments, dims, sizes, is_optional=True, counts=chosen_counts)
                if program.gives_plain_bits(program.match(arguments, shapes) or sizes):
                    return program
        return self._program(arguments, _with_names(shapes, {})[0], {}, counts=())

    def _variant(self, **settings: Any) -> Kernel:
        made = object.__new__(type(self))
        vars(made).update(vars(self), **settings)
        made._start_without_programs()
        return made

    def _without_writes(self) -> Kernel:
        """For a framework, whose arrays must stay as they are: this kernel, refusing to write to them."""
        return self._variant(_writes=Writes.REFUSED)

    def _call_unrolled(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A factorial outgrows a loop's 64 bits. If Python runs the loop instead, it is a constant."""
        programs = [program for family in self._families.values() for program in family.programs]
        if any(program.has_control for program in programs) and not any(x.written for x in programs):
            self._unrolled = self._unrolled or self._variant(_compiles_control=False)
            with suppress(ActcError):
                return self._unrolled(*args, **kwargs)
        return NotImplemented

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: Any) -> Kernel:
        """Like a function, a kernel is its own copy, unless it is of a bound method."""
        if not self._recipe or not isinstance(self._recipe[1], MethodType | Kernel):
            return self
        make, function, options = self._recipe
        copied = copy.deepcopy(function, memo)
        return self if copied is function else make(copied, **options)

    def __reduce__(self) -> Any:
        module, name = getattr(self, "__module__", None) or "", getattr(self, "__qualname__", "")
        importable = (
            reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
            is self
        )
        try:
            with fork_must_wait():
                import cloudpickle
        except ImportError:
            cloudpickle = None
        if importable and (module != "__main__" or not cloudpickle):
            return name
        return _rebuild, ((cloudpickle or pickle).dumps(self._recipe),)

    def __repr__(self) -> str:
        return f"<actc kernel {getattr(self, '__name__', '?')}>"


def _with_names(
    shapes: dict[int, tuple[int, ...]], chosen: dict[tuple[int, int], int]
) -> tuple[dict[int, Shape], dict[str, int]]:
    """The shapes with names for the chosen sizes, of which equal ones share a name, and the names' values."""
    names = {size: f"n{count or ''}" for count, size in enumerate(dict.fromkeys(chosen.values()))}
    dims = {
        at: tuple(
            symbol(names[size]) if (at, axis) in chosen else expr(size) for axis, size in enumerate(shape)
        )
        for at, shape in shapes.items()
    }
    return dims, {name: size for size, name in names.items()}


def _rebuild(data: bytes) -> Kernel:
    make, function, options = pickle.loads(data)
    return make(function, **options)


def array_shapes(arguments: Arguments) -> dict[int, tuple[int, ...]]:
    """Each is followed by the array's steps, if it has any."""
    if any(type(leaf) is Spec for leaf in arguments.leaves):
        raise TypeError("a Spec has no data to compute on; pass it to .lower")
    return {at: array.shape + arguments.steps.get(at, ()) for at, array in arguments.arrays.items()}


def jit(
    fn: Callable[..., Any] | None = None, *, static_argnums: int | Sequence[int] = (), stabilize: bool = True
) -> Any:
    """A kernel from an array function. Arguments and results may be nested tuples, lists and dicts."""
    static = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
    options = {"static_argnums": static, "stabilize": stabilize}
    if fn is None:
        return lambda function: jit(function, **options)
    return Kernel(fn, static, stabilize, (jit, fn, options))
