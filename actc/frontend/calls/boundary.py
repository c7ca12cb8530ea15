"""Traces a kernel's function from outside: what its arguments become, and its results and writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects import func

from actc.dialects.symbolic import Shape, expr
from actc.frontend.calls.arguments import Arguments, Spec, Static
from actc.frontend.calls.releasing import released
from actc.frontend.functions.regions import Results
from actc.frontend.numpy.libraries.generators import stand_in_for
from actc.frontend.stand_ins.containers import container_kind, real_container_kind
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.layouts import into_memory, steps_of
from actc.frontend.tracing.randomness import is_numpys_generator
from actc.frontend.tracing.rows import Rows
from actc.frontend.tracing.trace import Trace, refuse
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives.arrays import interleaved
from actc.primitives.term import Term
from actc.runtime import shim

Body = Callable[[Sequence[Any], dict[str, Any]], Any]


@dataclass
class Boundary:
    """After `trace` it has `outputs`, `released`, `written` and `written_inputs`."""

    body: Body
    arguments: Arguments
    names: list[str]
    dims: dict[int, Shape]
    counts: Sequence[int] | None
    copies_captures: bool

    def trace(self, trace: Trace) -> Results:
        trace.copies_captures, trace.allows_counts = self.copies_captures, self.counts is not None
        with trace.active():
            leaves = [self._parameter(trace, at) for at in range(len(self.arguments.leaves))]
            trace.parameters = leaves
            for at in self.counts or ():
                trace.count(at)
            returned = self.body(
                *trees.unflatten(trees.map_kinds(container_kind, self.arguments.structure), leaves)
            )
            last_values = self._note_writes(trace)
            results = Results.of(returned)
            self._note_returned(trace, results)
            results.structure = trees.map_kinds(real_container_kind, results.structure)
            stored = self._note_outputs(trace, results)
            trace.block.add_op(func.ReturnOp(*[term.value for term in (*stored, *last_values)]))
        return results

    def _note_outputs(self, trace: Trace, results: Results) -> list[Term]:
        for leaf in results.leaves:
            if type(leaf) is Rows:
                raise refuse(
                    "The function returns a list that a loop has filled.", "Return np.array() of it."
                )
            if type(leaf) not in (Traced, str, shim.Argument):
                raise refuse(
                    f"The function returns a {leaf.__class__.__name__}.",
                    "Return arrays, in tuples, lists and dicts.",
                )
        given = (x.dtype for x in self.arguments.arrays.values())
        floats = [dtypes.part_of(dtype) for dtype in given if dtypes.is_inexact(dtype)]
        usual = dtypes.promote(*floats) if floats else dtypes.FLOAT64
        for_weak = {"f": usual, "c": dtypes.complex_for(usual)}
        types = [for_weak.get(x.dtype.kind, x.dtype) if x.weak else x.dtype for x in results.arrays]
        stored = [x.term.cast(dtypes.stored(dtype)) for x, dtype in zip(results.arrays, types, strict=True)]
        self.released = {
            at: types[at] for at, x in enumerate(stored) if any(map(trace.extents.are_in, x.shape))
        }
        """The types of the results whose sizes depend on the data, by their places."""
        for at, record in zip(self.released, released([stored[at] for at in self.released]), strict=True):
            stored[at], types[at] = record, dtypes.INT64
        self.outputs: list[tuple[np.dtype, Shape]] = [
            (dtype, x.shape) for dtype, x in zip(types, stored, strict=True)
        ]
        return list(map(interleaved, stored))

    def _note_writes(self, trace: Trace) -> list[Term]:
        """The last contents of the memory that is written to."""
        passed = [at for at, leaf in enumerate(self.arguments.leaves) if type(leaf) is not Static]
        has_changed = lambda x: bool(x.version or x.is_stale)  # noqa: E731
        written = [
            (passed.index(at), trace.parameters[at], at) for at in passed if has_changed(trace.parameters[at])
        ]
        for array in filter(has_changed, trace.outside):
            trace.capture(array.source)
            place = list(trace.captured).index(id(array.source))
            written.append((len(passed) + place, array, len(self.arguments.leaves) + place))
        if self.copies_captures and any(at >= len(self.arguments.leaves) for *_, at in written):
            raise refuse(
                "A lowered function cannot write to an array that it captures.", "Pass it as an argument."
            )
        self.written_inputs = tuple(place for place, _, _ in written)
        self.written = {
            at: self.names[at] if at < len(self.names) else "a captured array" for *_, at in written
        }
        """The places, among the arguments and then the captured arrays, of those that are written to."""
        found: list[Term] = []
        for place, array, at in written:
            if array.is_stale:
                raise refuse(
                    f"The function writes to an array that may or may not be {self.written[at]}: NumPy's choice "
                    "of layout, or the way through a loop or a branch, decides that.",
                    "Work on a .copy() of it, and assign the result with `[...] =` if the caller is to see it.",
                )
            is_argument = at < len(self.arguments.leaves)
            steps = self.dims[at][array.ndim :] if is_argument else tuple(map(expr, steps_of(array.source)))
            elements = array.term.cast(dtypes.stored(array.dtype))
            found.append(into_memory(Term(trace.builder, trace.block.args[place]), elements, steps))
        return found

    def _note_returned(self, trace: Trace, results: Results) -> None:
        """A returned argument is that same array. Exported C has a result for it, unless it is written to."""
        places = {id(x): at for at, x in enumerate(trace.parameters) if type(x) is Traced and not x.is_scalar}
        for position, leaf in enumerate(results.leaves):
            if id(leaf) in places and (not self.copies_captures or places[id(leaf)] in self.written):
                results.leaves[position] = shim.Argument(places[id(leaf)])

    def _parameter(self, trace: Trace, at: int) -> Any:
        leaf = self.arguments.leaves[at]
        if type(leaf) is Static:
            return stand_in_for(leaf.value, at) if is_numpys_generator(leaf.value) else leaf.value
        dtype = leaf.dtype if at in self.dims else np.dtype(type(leaf))
        dims = self.dims.get(at, ())
        rank = len(dims) - len(self.arguments.steps.get(at, ()))
        made = Traced(trace.argument(dtype, dims[:rank], dims[rank:]), dtype, weak=at not in self.dims)
        if made.weak:
            made.evaluate = lambda numbers: numbers[at]
            return made
        made.order = self.arguments.layouts.get(at, Order.C)
        made.is_scalar = not made.dims and (type(leaf) is Spec or made.order is None)
        made.weak = made.is_scalar and dtype == dtypes.COMPLEX128 and type(leaf) is not Spec
        if type(leaf) is not Spec and not made.dims:
            made.as_number = lambda numbers: numbers[at][()]
        return made
