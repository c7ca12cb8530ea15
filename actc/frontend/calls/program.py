"""One trace of a function: its IR, the calls that it is valid for, and its compiled code."""

from __future__ import annotations

import copy
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from actc.dialects import kernel
from actc.dialects.symbolic import Expr, Shape
from actc.dialects.types import element_of, shape_of
from actc.errors import CompileError
from actc.frontend.calls.arguments import Arguments, Spec, Static
from actc.frontend.functions.regions import Results, is_cell
from actc.frontend.functions.substitution import container_kind, real_container_kind
from actc.frontend.numpy import SEMANTICS
from actc.frontend.tracing import dtypes, randomness, trees, volume
from actc.frontend.tracing.guards import still_holds
from actc.frontend.tracing.layouts import as_memory, steps_of
from actc.frontend.tracing.trace import Trace, located, refuse
from actc.frontend.tracing.traced import Order, Traced
from actc.lowering.machine import compiler_flags, read_machine
from actc.lowering.targets import TARGETS, Target, find_target
from actc.passes.rewriter import main_function, remove_unused
from actc.runtime import library, shim
from actc.runtime.forking import fork_must_wait
from actc.runtime.frozen import is_frozen, is_worth_keeping, panels_of
from actc.runtime.reporting import Progress

if TYPE_CHECKING:
    from actc.lowering.parts import Parts

Body = Callable[[Sequence[Any], dict[str, Any]], Any]


def _cpu_has(target: Target) -> bool:
    features = np._core._multiarray_umath.__cpu_features__  # pyright: ignore
    return all(features.get(name) for name in target.features)


def choose_target(name: str | None = None) -> Target:
    name = name or os.environ.get("ACTC_TARGET")
    return find_target(name) if name else next(filter(_cpu_has, TARGETS.values()))


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]|^(?=\d)|^$", "_", text)


def _is_same_trace(a: Trace, b: Trace) -> bool:
    ours, theirs = ([array.tobytes() for array, _ in trace.captured.values()] for trace in (a, b))
    return ours == theirs and a.block.is_structurally_equivalent(b.block)


class Program:
    is_fused = False

    def __init__(
        self,
        name: str,
        names: list[str],
        body: Body,
        arguments: Arguments,
        dims: dict[int, Shape],
        sizes: dict[str, int],
        is_optional: bool = False,
        copies_captures: bool = False,
    ) -> None:
        """Trace `body` on arrays of the shapes in `dims`. `sizes` has this call's symbolic sizes.

        With `is_optional`, the caller falls back on plain sizes, whose bits this program must give.
        """
        self.name, self.dims, self.is_optional = _identifier(name), dims, is_optional
        self._strided, self._copies_captures = set(arguments.steps), copies_captures
        self._statics = [leaf.value for leaf in arguments.leaves if type(leaf) is Static]
        start = time.perf_counter()
        trace, results = self._first_trace_that_works(body, arguments, sizes)
        self.trace_seconds = time.perf_counter() - start
        remove_unused(trace.block)
        self._volume = volume.total(trace.block)
        volume.check(self._volume, sizes)
        self.requires, self.fixed, self.failures = tuple(trace.requires), trace.fixed, trace.failures
        environment: Any = getattr(os.environ, "_data", {})
        self.guards = [
            *trace.guards.values(),
            [shim.ITEM, environment, b"ACTC_TARGET", environment.get(b"ACTC_TARGET", shim.MISSING)],
        ]
        self.captured = [(array, array.shape, array.dtype) for array, _ in trace.captured.values()]
        self.structure = results.structure
        self.constants = [shim.MISSING if type(leaf) is Traced else leaf for leaf in results.leaves]

        types = trace.block.arg_types, [value.type for value in trace.block.last_op.operands]  # pyright: ignore[reportOptionalMemberAccess]
        function = func.FuncOp(self.name, types, Region(trace.block))
        passed = [
            _identifier(label)
            for label, leaf in zip(names, arguments.leaves, strict=True)
            if type(leaf) is not Static
        ]
        passed += [f"captured{at}" for at in range(len(self.captured))]
        for argument, label in zip(trace.block.args, passed, strict=True):
            argument.name_hint = label.rstrip("0123456789_") or "x"
        kernel.annotate(function, format=kernel.FORMAT_VERSION, arguments=tuple(passed))
        if self.requires:
            kernel.annotate(function, requires=self.requires)
        self._places = [at for at, leaf in enumerate(arguments.leaves) if type(leaf) is not Static]
        self._not_frozen = [at for at, is_so in arguments.frozen.items() if not is_so]
        are_frozen = [arguments.frozen.get(at, False) for at in self._places]
        are_frozen += [
            not copies_captures and is_frozen(array) and is_worth_keeping(array)
            for array, _, _ in self.captured
        ]
        if any(are_frozen):
            kernel.annotate(function, frozen=tuple(at for at, is_so in enumerate(are_frozen) if is_so))
        given = (arguments.leaves[at] for at in self._places)
        self._array_places = [at for at, leaf in enumerate(given) if type(leaf) not in (int, float)]
        self.size_names = kernel.size_names(function)
        self.module = ModuleOp([function])
        self._libraries: dict[tuple[str, bool], library.Library] = {}

    def _first_trace_that_works(
        self, body: Body, arguments: Arguments, sizes: dict[str, int]
    ) -> tuple[Trace, Results]:
        fix_branches, guesses, spells = False, dict[str, int](), False
        earlier: Trace | None = None
        while True:
            trace = Trace(SEMANTICS, sizes, arguments.leaves, self.is_optional, fix_branches, guesses, spells)
            trace.copies_captures = self._copies_captures
            generators = randomness.global_states()
            try:
                results = self._trace(trace, body, arguments)
            except Exception:
                if trace.has_unspelt_text:
                    spells = True
                elif trace.slice_limits:  # As in `x + table[:len(x)]`, a named size must fit inside an axis.
                    guesses = guesses | trace.slice_limits
                elif trace.branched_on_number and not fix_branches:
                    fix_branches = True  # Not every side of an `if` on a Python number need work.
                else:
                    raise
                continue
            if trace.has_unspelt_text:
                spells = True
            elif not randomness.has_drawn(generators):
                return trace, results
            elif threading.active_count() == 1 or (earlier and not _is_same_trace(earlier, trace)):
                randomness.refuse_draw()
            elif earlier:
                return trace, results
            else:
                earlier = trace  # Another thread may have drawn, and then a second trace is the same.

    def _trace(self, trace: Trace, body: Body, arguments: Arguments) -> Results:
        with trace.active():
            leaves = [self._parameter(trace, at, arguments) for at in range(len(arguments.leaves))]
            cells = {at: leaf.term.value for at, leaf in enumerate(leaves) if is_cell(leaf)}
            returned = body(*trees.unflatten(trees.map_kinds(container_kind, arguments.structure), leaves))
            self.written = [at for at, before in cells.items() if leaves[at].term.value is not before]
            """The arguments that the function writes to. Their new values follow its results."""
            results = Results.of(
                (returned, [leaves[at] for at in self.written]) if self.written else returned
            )
            results.structure = trees.map_kinds(real_container_kind, results.structure)
            for leaf in results.leaves:
                if type(leaf) not in (Traced, str):
                    raise refuse(
                        f"The function returns a {leaf.__class__.__name__}.",
                        "Return arrays, in tuples, lists and dicts.",
                    )
            floats = [x.dtype for x in arguments.arrays.values() if dtypes.is_float(x.dtype)]
            usual = dtypes.promote(*floats) if floats else dtypes.FLOAT64
            self.outputs: list[tuple[np.dtype, Shape]] = [
                (usual if x.weak and dtypes.is_float(x.dtype) else x.dtype, x.dims) for x in results.arrays
            ]
            stored = (
                x.term.cast(dtypes.stored(dtype))
                for x, (dtype, _) in zip(results.arrays, self.outputs, strict=True)
            )
            trace.block.add_op(func.ReturnOp(*[term.value for term in stored]))
        return results

    def _parameter(self, trace: Trace, at: int, arguments: Arguments) -> Any:
        leaf = arguments.leaves[at]
        if type(leaf) is Static:
            return leaf.value
        dtype = leaf.dtype if at in self.dims else np.dtype(type(leaf))
        dims = self.dims.get(at, ())
        rank = len(dims) - len(arguments.steps.get(at, ()))
        made = Traced(trace.argument(dtype, dims[:rank], dims[rank:]), dtype, weak=at not in self.dims)
        if made.weak:
            made.evaluate = lambda numbers: numbers[at]
            return made
        made.order = arguments.layouts.get(at, Order.C)
        made.is_scalar = not made.dims and (type(leaf) is Spec or made.order is None)
        if type(leaf) is not Spec and not made.dims:
            made.as_number = lambda numbers: numbers[at][()]
        return made

    @cached_property
    def text(self) -> str:
        """What decides the code. Moving the function in its file does not change it."""
        return kernel.to_text(self.module, lines=False)

    def is_current(self) -> bool:
        """Whether all that the function read from outside is as it was."""
        return all(map(still_holds, self.guards)) and all(
            (a.shape, a.dtype) == (s, d) for a, s, d in self.captured
        )

    def match(self, arguments: Arguments, shapes: dict[int, tuple[int, ...]]) -> dict[str, int] | None:
        """The symbolic sizes for these shapes, or None if the program is not valid for them."""
        sizes: dict[str, int] = {}
        for at, dims in self.dims.items():
            for dim, size in zip(dims, shapes[at], strict=True):
                if (sizes.setdefault(dim.atom, size) if dim.atom else dim.offset) != size:
                    return None
        valid = all(claim.evaluate(sizes) >= 0 for claim in self.requires)
        return (
            sizes
            if valid and all(evaluate(arguments.leaves) == value for evaluate, value in self.fixed)
            else None
        )

    def gives_plain_bits(self, sizes: dict[str, int]) -> bool:
        """Whether a trace with these sizes as plain numbers would give the same bits."""
        if not self.is_optional or all(size.evaluate(sizes) >= kernel.LONG_AXIS for size in self._axes):
            return True
        return all(claim.evaluate(sizes) >= 0 for claim in self._assumptions)

    @cached_property
    def _axes(self) -> set[Expr]:
        return volume.symbolic_sizes(main_function(self.module).body.block)

    @cached_property
    def _assumptions(self) -> tuple[Expr, ...]:
        return kernel.attribute(self.lower(choose_target(), "form-stages"), "assumes")

    def module_for(self, target: Target) -> ModuleOp:
        module = self.module.clone()
        kernel.annotate(main_function(module), target=target.name)
        return module

    def lower(self, target: Target, until: str | None = None) -> func.FuncOp:
        with fork_must_wait():  # Imported late, since they are not needed when the cache has the kernel.
            from actc.lowering.pipeline import FORMER_NAMES, Compile, LowerToVector

        module, names = self.module_for(target), list[str]()
        until = FORMER_NAMES.get(until or "", until)
        for step in (LowerToVector() if self.is_fused else Compile()).steps(module):
            names.append(step.name)
            if step.name == until:
                break
        if until not in (None, *names):
            raise ValueError(
                f"there is no pass {until!r} in the pipeline; it has {', '.join(dict.fromkeys(names))}"
            )
        return main_function(module)

    def with_module(self, module: ModuleOp) -> Program:
        """This program with other IR, which has been through `fuse-gather-scatter` at least."""
        made = copy.copy(self)
        vars(made).pop("text", None)
        made.module, made.is_fused, made._libraries = module, True, {}
        return made

    def part(self, function: func.FuncOp, known: Sequence[np.dtype]) -> Program:
        """A program for a function cut from this one's fused IR. Its first results have the `known` types."""
        made, types = self.with_module(ModuleOp([function])), function.function_type.outputs.data
        stored = [*known, *(np.dtype(element_of(type).dtype) for type in types[len(known) :])]
        made.outputs = list(zip(stored, map(shape_of, types), strict=True))
        made.structure, made.constants = (tuple, None, (None,) * len(types)), [shim.MISSING] * len(types)
        made.size_names = kernel.size_names(function)
        return made

    @cached_property
    def unread_arrays(self) -> list[int]:
        """Counting only the array arguments, those whose elements are never read."""
        arguments = self.lower(choose_target(), "fuse-gather-scatter").body.block.args
        return [count for count, at in enumerate(self._array_places) if arguments[at].first_use is None]

    def _parts(self, target: Target, is_timed: bool) -> Parts:
        with fork_must_wait():
            from actc.lowering.parts import Parts

        return Parts(self.lower(target, "plan-memory"), target, is_timed)

    def code(self, target: Target, is_timed: bool = False) -> library.Library:
        if not _cpu_has(target):
            best = next(filter(_cpu_has, TARGETS.values()))
            raise CompileError(
                f"this CPU cannot run the target {target.name}, which needs {', '.join(target.features)}; its best is {best.name}"
            )
        variant = target.name, is_timed
        if variant not in self._libraries:
            self._libraries[variant] = library.load(
                f"{variant} {read_machine(target)} {self.text}",
                compiler_flags(target),
                partial(self._parts, target, is_timed),
                shim.loading_meanwhile,
                Progress(self.name, "running the passes", self.trace_seconds),
            )
        return self._libraries[variant]

    def fail(self, status: int, sizes: dict[str, int] | None = None) -> NoReturn:
        """Raise for a kernel's status, which actc_abi.h describes."""
        index, code = divmod(status, 1 << 32)
        raise self.failures[code - 1].error(None if index == -(1 << 31) else index, sizes)

    def finish(self, outputs: Sequence[Any]) -> Any:
        rest = iter(outputs)
        return trees.unflatten(
            self.structure, (next(rest) if leaf is shim.MISSING else leaf for leaf in self.constants)
        )

    def write_back(self, result: Any, leaves: Sequence[Any]) -> Any:
        """A bound kernel's result, less the new values of arguments, which go into the caller's arrays."""
        if not self.written:
            return result
        arrays = [*(leaf for leaf in leaves if type(leaf) is np.ndarray), *self.captured_arrays()]
        for at, value in zip(self.written, result[1], strict=True):
            if sum(np.may_share_memory(leaves[at], array) for array in arrays) > 1:
                raise ValueError(located("the function writes to an argument that overlaps another array"))
            leaves[at][...] = value
        return result[0]

    def _is_viewed(self, captured: np.ndarray) -> bool:
        return not self._copies_captures and bool(steps_of(captured))

    def captured_arrays(self) -> list[np.ndarray]:
        return [
            as_memory(array) if self._is_viewed(array) else dtypes.contiguous(dtypes.as_array(array))
            for array, _, _ in self.captured
        ]

    def with_copied_captures(self) -> Program:
        """This program, reading its captured arrays as they are now."""
        if not self.captured:
            return self
        made = copy.copy(self)
        pairs = zip(self.captured, self.captured_arrays(), strict=True)
        copies = [array if is_frozen(array) else np.array(passed) for (array, _, _), passed in pairs]
        made.captured = [(array, array.shape, array.dtype) for array in copies]
        return made

    def _kept(self, code: library.Library, leaves: Sequence[Any]) -> list[shim.Kept]:
        """Pack what is not packed yet, and say where a bound kernel finds it."""
        found = [shim.Kept(at, None) for at in self._not_frozen]
        for panels in panels_of(code) if kernel.attribute(main_function(self.module), "frozen") else ():
            if panels.source < len(self._places):
                panels.of(leaves[self._places[panels.source]], code)
                found.append(shim.Kept(self._places[panels.source], panels.key))
            else:
                found.append(
                    shim.Kept(-1, panels.of(self.captured[panels.source - len(self._places)][0], code))
                )
        return found

    def hidden_inputs(self, code: library.Library) -> list[Any]:
        """For code that is run on no frozen arguments: what it takes after those."""
        return [*self.captured_arrays(), *(panels for _, panels in self._kept(code, ()))]

    def bind(
        self,
        target: Target,
        leaves: Sequence[Any],
        sizes: dict[str, int],
        shape: tuple[int, ...] | None = None,
        guarded: bool = True,
        is_timed: bool = False,
    ) -> Callable[..., Any]:
        """The kernel for exactly these leaves' types and shapes. `shape` overrides the outputs'."""

        def expected(at: int, leaf: Any) -> Any:
            if type(leaf) is np.ndarray:
                return (
                    shim.Strided(leaf.dtype, leaf.shape, leaf.strides)
                    if at in self._strided
                    else (leaf.dtype, leaf.shape)
                )
            return shim.Same(leaf.value) if type(leaf) is Static else type(leaf)

        def evaluated(dims: Sequence[Expr]) -> tuple[int, ...]:
            return tuple(size.evaluate(sizes) for size in dims) if shape is None else shape

        volume.check(self._volume, sizes)
        # The trace's own guards look at the objects that it was given, not at others that equalled them.
        statics = zip((leaf for leaf in leaves if type(leaf) is Static), self._statics, strict=False)
        others = [leaf for leaf, traced in statics if leaf.may_change and leaf.value is not traced]
        guards = [*self.guards, *([shim.PREDICATE, Static.is_unchanged, leaf, True] for leaf in others)]
        plain = all(leaf is shim.MISSING for leaf in self.constants)
        flat = plain and self.structure == (tuple, None, (None,) * len(self.outputs))
        return shim.bind(
            self.code(target, is_timed),
            [expected(*pair) for pair in enumerate(leaves)],
            self.captured_arrays(),
            self._kept(self.code(target, is_timed), leaves),
            [(dtype, evaluated(dims)) for dtype, dims in self.outputs],
            [sizes[name] for name in self.size_names],
            guards if guarded else (),
            None if plain and self.structure is None else tuple if flat else self.finish,
            partial(self.fail, sizes=sizes),
        )

    @property
    def reads_in_place(self) -> bool:
        """Whether a bound kernel sees later changes to the captured arrays."""
        return all(
            now is array or now.base is array or self._is_viewed(array)
            for now, (array, _, _) in zip(self.captured_arrays(), self.captured, strict=True)
        )
