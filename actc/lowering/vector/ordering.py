"""Orders a loop's body so that few values are alive at once.

Every value takes as many registers as the loop is interleaved. So the result with the least work
left is finished first, which frees its operands' registers for the others.
"""

from __future__ import annotations

from xdsl.ir import Block, Operation

from actc.dialects import vec
from actc.dialects.builder import block_of
from actc.passes.rewriter import ancestors, body_ops, has_effect, inputs_of


def finish_short_chains_first(body: Block) -> None:
    ops = body_ops(body)
    stores = [op for op in ops if isinstance(op, vec.WriteOp)]
    if len(stores) < 2:
        return
    early = ops[: ops.index(stores[0])]
    if any(op.regions and has_effect(op) for op in early):
        return
    outer = {value for op in ops for value in inputs_of(op) if block_of(value) is not body}
    chains = [set(ancestors(store.operands, outer)).intersection(early) for store in stores]
    placed: dict[Operation, None] = {}
    while chains:
        chains.remove(chain := min(chains, key=lambda chain: len(chain.difference(placed))))
        placed.update(dict.fromkeys(op for op in early if op in chain))
    for op in placed | dict.fromkeys(early):
        body.insert_op_before(body.detach_op(op), stores[0])
