"""What the PyTorch and JAX wrappers share: a kernel's reverse pass, and its shapes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from actc.frontend import trees
from actc.frontend.arguments import Spec, Static
from actc.frontend.elementwise import Elementwise
from actc.frontend.kernel import Kernel, jit
from actc.frontend.program import Program, choose_target
from actc.frontend.regions import inline
from actc.frontend.transforms import vjp


def as_kernel(fn: Callable[..., Any]) -> Kernel:
    return fn if isinstance(fn, Kernel) else jit(fn)


def positional(kernel: Kernel, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    if not kwargs:
        return args
    bound = inspect.signature(kernel.__wrapped__).bind(*args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"a wrapped function cannot have keyword-only parameters: {', '.join(bound.kwargs)}")
    return bound.args


def reverse_kernel(kernel: Kernel, count: int, wanted: Sequence[int]) -> Kernel:
    """From `count` arguments and a cotangent for each result, the wanted arguments' cotangents.

    For an elementwise kernel they have the broadcast shape, and the caller sums them.
    """

    def reverse(*given: Any) -> Any:
        def forward(*chosen: Any) -> Any:
            replaced = dict(zip(wanted, chosen, strict=True))
            return tuple(
                trees.flatten(inline(kernel, [replaced.get(at, x) for at, x in enumerate(given[:count])]))[0]
            )

        return vjp(forward, *(given[at] for at in wanted))[1](given[count:])

    static = [at % count for at in kernel._static]  # pyright: ignore[reportPrivateUsage]
    made = Elementwise(reverse) if isinstance(kernel, Elementwise) else Kernel(reverse, static)
    made.__name__ = f"{getattr(kernel, '__name__', 'function')}_vjp"  # pyright: ignore[reportAttributeAccessIssue]
    return made


def find_program(kernel: Kernel, args: Sequence[Any]) -> tuple[Program, dict[str, int], list[Spec]]:
    """The program that a call would run, its sizes and its results, with `Spec`s for arrays."""
    arguments = kernel._read(args, {})  # pyright: ignore[reportPrivateUsage]
    shapes = {at: spec.shape for at, spec in arguments.arrays.items()}
    whole = np.broadcast_shapes(*shapes.values()) if isinstance(kernel, Elementwise) else None
    if whole is not None:
        shapes = dict.fromkeys(shapes, (int(np.prod(whole)),))
    program, sizes = kernel._find(arguments, arguments.signature(ranks=whole is None), shapes)  # pyright: ignore[reportPrivateUsage]
    results = [
        Spec([size.evaluate(sizes) for size in dims] if whole is None else whole, dtype)
        for dtype, dims in program.outputs
    ]
    return program, sizes, results


def unread_arguments(kernel: Kernel, args: Sequence[Any]) -> set[int]:
    """The positions of the flat arguments whose elements the kernel never reads."""
    function = find_program(kernel, args)[0].lower(choose_target(), "fuse-gather-scatter")
    passed = [at for at, leaf in enumerate(kernel._read(args, {}).leaves) if type(leaf) is not Static]  # pyright: ignore[reportPrivateUsage]
    present = [at for at, x in enumerate(args) if x is not None]
    return {
        present[at]
        for at, value in zip(passed, function.body.block.args, strict=False)
        if value.first_use is None
    }
