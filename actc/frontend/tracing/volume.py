"""The sizes in a traced program. One so large that a count could wrap around is refused."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import Block

from actc.dialects import arr, flow
from actc.dialects.symbolic import ZERO, Expr, product
from actc.dialects.types import shape_of
from actc.frontend.tracing.trace import located

_MOST_ELEMENTS = 1 << 54
"""Far beyond any memory, and far enough below 2^63 for eight bytes each and the derivatives' arrays."""


def total(block: Block) -> Expr:
    """The elements that a block's ops compute or read. A view that only views look into has none."""
    count = ZERO
    for op in block.ops:
        if isinstance(op, flow.SizeOp):
            break  # The kernel checks the sizes of the arrays that it finds itself.
        values = [*op.operands, *op.results] if not isinstance(op, arr.GatherOp) else op.operands[1:]
        count = sum((product(shape) for shape in {shape_of(value.type) for value in values}), count)
        inner = sum((total(region.block) for region in op.regions), ZERO)
        inner = inner.substitute({op.step: ZERO}) if isinstance(op, flow.LoopOp) else inner
        count = count + (inner * op.length if isinstance(op, arr.SteppingOp) else inner)
    return count


def symbolic_sizes(block: Block) -> set[Expr]:
    """The length of each axis, in any array, and of each loop, that is not a plain number."""
    values = [*block.args, *(result for op in block.walk() for result in op.results)]
    lengths = (op.length for op in block.walk() if isinstance(op, flow.LoopOp))
    sizes = (*lengths, *(size for value in values for size in shape_of(value.type)))
    return {size for size in sizes if not size.is_constant}


def claim(elements: Expr) -> Expr:
    """It is negative where `check` raises."""
    return _MOST_ELEMENTS - 1 - elements


def check(elements: Expr, sizes: Mapping[str, int]) -> None:
    if elements.symbols <= sizes.keys() and (count := elements.evaluate(sizes)) >= _MOST_ELEMENTS:
        raise MemoryError(
            located(f"the function's arrays have {count:.3g} elements, which no machine can hold")
        )
