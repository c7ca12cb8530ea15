"""The local sizes of a trace: the steps of its open loops, and sizes that come from data.

Each lies between 0 and a bound, which is made of plain sizes and earlier local ones. Putting in one end
or the other, innermost first, turns a claim about them into one about plain sizes alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Block, SSAValue

from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ZERO, Call, Expr, symbol


@dataclass(frozen=True)
class Extent:
    most: Expr | None
    block: Block
    """The size is known from its definition to this block's end."""
    value: SSAValue | None = None
    """What a size from data was defined as."""


class Extents:
    def __init__(self) -> None:
        self.by_name: dict[str, Extent] = {}

    def new_name(self, stem: str, taken: object) -> str:
        name = f"{stem}{len(self.by_name)}"
        while name in taken:  # pyright: ignore[reportOperatorIssue]
            name += "_"
        return name

    def are_in(self, value: Expr) -> bool:
        return not value.is_constant and not value.symbols.isdisjoint(self.by_name)

    def lower_bounds(self, claim: Expr) -> Iterator[Expr]:
        """Expressions in plain sizes, of which each is at least 0 only if the claim is."""
        running = [x.most for name, x in self.by_name.items() if x.most is not None and name in claim.symbols]
        for slack in (claim, *(claim - most for most in running)):
            bound: Expr | None = slack
            for name in reversed(self.by_name):
                bound = None if bound is None else self._extreme(bound, name, is_least=True)
            if bound is not None:
                yield bound

    def _extreme(self, value: Expr, name: str, is_least: bool) -> Expr | None:
        if name not in value.symbols:
            return value
        found = ZERO
        for atom in [atom for atom in value.atoms() if name in symbol(atom).symbols]:
            factor, value = value.split(atom)
            rises = SIZES.nonnegative(factor)
            if name in factor.symbols or not (rises or SIZES.nonnegative(-factor)):
                return None
            if (end := self._end_of(atom, name, is_least == rises)) is None:
                return None
            found += factor * end
        return found + value

    def _end_of(self, atom: str, name: str, is_least: bool) -> Expr | None:
        if not isinstance(atom, Call):
            return ZERO if is_least else self.by_name[name].most
        if atom.kind == "floordiv" and name in atom.right.symbols:
            return None
        left, right = (self._extreme(side, name, is_least) for side in (atom.left, atom.right))
        if left is not None and right is not None:
            return SIZES.call(atom.kind, left, right)
        one_side_will_do = atom.kind == ("max" if is_least else "min")
        return (right if left is None else left) if one_side_will_do else None
