"""One trace of a function: its IR, the calls that it is valid for, and its compiled code."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from actc.dialects import kernel
from actc.dialects.symbolic import Expr, Shape
from actc.dialects.types import element_of, shape_of
from actc.errors import CompileError
from actc.frontend.calls.arguments import Arguments, Static
from actc.frontend.calls.attempts import first_that_works
from actc.frontend.calls.boundary import Body, Boundary
from actc.frontend.calls.captures import Captures
from actc.frontend.calls.counts import limits
from actc.frontend.calls.naming import function_of, identifier
from actc.frontend.calls.releasing import collected
from actc.frontend.calls.writing import check_apart, check_writable, copied_whole, private_copy
from actc.frontend.numpy.numbers import LARGEST_COUNT
from actc.frontend.tracing import trees, volume
from actc.frontend.tracing.guards import still_holds
from actc.frontend.tracing.layouts import as_memory, has_gaps
from actc.frontend.tracing.trace import located, refuse
from actc.lowering.machine import choose_target, compiler_flags, read_machine, require_cpu_for
from actc.lowering.targets import CUDA, Target
from actc.passes.rewriter import main_function, remove_unused
from actc.runtime import library, shim
from actc.runtime.forking import fork_must_wait
from actc.runtime.frozen import panels_of
from actc.runtime.reporting import Progress

if TYPE_CHECKING:
    from actc.lowering.parts import Parts


class _Watched:
    """A call's arguments, which note the places that are read."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.leaves, self.read = leaves, set[int]()

    def __getitem__(self, at: int) -> Any:
        self.read.add(at)
        return self.leaves[at]


def _places_read(evaluators: Iterable[Callable[[Any], Any]], leaves: Sequence[Any]) -> set[int]:
    numbers = _Watched(leaves)
    for evaluate in evaluators:
        evaluate(numbers)
    return numbers.read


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
        counts: Sequence[int] | None = None,
        compiles_control: bool = True,
    ) -> None:
        """Trace `body` on arrays of the shapes in `dims`. `sizes` has this call's symbolic sizes.

        With `is_optional`, the caller falls back on plain sizes, whose bits this program must give.
        The integer arguments in `counts` are sizes too, and others may become so, unless it is None.
        """
        self.name, self.dims, self.is_optional = identifier(name), dims, is_optional
        self._strided = set(arguments.steps)
        self._statics = [leaf.value for leaf in arguments.leaves if type(leaf) is Static]
        start, boundary = time.perf_counter(), Boundary(body, arguments, names, dims, counts, copies_captures)
        trace, results = first_that_works(
            boundary.trace, sizes, arguments.leaves, is_optional, compiles_control
        )
        self.trace_seconds = time.perf_counter() - start
        self.outputs, self.written, self.released = boundary.outputs, boundary.written, boundary.released
        remove_unused(trace.block)
        self._volume = volume.total(trace.block)
        volume.check(self._volume, trace.sizes)
        self.counts, self.has_control = trace.counts, bool(trace.compiled)
        self.requires, self.fixed, self.failures = tuple(trace.requires), trace.fixed, trace.failures
        environment: Any = getattr(os.environ, "_data", {})
        self.guards = [
            *trace.guards.values(),
            [shim.ITEM, environment, b"ACTC_TARGET", environment.get(b"ACTC_TARGET", shim.MISSING)],
        ]
        self.captures = Captures.of(trace)
        self.structure = results.structure
        self.constants = [leaf if type(leaf) is str else shim.MISSING for leaf in results.leaves]
        self.returned = [
            leaf if type(leaf) is shim.Argument else None for leaf in results.leaves if type(leaf) is not str
        ]

        leaves = arguments.leaves
        self._places = [at for at, leaf in enumerate(leaves) if type(leaf) is not Static]
        self._array_places = [
            count for count, at in enumerate(self._places) if type(leaves[at]) not in (int, float)
        ]
        self._not_frozen = [at for at, is_so in arguments.frozen.items() if not is_so]
        labels = [*(identifier(names[at]) for at in self._places), *self.captures.names]
        function = function_of(self.name, trace, labels, results)
        if boundary.written_inputs:
            kernel.annotate(function, writes=boundary.written_inputs)
        are_frozen = [*(arguments.frozen.get(at, False) for at in self._places), *self.captures.are_frozen]
        if any(are_frozen):
            kernel.annotate(function, frozen=tuple(at for at, is_so in enumerate(are_frozen) if is_so))
        self.size_names = kernel.size_names(function)
        self.module = ModuleOp([function])
        self._libraries: dict[tuple[str, bool], library.Library] = {}

    @cached_property
    def text(self) -> str:
        """What decides the code. Moving the function in its file does not change it."""
        return kernel.to_text(self.module, lines=False)

    def is_current(self) -> bool:
        """Whether all that the function read from outside is as it was."""
        return all(map(still_holds, self.guards)) and self.captures.have_traced_forms

    def match(self, arguments: Arguments, shapes: dict[int, tuple[int, ...]]) -> dict[str, int] | None:
        """The symbolic sizes for these shapes, or None if the program is not valid for them."""
        sizes: dict[str, int] = {}
        pairs = [pair for at, dims in self.dims.items() for pair in zip(dims, shapes[at], strict=True)]
        for dim, size in pairs:
            if dim.atom in dim.symbols:
                sizes.setdefault(dim.atom, size)
        if any(dim.evaluate(sizes) != size for dim, size in pairs):
            return None
        sizes |= {name: int(arguments.leaves[at]) for name, at in self.counts.items()}
        if not all(0 <= sizes[name] < LARGEST_COUNT for name in self.counts):
            return None
        valid = all(claim.evaluate(sizes) >= 0 for claim in self.requires)
        return sizes if valid and self._has_fixed_numbers(arguments.leaves) else None

    def _has_fixed_numbers(self, leaves: Sequence[Any]) -> bool:
        try:
            return all(evaluate(leaves) == value for evaluate, value in self.fixed)
        except (ArithmeticError, TypeError, ValueError):
            # It may be in a branch that this call does not take.
            return False

    def gives_plain_bits(self, sizes: dict[str, int]) -> bool:
        """Whether a trace with these sizes as plain numbers would give the same bits."""
        return all(claim.evaluate(sizes) >= 0 for claim in self._claims_for_plain_bits(sizes))

    def _claims_for_plain_bits(self, sizes: dict[str, int]) -> Sequence[Expr]:
        if not self.is_optional:
            return ()
        are_long = [size - kernel.LONG_AXIS for size in self._axes]
        return are_long if all(claim.evaluate(sizes) >= 0 for claim in are_long) else self._assumptions

    @cached_property
    def _axes(self) -> set[Expr]:
        sizes = volume.symbolic_sizes(main_function(self.module).body.block)
        return {size for size in sizes if size.symbols <= set(self.size_names)}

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
        made.returned, made.counts = [None] * len(types), {}  # It is bound for one value of each count.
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
        if target is CUDA:
            raise CompileError(
                "NumPy's arrays are not on a GPU. For the target cuda, export the kernel, or call it on CUDA "
                "tensors through actc.torch.wrap."
            )
        require_cpu_for(target)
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

    def fail(self, status: int, values: Sequence[int]) -> NoReturn:
        """Raise for a kernel's status, which actc_abi.h describes."""
        index, code = divmod(status, 1 << 32)
        if code == shim.NO_MEMORY:
            raise MemoryError(
                located("there is no memory for an array whose size the data decide, or for a loop's tape")
            )
        sizes = dict(zip(self.size_names, values, strict=False))
        raise self.failures[code - 1].error(None if index == -(1 << 31) else index, sizes)

    def require_known_shapes(self, user: str) -> None:
        if self.released:
            raise refuse(
                f"The size of a result depends on the data, and {user} must know it beforehand.",
                "Return an array of the largest size, and a count.",
            )

    def require_no_draws(self, user: str) -> None:
        if self.captures.seeds:
            raise refuse(
                f"The function draws random numbers, and {user} cannot.", "Pass them as an argument."
            )

    def finish(self, outputs: Sequence[Any]) -> Any:
        if self.released:
            places = [place for place, argument in enumerate(self.returned) if argument is None]
            types = {places[at]: dtype for at, dtype in self.released.items()}
            outputs = [collected(x, types[at]) if at in types else x for at, x in enumerate(outputs)]
        rest = iter(outputs)
        return trees.unflatten(
            self.structure, (next(rest) if leaf is shim.MISSING else leaf for leaf in self.constants)
        )

    def run(
        self,
        target: Target,
        arguments: Arguments,
        values: Sequence[Any],
        sizes: dict[str, int],
        shape: tuple[int, ...] | None = None,
    ) -> tuple[Any, Callable[..., Any] | None]:
        """The result, and the bound kernel, if that alone would do all that a later call needs.

        `values` are the arguments' `plain_values`.
        """
        leaves = arguments.leaves
        sources, captured = self.captures.arrays, self.captures.with_new_seeds(leaves)
        given = [
            *(
                x if isinstance(x, np.ndarray) else leaf
                for x, leaf in zip(arguments.given, leaves, strict=True)
            ),
            *sources,
        ]
        for at, name in self.written.items():
            check_writable([*arguments.given, *sources][at], given[at], name)
        are_far = check_apart(self.written, given)
        passed = [*values, *captured]
        in_place = [at for at in self.written if at in self._strided or at >= len(leaves)]
        shielded = [at for at in in_place if has_gaps(given[at]) and at in self._copied_whole(target)]
        for at in shielded:
            passed[at] = private_copy(given[at])
        values = passed[: len(leaves)]
        captured = [
            as_memory(passed[at]) if at in shielded else x for at, x in enumerate(captured, len(leaves))
        ]
        plan = self.pinned(self.plan(target, leaves, sizes, shape, captured), leaves)
        bound = shim.bind(plan if are_far else replace(plan, written=()))
        copies = {id(passed[at]): at for at in range(len(passed)) if at in self.dims or at in self.written}
        copies = {key: at for key, at in copies.items() if passed[at] is not given[at]}
        try:
            result = bound(*values)
        finally:
            for at in self.written.keys() & copies.values():
                if not np.may_share_memory(given[at], passed[at]):
                    given[at][...] = passed[at]
        if copies and any(self.returned):
            result = trees.map_leaves(lambda x: given[copies[id(x)]] if id(x) in copies else x, result)
        return result, bound if are_far and self.binds_for_good and not shielded else None

    def _copied_whole(self, target: Target) -> list[int]:
        """The written arrays whose gaps it would overwrite with what they held when the call began."""
        places = list(self.written)
        return [places[number] for number in copied_whole(self.code(target))]

    @property
    def passes_arrays_on(self) -> bool:
        """Whether it matters that a bound kernel is given the caller's own arrays, and not copies."""
        return bool(self.written) or any(self.returned)

    def with_copied_captures(self, leaves: Sequence[Any]) -> Program:
        """This program, reading its captured arrays as they are now, and always drawing as this call would."""
        if not self.captures.arrays:
            return self
        made = copy.copy(self)
        made.captures = self.captures.copied(leaves)
        return made

    def _kept(self, code: library.Library, leaves: Sequence[Any]) -> list[shim.Kept]:
        """Pack what is not packed yet, and say where a bound kernel finds it."""
        found = [shim.Kept(at, None) for at in self._not_frozen]
        for panels in panels_of(code) if kernel.attribute(main_function(self.module), "frozen") else ():
            if panels.source < len(self._places):
                panels.of(leaves[self._places[panels.source]], code)
                found.append(shim.Kept(self._places[panels.source], panels.key))
            else:
                captured = self.captures.arrays[panels.source - len(self._places)]
                found.append(shim.Kept(-1, panels.of(captured, code)))
        return found

    def hidden_inputs(self, code: library.Library) -> list[Any]:
        """For code that is run on no frozen arguments: what it takes after those."""
        return [*self.captures.passed(), *(panels for _, panels in self._kept(code, ()))]

    def bind(
        self,
        target: Target,
        leaves: Sequence[Any],
        sizes: dict[str, int],
        shape: tuple[int, ...] | None = None,
    ) -> Callable[..., Any]:
        """The kernel as it was traced, whatever has changed since of what the function reads."""
        return shim.bind(replace(self.plan(target, leaves, sizes, shape), guards=()))

    def plan(
        self,
        target: Target,
        leaves: Sequence[Any],
        sizes: dict[str, int],
        shape: tuple[int, ...] | None = None,
        captured: Sequence[np.ndarray] | None = None,
        is_timed: bool = False,
    ) -> shim.Plan:
        """For exactly these leaves' types and shapes. `shape` overrides the outputs'."""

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
        plain = not self.released and all(leaf is shim.MISSING for leaf in self.constants)
        flat = plain and self.structure == (tuple, None, (None,) * len(self.returned))
        outputs = iter((dtype, evaluated(dims)) for dtype, dims in self.outputs)
        claims = (
            [*self.requires, *self._claims_for_plain_bits(sizes), volume.claim(self._volume)]
            if self.counts
            else []
        )
        lengths = (size for _, dims in self.outputs for size in dims)
        return shim.Plan(
            code=self.code(target, is_timed),
            arguments=[expected(*pair) for pair in enumerate(leaves)],
            captured=self.captures.passed() if captured is None else captured,
            kept=self._kept(self.code(target, is_timed), leaves),
            outputs=[argument or next(outputs) for argument in self.returned],
            sizes=[sizes[name] for name in self.size_names],
            guards=guards,
            finish=None if plain and self.structure is None else tuple if flat else self.finish,
            fail=self.fail,
            written=list(self.written),
            counts=[(at, self.size_names.index(name)) for name, at in self.counts.items()],
            limits=limits(self.counts, claims, lengths, sizes),
        )

    def fixed_inputs(self, leaves: Sequence[Any]) -> dict[int, np.ndarray]:
        """By their places among the inputs, the numbers whose values it needed, and not only their truth."""
        needed = _places_read((evaluate for evaluate, found in self.fixed if type(found) is not bool), leaves)
        return {place: np.asarray(leaves[at]) for place, at in enumerate(self._places) if at in needed}

    def pinned(self, plan: shim.Plan, leaves: Sequence[Any]) -> shim.Plan:
        """The plan for only these values of the numbers that the program has specialised on."""
        places = _places_read((evaluate for evaluate, _ in self.fixed), leaves)
        arguments = [
            shim.Pinned(argument, np.asarray(leaves[at]).tobytes()) if at in places else argument
            for at, argument in enumerate(plan.arguments)
        ]
        return replace(plan, arguments=arguments)

    @property
    def binds_for_good(self) -> bool:
        """Whether a kernel bound to a `pinned` plan checks all that matters, and sees later changes to the captured arrays."""
        return not self.captures.seeds and self.captures.are_read_in_place
