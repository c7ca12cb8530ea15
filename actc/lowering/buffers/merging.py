"""`merge-kernels`: keeps one of the kernels that packing and flat buffers have made equal.

func.call @kernel0(%x, %a)      =>      func.call @kernel0(%x, %a)
func.call @kernel1(%a, %b)              func.call @kernel0(%a, %b)
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import SymbolRefAttr

from actc.dialects.kernel import Level
from actc.lowering.drivers import DriverPass, callee_of, calls_in, kernels_of, structure_of


@dataclass(frozen=True)
class MergeKernels(DriverPass):
    """Keep one of the kernels that differed only in their arrays' shapes, or in what they packed."""

    name = "merge-kernels"
    levels = (Level.BUFFERS,)

    def run(self, function: func.FuncOp) -> None:
        assert function.parent
        kept: dict[Hashable, str] = {}
        twins: dict[str, str] = {}
        for name, outlined in kernels_of(function).items():
            body = outlined.body.block
            twins[name] = kept.setdefault((structure_of(body, body.args), *outlined.attributes.items()), name)
            if twins[name] != name:
                function.parent.erase_op(outlined)
        for call in calls_in(function):
            call.properties["callee"] = SymbolRefAttr(twins[callee_of(call)])
