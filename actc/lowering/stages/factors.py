"""What fusion, the schedule and the loops ask about the factors of a product."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from actc.dialects import stage
from actc.dialects.base import yielded
from actc.dialects.kernel import SHORT_AXIS
from actc.dialects.symbolic import Axis
from actc.dialects.types import element_of
from actc.lowering.stages.facts import axes_behind, ops_behind

ROWS, COLUMNS, TERMS = 1, 2, 3
"""Axes of a product's domain. The batch comes first, and further axes of terms may follow."""


@dataclass
class Factor:
    value: SSAValue

    def __post_init__(self) -> None:
        self.reads = [op for op in ops_behind([self.value]) if isinstance(op, stage.ReadOp)]

    def is_contiguous_along(self, at: int) -> bool:
        """Whether lanes along an axis would load whole vectors."""
        strides = {read.at.stride(Axis.at(at)) for read in self.reads}
        is_chosen_by_data = any(at in axes_behind(read.indices) for read in self.reads)
        return (
            any(stride == 1 for stride in strides)
            and not is_chosen_by_data
            and all(stride in (0, 1) for stride in strides)
        )

    def slides_along(self, at: int) -> bool:
        """Whether it is contiguous along an axis, and an axis of terms takes it only a few elements on."""
        strides = (
            read.at.stride(Axis.at(term))
            for read in self.reads
            for term in read.at.positions(Axis)
            if term >= TERMS
        )
        has_taps = any(
            stride is None or (stride.is_constant and 0 < stride.offset < SHORT_AXIS) for stride in strides
        )
        return has_taps and self.is_contiguous_along(at) and not any(read.when for read in self.reads)

    def has_stride_multiple(self, at: int, unit: int) -> bool:
        """Whether a step along an axis is known to go a whole number of units of bytes in some array."""
        for read in self.reads:
            stride, size = read.at.stride(Axis.at(at)), element_of(read.result.type).size
            if stride is not None and stride.is_constant and stride != 0 and stride.offset * size % unit == 0:
                return True
        return False

    def is_in_panels(self, width: int, last_axis: int) -> bool:
        """Whether it is one array in which each term's columns of a panel follow the last term's."""
        return [read.at.stride(Axis.at(last_axis)) for read in self.reads] == [width]

    def uses_size(self, name: str) -> bool:
        return any(name in value.symbols for read in self.reads for value in read.expressions)


def left_factor(product: stage.StageOp) -> Factor:
    return Factor(yielded(product.body)[0])


def right_factor(product: stage.StageOp) -> Factor:
    return Factor(yielded(product.body)[1])
