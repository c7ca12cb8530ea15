"""The passes by name, and the pipelines that are made of them. docs/stages.md shows what each leaves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from actc.dialects import arr, kernel
from actc.lowering.buffers.bufferizing import Bufferize
from actc.lowering.buffers.merging import MergeKernels
from actc.lowering.buffers.planning import PlanMemory
from actc.lowering.cuda.choosing import ChooseGrid
from actc.lowering.cuda.coverage import CheckCoverage
from actc.lowering.cuda.loops import ApplyGrid
from actc.lowering.cuda.spreading import SpreadOverGrid
from actc.lowering.loops.applying import ApplySchedule
from actc.lowering.machine import read_machine
from actc.lowering.schedule.choosing import ChooseSchedule
from actc.lowering.schedule.packing import PackOperands
from actc.lowering.stages.copies import InsertCopies
from actc.lowering.stages.forming import FormStages
from actc.lowering.stages.fusion import FuseStages
from actc.lowering.stages.outlining import OutlineKernels
from actc.lowering.stages.recomputing import RecomputeScores
from actc.lowering.stages.skipping import SkipMasked
from actc.lowering.targets import CUDA, Target, find_target
from actc.lowering.vector.adjacent import JoinAccesses
from actc.lowering.vector.expand import ExpandMath
from actc.lowering.vector.hints import AdviseCompiler
from actc.lowering.vector.vectorize import Vectorize
from actc.passes.channels import KeepChannelsLast
from actc.passes.cleanup import Cse, Dce, Inline
from actc.passes.contractions import FormContractions, FormProducts
from actc.passes.differentiate import Differentiate, InlineSuffixPasses
from actc.passes.fuse import FuseGatherScatter
from actc.passes.intervals import FoldComparisons
from actc.passes.lanes import FormLanes
from actc.passes.pruning import PruneLoops
from actc.passes.rewriter import FunctionPass, contains, functions
from actc.passes.routines.expanding import ExpandRoutines
from actc.passes.scans import HoistFromScans, SinkFromScans
from actc.passes.splitting import SplitComplex
from actc.passes.stabilize import Stabilize
from actc.passes.writing import WriteThrough


def run_passes(passes: Sequence[ModulePass], module: ModuleOp) -> Iterator[ModulePass]:
    """Run the passes, and yield each as it finishes: those inside a pipeline too."""
    for step in passes:
        if isinstance(step, Pipeline):
            yield from step.steps(module)
        else:
            step.apply(Context(), module)
            yield step


@dataclass(frozen=True)
class Pipeline(ModulePass):
    """A name for a list of passes."""

    target: str = ""
    """By default, the one that the function names, or else avx2."""

    def passes(self) -> list[ModulePass]:
        raise NotImplementedError

    def steps(self, module: ModuleOp) -> Iterator[ModulePass]:
        named = [kernel.attribute(function, "target") for function in functions(module)]
        chosen = replace(self, target=self.target or next(filter(None, named), "avx2"))
        find_target(chosen.target)
        yield from run_passes(chosen.passes(), module)
        for function in functions(module):
            if not kernel.is_outlined(function):
                kernel.annotate(function, target=chosen.target)
        yield self

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for _ in self.steps(op):
            pass


@dataclass(frozen=True)
class MakeLoops(Pipeline):
    """From arrays to scalar loops: the passes from form-stages to apply-schedule."""

    name = "make-loops"

    def passes(self) -> list[ModulePass]:
        if self.target == CUDA.name:
            stages = [
                CheckCoverage(),
                SpreadOverGrid(),
                FormStages(partials=False),
                InsertCopies(),
                FuseStages(grid=True),
            ]
            kernels = [OutlineKernels(), ChooseGrid(), Bufferize(), MergeKernels(), PlanMemory()]
            return [*stages, *kernels, ApplyGrid()]
        return [
            FormStages(),
            RecomputeScores(),
            InsertCopies(),
            FuseStages(),
            SkipMasked(),
            OutlineKernels(),
            ChooseSchedule(self.target),
            PackOperands(),
            ChooseSchedule(self.target),  # For the kernels that pack.
            Bufferize(),
            MergeKernels(),
            PlanMemory(),
            ApplySchedule(),
        ]


def _vector_passes(target: Target) -> list[FunctionPass]:
    if target is CUDA:
        return [ExpandMath(), Vectorize(1)]  # With no `vec.loop`, that only ends the expansions.
    return [ExpandMath(), JoinAccesses(), Vectorize(target.lanes), AdviseCompiler()]


def loop_passes(target: Target) -> list[FunctionPass]:
    """Those that follow `plan-memory`. They take each function by itself."""
    return [ApplySchedule(), *_vector_passes(target)]


def thread_passes() -> list[FunctionPass]:
    """The same, for a GPU's kernels."""
    return [ApplyGrid(), *_vector_passes(CUDA)]


@dataclass(frozen=True)
class LowerToVector(Pipeline):
    """To vector loops: any pending derivatives, form-contractions, make-loops and the passes after it."""

    name = "lower-to-vector"

    def passes(self) -> list[ModulePass]:
        target = find_target(self.target)
        # These do nothing if they have run.
        pending = [Inline(), SplitComplex(), Differentiate(), InlineSuffixPasses(), ExpandRoutines()]
        dots = target.dots.signs if target.dots and read_machine(target).dots else ""
        return [
            *pending,
            FormContractions(dots, sums=target is not CUDA),
            MakeLoops(self.target),
            *_vector_passes(target),
        ]


@dataclass(frozen=True)
class Compile(Pipeline):
    """The whole pipeline that the Python API runs."""

    name = "compile"

    def passes(self) -> list[ModulePass]:
        return [
            Inline(),
            SplitComplex(),
            Stabilize(),
            FoldComparisons(),
            PruneLoops(),
            FormLanes(),
            HoistFromScans(),
            Differentiate(),
            InlineSuffixPasses(),
            PruneLoops(),
            SinkFromScans(),
            ExpandRoutines(),
            WriteThrough(),
            KeepChannelsLast(),
            FuseGatherScatter(),
            LowerToVector(self.target),
        ]


def preparations(step: ModulePass, module: ModuleOp) -> list[ModulePass]:
    """What must run before a pass that `actc-opt` is asked for, so that it takes any traced IR."""
    has_vmap = any(contains(function, arr.VmapOp) for function in functions(module))
    if isinstance(step, FuseGatherScatter) and has_vmap:  # An index function's vmap hides its map.
        return [Inline(), SplitComplex(), Differentiate()]
    return [Inline(), SplitComplex()] if isinstance(step, Differentiate) else []


FORMER_NAMES = {FormProducts.name: FormContractions.name}
"""For `mlir(after=...)`: released names of steps of the pipeline."""

PASSES: dict[str, type[ModulePass]] = {
    kind.name: kind
    for kind in (
        *(Inline, SplitComplex, Stabilize, HoistFromScans, Differentiate, InlineSuffixPasses, SinkFromScans),
        *(
            FoldComparisons,
            PruneLoops,
            FormLanes,
            ExpandRoutines,
            WriteThrough,
            KeepChannelsLast,
            FuseGatherScatter,
            FormContractions,
            FormProducts,
        ),
        *(FormStages, RecomputeScores, InsertCopies, FuseStages, SkipMasked, OutlineKernels),
        *(ChooseSchedule, PackOperands, Bufferize, MergeKernels, PlanMemory, ApplySchedule),
        *(ExpandMath, JoinAccesses, Vectorize, AdviseCompiler),
        *(CheckCoverage, SpreadOverGrid, ChooseGrid, ApplyGrid),
        *(MakeLoops, LowerToVector, Compile, Cse, Dce),
    )
}
