"""A finished trace as a function of the IR, whose arguments and results have the user's names."""

from __future__ import annotations

import re

from xdsl.dialects import func
from xdsl.ir import Region

from actc.dialects import kernel
from actc.frontend.functions.regions import Results
from actc.frontend.tracing import trees
from actc.frontend.tracing.trace import Trace
from actc.frontend.tracing.traced import Traced


def identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]|^(?=\d)|^$", "_", text)


def _result_names(results: Results) -> tuple[str, ...]:
    """A dict's are its keys. Those in a tuple or a list are numbered first."""
    assert results.structure is not None
    _, keys, children = results.structure
    labels = keys or [f"result{at}" for at in range(len(children))]
    pairs = zip(labels, children, strict=True)
    names = [name for label, child in pairs for name in trees.leaf_names(child, str(label), "{}_{}")]
    return tuple(identifier(name) for name, x in zip(names, results.leaves, strict=True) if type(x) is Traced)


def function_of(name: str, trace: Trace, argument_names: list[str], results: Results) -> func.FuncOp:
    types = trace.block.arg_types, [value.type for value in trace.block.last_op.operands]  # pyright: ignore[reportOptionalMemberAccess]
    function = func.FuncOp(name, types, Region(trace.block))
    for argument, label in zip(trace.block.args, argument_names, strict=True):
        argument.name_hint = label.rstrip("0123456789_") or "x"
    kernel.annotate(function, format=kernel.FORMAT_VERSION, arguments=tuple(argument_names))
    if any(keys for _, keys, _ in trees.containers(results.structure)):
        kernel.annotate(function, results=_result_names(results))
    if trace.requires:
        kernel.annotate(function, requires=tuple(trace.requires))
    if trace.counts:
        kernel.annotate(function, counts=tuple(trace.counts))
    return function
