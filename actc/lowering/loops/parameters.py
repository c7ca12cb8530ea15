"""The parameters that `apply-schedule` gives a function."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.ir import Attribute, Block

from actc.dialects import kernel
from actc.dialects.builder import Builder
from actc.dialects.types import I64, buffer_type, count_of, element_of
from actc.lowering.loops.emitter import Emitter, Place
from actc.primitives.term import Term, terms


def needs_scratch(outlined: func.FuncOp) -> bool:
    return len(kernel.attribute(outlined, "memory")) > 1


def start_body(function: func.FuncOp, last_types: Sequence[Attribute]) -> tuple[Block, Emitter, list[Term]]:
    """The new body, an emitter that knows its buffers and sizes, and its last arguments."""
    buffers, sizes = function.body.block.args, kernel.attribute(function, "sizes")
    types = [*(buffer_type(element_of(buffer.type)) for buffer in buffers), *[I64.type] * len(sizes)]
    block = Block(arg_types=[*types, *last_types])
    emitter = Emitter(Builder(block))
    arguments = terms(emitter.builder, block.args)
    inputs = len(buffers) - kernel.attribute(function, "outputs")
    for buffer, argument in zip(buffers, arguments, strict=False):
        argument.value.name_hint = buffer.name_hint
        # A load that leaves a loop runs even if the loop does not, so its element must be there for sure.
        never_changes = buffer.index < inputs and count_of(buffer.type).is_constant
        never_changes &= buffer.index not in kernel.attribute(function, "writes")
        emitter.places[buffer] = Place(argument, never_changes=never_changes)
    emitter.indices.terms.update(zip(sizes, arguments[len(buffers) :], strict=False))
    return block, emitter, arguments[len(types) :]
