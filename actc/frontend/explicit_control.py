"""`while_loop`, `fori_loop` and `cond`, for functions whose own loops and branches cannot be read."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from actc.frontend.functions.regions import Writes, inline
from actc.frontend.kernel import Kernel
from actc.frontend.stand_ins.copies import followed
from actc.frontend.tracing.trace import current, state
from actc.frontend.tracing.tracebacks import with_short_tracebacks


def _on_trust(function: Callable[..., Any]) -> Callable[..., Any]:
    """As in JAX, the caller vouches that it has no effects in Python."""

    def call(*args: Any) -> Any:
        trace = current()
        trace.trusted += 1
        try:
            return inline(function, args, writes=Writes.SHARED)
        finally:
            trace.trusted -= 1

    return call


def _written_in_python(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function's own statements are compiled, as a user's are. Outside a trace it runs as a kernel."""

    @wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        return followed(function)(*args, **kwargs)

    kernel = Kernel(traced)

    @with_short_tracebacks
    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        return (kernel if state.trace is None else traced)(*args, **kwargs)

    return run


@_written_in_python
def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """Replace the value by `body(value)` for as long as `cond(value)` holds, starting from `init`."""
    cond, body, value = _on_trust(cond), _on_trust(body), init
    while cond(value):
        value = body(value)
    return value


@_written_in_python
def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """Replace the value by `body(i, value)` for each `i` in `range(lower, upper)`, starting from `init`."""
    body, value = _on_trust(body), init
    for i in range(lower, upper):
        value = body(i, value)
    return value


@_written_in_python
def cond(test: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands)` if the scalar `test` holds, and else `if_false(*operands)`."""
    if_true, if_false = _on_trust(if_true), _on_trust(if_false)
    return if_true(*operands) if test else if_false(*operands)
