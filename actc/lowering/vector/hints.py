"""`advise-compiler`: marks what the C compiler should treat specially, so that the printer need not guess.

scf.for ... { fma ... }     =>      scf.for ... { fma ... } {act.unroll = #act.integer<4>}
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import func, scf

from actc.dialects import act, base, kernel, vec
from actc.dialects.kernel import Level
from actc.passes.rewriter import FunctionPass, body_ops, has_effect

_UNROLL = "act.unroll"
_COPIES = 4
_LEAST_SUMS = 4
_SHORT_BODY = 32
_CROWDED_BODIES = range(17, 150)
"""In ops. A shorter body has registers enough, and a longer one is not interleaved."""


def unroll_count(loop: scf.ForOp) -> int | None:
    found = loop.attributes.get(_UNROLL)
    return found.data if isinstance(found, base.INTEGER) else None


def _only_accumulates(loop: scf.ForOp) -> bool:
    """Whether it is like the inner loop of a product, whose counter is a tenth of its instructions."""
    ops = body_ops(loop.body.block)
    is_plain = not any(op.regions or has_effect(op) for op in ops if not isinstance(op, vec.PrefetchOp))
    return is_plain and len(loop.results) >= _LEAST_SUMS and len(ops) < _SHORT_BODY


def _sums_integers(loop: scf.ForOp) -> bool:
    return any(
        isinstance(op, act.ElementwiseOp) and op.primitive.startswith("dot_") for op in loop.body.block.ops
    )


def _has_several_results(loop: scf.ForOp) -> bool:
    ops = body_ops(loop.body.block)
    stores = sum(isinstance(op, vec.WriteOp) for op in ops)
    return stores > 1 and len(ops) in _CROWDED_BODIES and not any(op.regions for op in ops)


@dataclass(frozen=True)
class AdviseCompiler(FunctionPass):
    """Mark the loops that the C compiler should unroll, and the kernels that need options of its own."""

    name = "advise-compiler"
    levels = (Level.ARRAYS, Level.LOOPS)

    def run(self, function: func.FuncOp) -> None:
        loops = [op for op in function.walk() if isinstance(op, scf.ForOp)]
        accumulating = list(filter(_only_accumulates, loops))
        for loop in accumulating:
            loop.attributes[_UNROLL] = base.INTEGER.new(_COPIES)
        # GCC's scheduler helps a loop with several results, but spills a product's sums.
        if not accumulating and any(map(_has_several_results, loops)):
            kernel.annotate(function, crowded=1)
        if any(map(_sums_integers, accumulating)):
            kernel.annotate(function, dots=1)
