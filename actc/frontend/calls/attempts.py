"""Traces a function again, in a plainer way, when a trace fails for a reason that Python would not have."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from actc.errors import LimitError, TraceError
from actc.frontend.functions.regions import Results
from actc.frontend.numpy import SEMANTICS
from actc.frontend.tracing import randomness
from actc.frontend.tracing.trace import Trace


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


def _more_plain_sites(trace: Trace, plain_sites: set[object]) -> set[object] | None:
    """The likeliest culprits first. None leaves all to Python."""
    hardening = {site for site, hardens in trace.compiled.items() if hardens}
    more = (trace.suspects - plain_sites) or (hardening - plain_sites)
    return plain_sites | more if more else None


def first_that_works(
    run: Callable[[Trace], Results],
    sizes: dict[str, int],
    leaves: Sequence[Any],
    is_optional: bool,
    compiles_control: bool,
) -> tuple[Trace, Results]:
    fix_branches, guesses, spells, rounds_to_integers = False, dict[str, int](), False, False
    earlier: Trace | None = None
    plain_sites: set[object] | None = set() if compiles_control else None
    first_error: Exception | None = None
    while True:
        options = is_optional, fix_branches, guesses, spells, plain_sites
        trace = Trace(SEMANTICS, sizes, leaves, *options)
        trace.rounds_to_integers = rounds_to_integers
        generators = randomness.global_states()
        try:
            results = run(trace)
        except Exception as error:
            if trace.has_unspelt_text:
                spells = True
            elif trace.slice_limits:  # As in `x + table[:len(x)]`, a named size must fit inside an axis.
                guesses = guesses | trace.slice_limits
            elif (
                trace.has_rounded_to_float
                and not rounds_to_integers
                and isinstance(error, IndexError | TypeError)
            ):
                rounds_to_integers = True
            elif trace.branched_on_number and not fix_branches:
                fix_branches = True  # Not every side of an `if` on a Python number need work.
            elif plain_sites is not None and _may_work_in_python(trace, error):
                first_error, plain_sites = first_error or error, _more_plain_sites(trace, plain_sites)
            elif first_error:
                raise first_error from None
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
