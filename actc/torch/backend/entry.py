"""What `torch.compile(model, backend="actc")` calls. pyproject.toml registers it."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.compile_utils import rand_ops
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node

from actc.errors import CompileError
from actc.frontend.tracing.trace import place
from actc.torch.backend.cutting import cut, plainly_lacking
from actc.torch.backend.decompositions import decompositions
from actc.torch.backend.interpreting import frame_of
from actc.torch.backend.pullbacks import pullback, use_own_reverses
from actc.torch.backend.segments import RulesFailed

_OPTIONS = {"fallback": True, "freeze": False}


class _Reporter:
    """Tells of each lacking operator once, for a graph and its reverse pass together.

    That waits for a call, since PyTorch would wrap an error that came while it compiled."""

    def __init__(self, allows_fallback: bool) -> None:
        self._allows_fallback, self._told = allows_fallback, set[str]()
        self._untold: dict[str, Node] = {}

    def note(self, lacking: Mapping[Node, str]) -> None:
        for node, reason in lacking.items():
            if getattr(node.target, "namespace", None) == "actc":  # A wrapped function is a kernel already.
                continue
            if (name := f"{_name(node)} ({reason})" if reason else _name(node)) not in self._told:
                self._untold.setdefault(name, node)

    def _listed(self) -> str:
        frame = frame_of(next(iter(self._untold.values())))
        return f"{', '.join(self._untold)}.{place(*frame) if frame else ''}"

    def refuse(self) -> None:
        if self._untold and not self._allows_fallback:
            advice = 'Without options={"fallback": False}, PyTorch runs what actc lacks.'
            raise CompileError(f"actc lacks {self._listed()}\n{advice}")

    def warn(self) -> None:
        if self._untold:
            message = f"actc lacks these operators, so PyTorch runs them: {self._listed()}"
            self._told, self._untold = self._told | self._untold.keys(), {}
            warnings.warn(message, stacklevel=1)


def _name(node: Node) -> str:
    return f"the reverse of {node.args[0]}" if node.target is pullback else str(node.target)


def _generators_now() -> Callable[[], None]:
    """A function that puts PyTorch's generators back as they are."""
    on_cpu = torch.get_rng_state()
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def rewind() -> None:
        torch.set_rng_state(on_cpu)
        torch.cuda.set_rng_state_all(on_gpus)

    return rewind


class _Compiled:
    """One graph. A kernel is traced when it first runs, and the graph is cut again if a rule fails then."""

    def __init__(self, reporter: _Reporter, freezes: bool, module: GraphModule, examples: Any) -> None:
        use_own_reverses(module.graph)  # One without autograd may hold what `torch.func.grad` made.
        self._reporter, self._freezes, self._module = reporter, freezes, module
        self._boxed_call = True  # It takes one list. PyTorch's wrappers copy only an instance's attributes.
        self._has_run = False
        self._lacking: dict[Node, str] = {}
        self._leave_to_pytorch(plainly_lacking(module.graph))

    def _leave_to_pytorch(self, nodes: Mapping[Node, str]) -> None:
        whole = {x.all_input_nodes[0] if x.target is operator.getitem else x: why for x, why in nodes.items()}
        self._reporter.note(whole)
        self._lacking |= whole
        self._run = cut(self._module, self._lacking, self._freezes).forward

    def __call__(self, arguments: list[Any]) -> Any:
        rewind = None if self._has_run else _generators_now()  # So that a second try draws the same.
        while True:
            self._reporter.refuse()
            try:
                results = self._run(*arguments)
            except RulesFailed as failure:
                self._leave_to_pytorch(failure.lacking)
                if rewind:
                    rewind()
            else:
                self._has_run = True
                self._reporter.warn()
                return results


def _has_draws_that_would_merge(joint: GraphModule) -> bool:
    """PyTorch's partitioner takes two equal calls of some random operators, such as `randn_like`, for one."""
    operators = {node.target for node in joint.graph.nodes}
    draws = (each for each in operators if torch.Tag.nondeterministic_seeded in getattr(each, "tags", ()))
    return any(each.overloadpacket not in rand_ops for each in draws)


def _partition(reporter: _Reporter, joint: GraphModule, inputs: Any, **options: Any) -> Any:
    use_own_reverses(joint.graph)
    reporter.note(plainly_lacking(joint.graph))
    # Views are recomputed so that what is saved is dense, at any size.
    with config.patch(recompute_views=True, cse=config.cse and not _has_draws_that_would_merge(joint)):
        return min_cut_rematerialization_partition(joint, inputs, **options)


def compile_graph(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """A function with the graph's meaning. Inductor's `mode` has none here."""
    if unknown := sorted(set(options or ()) - _OPTIONS.keys()):
        raise ValueError(f"actc's options are {' and '.join(_OPTIONS)}, not {', '.join(unknown)}")
    chosen = _OPTIONS | dict(options or {})
    reporter = _Reporter(chosen["fallback"])
    return aot_autograd(
        fw_compiler=partial(_Compiled, reporter, False),
        inference_compiler=partial(_Compiled, reporter, chosen["freeze"]),
        partition_fn=partial(_partition, reporter),
        decompositions=decompositions(),
    )(module, examples)
