"""The passes by name, and the two pipelines that are made of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from actc.dialects import kernel
from actc.lowering.expand import ExpandMath
from actc.lowering.loops import MakeLoops
from actc.lowering.targets import find_target
from actc.lowering.vectorize import Vectorize
from actc.passes.cleanup import Cse, Dce, Inline
from actc.passes.differentiate import Differentiate, InlineSuffixPasses
from actc.passes.fuse import FuseGatherScatter
from actc.passes.products import FormProducts
from actc.passes.rewriter import functions
from actc.passes.scans import HoistFromScans, SinkFromScans
from actc.passes.stabilize import Stabilize


@dataclass(frozen=True)
class Pipeline(ModulePass):
    target: str = ""
    """By default, the one that the function names, or else avx2."""

    def passes(self) -> list[ModulePass]:
        raise NotImplementedError

    def steps(self, module: ModuleOp) -> Iterator[ModulePass]:
        """Run the passes, and yield each as it finishes: those in an inner pipeline too."""
        named = [kernel.attribute(function, "target") for function in functions(module)]
        chosen = replace(self, target=self.target or next(filter(None, named), "avx2"))
        for step in chosen.passes():
            if isinstance(step, Pipeline):
                yield from step.steps(module)
            else:
                step.apply(Context(), module)
                yield step
        for function in functions(module):
            kernel.annotate(function, target=chosen.target)
        yield self

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for _ in self.steps(op):
            pass


@dataclass(frozen=True)
class LowerToVector(Pipeline):
    """From arrays to vector loops: form-products, make-loops, expand-math and vectorize."""

    name = "lower-to-vector"

    def passes(self) -> list[ModulePass]:
        lanes = find_target(self.target).lanes
        pending = [Differentiate(), InlineSuffixPasses()]  # They do nothing if they have already run.
        return [*pending, FormProducts(max(4, 2 * lanes)), MakeLoops(), ExpandMath(), Vectorize(lanes)]


@dataclass(frozen=True)
class Compile(Pipeline):
    """The whole pipeline that the Python API runs."""

    name = "compile"

    def passes(self) -> list[ModulePass]:
        find_target(self.target)
        return [
            Inline(),
            Stabilize(),
            HoistFromScans(),
            Differentiate(),
            InlineSuffixPasses(),
            SinkFromScans(),
            FuseGatherScatter(),
            LowerToVector(self.target),
        ]


PASSES: dict[str, type[ModulePass]] = {
    kind.name: kind
    for kind in (
        *(Inline, Stabilize, HoistFromScans, Differentiate, InlineSuffixPasses, SinkFromScans),
        *(
            FuseGatherScatter,
            FormProducts,
            MakeLoops,
            ExpandMath,
            Vectorize,
            LowerToVector,
            Compile,
            Cse,
            Dce,
        ),
    )
}
