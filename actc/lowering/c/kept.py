"""Panels that outlive a call: the driver takes them as inputs, and the runtime packs each only once."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType
from xdsl.ir import BlockArgument

from actc.dialects import kernel, stage
from actc.lowering.buffers.costs import bytes_of
from actc.lowering.drivers import callee_of, calls_in


def take_out_packing(driver: func.FuncOp, symbols: Mapping[str, str]) -> str:
    """Change a planned driver so, and give the C that runtime/frozen.py reads and calls."""
    block, numbers, cases = driver.body.block, list[int](), list[str]()
    for call in calls_in(driver):
        source, alloc = call.operands[0], call.operands[-1].owner
        if isinstance(source, BlockArgument) and isinstance(alloc, stage.AllocOp) and alloc.scope == "kept":
            symbol = symbols[callee_of(call)]
            numbers += [source.index, bytes_of(alloc.result).offset, int(symbol[-15:], 16)]
            cases.append(f"    if (number == {len(cases)}) {symbol}(from, to, 0);\n")
            block.erase_op(call)
            inputs = len(block.args) - kernel.attribute(driver, "outputs")
            alloc.result.replace_all_uses_with(block.insert_arg(alloc.result.type, inputs))
            block.erase_op(alloc)
    driver.function_type = FunctionType.from_lists(block.arg_types, [])
    table = ", ".join(map(str, (len(cases), *numbers)))
    return (
        f"const int64_t actc_kept[] = {{{table}}};\n\n"
        f"void actc_pack(int64_t number, const void *from, void *to) {{\n{''.join(cases)}}}"
    )
