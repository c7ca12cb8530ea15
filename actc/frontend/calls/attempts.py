"""Traces a function again, in a plainer way, when a trace fails for a reason that Python would not have."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from actc.errors import LimitError, TraceError
from actc.frontend.functions.regions import Results
from actc.frontend.numpy import SEMANTICS
from actc.frontend.stand_ins.choosing import STAND_INS
from actc.frontend.tracing import randomness
from actc.frontend.tracing.trace import Manner, Trace


def _is_same_trace(a: Trace, b: Trace) -> bool:
    ours, theirs = ([array.tobytes() for array, _ in trace.captured.values()] for trace in (a, b))
    return ours == theirs and a.block.is_structurally_equivalent(b.block)


def _may_work_in_python(trace: Trace, error: Exception) -> bool:
    """Whether the error may come of a value that a compiled loop or branch has made into data."""
    if isinstance(error, LimitError):  # Python would only take more operations and paths.
        return False
    return bool(trace.suspects) or (
        bool(trace.compiled) and isinstance(error, TraceError | TypeError | AttributeError)
    )


def _leaving_more_to_python(trace: Trace) -> Manner:
    """The likeliest culprits first, and at last every loop and branch."""
    manner, hardening = trace.manner, {site for site, hardens in trace.compiled.items() if hardens}
    if more := (trace.suspects - manner.plain_sites) or (hardening - manner.plain_sites):
        return replace(manner, plain_sites=manner.plain_sites | more)
    return replace(manner, compiles_control=False, plain_sites=frozenset())


def _with_other_choice(trace: Trace, error: Exception) -> Manner | None:
    """The manner to try next, if the error may come of a choice about lists, text, sizes or numbers."""
    manner = trace.manner
    if trace.deepest_item:
        return replace(manner, recent_items=trace.deepest_item)
    if trace.has_unspelt_text:
        return replace(manner, spells_in_branches=True)
    if trace.slice_limits:  # As in `x + table[:len(x)]`, a named size must fit inside an axis.
        return replace(manner, guesses=manner.guesses | trace.slice_limits)
    if (
        trace.has_rounded_to_float
        and not manner.rounds_to_integers
        and isinstance(error, IndexError | TypeError)
    ):
        return replace(manner, rounds_to_integers=True)
    if trace.branched_on_number and not manner.fixes_branches:  # Not every side of such an `if` need work.
        return replace(manner, fixes_branches=True)
    return None


def first_that_works(
    run: Callable[[Trace], Results],
    sizes: dict[str, int],
    leaves: Sequence[Any],
    is_optional: bool,
    compiles_control: bool,
) -> tuple[Trace, Results]:
    manner = Manner(compiles_control=compiles_control)
    earlier: Trace | None = None
    first_error: Exception | None = None
    while True:
        trace = Trace(SEMANTICS, STAND_INS, manner, sizes, leaves, is_optional)
        generators = randomness.global_states()
        try:
            results = run(trace)
        except Exception as error:
            if other := _with_other_choice(trace, error):
                manner = other
            elif manner.compiles_control and _may_work_in_python(trace, error):
                first_error, manner = first_error or error, _leaving_more_to_python(trace)
            elif first_error:
                raise first_error from None
            else:
                raise
            continue
        if trace.has_unspelt_text:
            manner = replace(manner, spells_in_branches=True)
        elif not randomness.has_drawn(generators):
            return trace, results
        elif threading.active_count() == 1 or (earlier and not _is_same_trace(earlier, trace)):
            randomness.refuse_draw()
        elif earlier:
            return trace, results
        else:
            earlier = trace  # Another thread may have drawn, and then a second trace is the same.
