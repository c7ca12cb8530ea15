"""What the PyTorch and JAX wrappers share: a kernel's reverse pass, and its shapes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from actc.dialects.symbolic import Expr, Shape, expr, symbol
from actc.frontend.calls.arguments import Spec
from actc.frontend.calls.program import Program
from actc.frontend.elementwise import Elementwise
from actc.frontend.functions.regions import inline
from actc.frontend.kernel import Kernel, array_shapes, jit
from actc.frontend.tracing import trees
from actc.frontend.transforms import vjp
from actc.lowering.machine import choose_target


def as_kernel(fn: Callable[..., Any]) -> Kernel:
    kernel = fn if isinstance(fn, Kernel) else jit(fn)
    return kernel if isinstance(kernel, Elementwise) else kernel._without_writes()


def positional(kernel: Kernel, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    if not kwargs:
        return args
    bound = inspect.signature(kernel.__wrapped__).bind(*args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"a wrapped function cannot have keyword-only parameters: {', '.join(bound.kwargs)}")
    return bound.args


def reverse_kernel(kernel: Kernel, count: int, wanted: Sequence[int], with_values: bool = False) -> Kernel:
    """From `count` arguments and a cotangent for each result, the wanted arguments' cotangents.

    For an elementwise kernel they have the broadcast shape, and the caller sums them.
    `with_values` puts the results before them.
    """

    def reverse(*given: Any) -> Any:
        def forward(*chosen: Any) -> Any:
            replaced = dict(zip(wanted, chosen, strict=True))
            return tuple(
                trees.flatten(inline(kernel, [replaced.get(at, x) for at, x in enumerate(given[:count])]))[0]
            )

        values, pullback = vjp(forward, *(given[at] for at in wanted))
        return (*values, *pullback(given[count:])) if with_values else pullback(given[count:])

    static = [at % count for at in kernel._static]
    made = Elementwise(reverse) if isinstance(kernel, Elementwise) else Kernel(reverse, static)
    made.__name__ = f"{getattr(kernel, '__name__', 'function')}_vjp"  # pyright: ignore[reportAttributeAccessIssue]
    return made


def find_program(kernel: Kernel, args: Sequence[Any]) -> tuple[Program, dict[str, int], list[Spec]]:
    """The program that a call would run, its sizes and its results, with `Spec`s for arrays."""
    arguments = kernel._read(args, {})
    shapes = {at: spec.shape for at, spec in arguments.arrays.items()}
    whole = np.broadcast_shapes(*shapes.values()) if isinstance(kernel, Elementwise) else None
    if whole is not None:
        shapes = dict.fromkeys(shapes, (int(np.prod(whole)),))
    program, sizes = kernel._find(arguments, arguments.signature(ranks=whole is None), shapes)
    program.require_known_shapes("a framework")
    program.require_no_draws("a framework's wrapper")  # Its two passes are separate calls.
    results = [
        Spec([size.evaluate(sizes) for size in dims] if whole is None else whole, dtype)
        for dtype, dims in program.outputs
    ]
    return program, sizes, results


def symbolic_results(
    kernel: Kernel, args: Sequence[Any], shapes: Sequence[Sequence[Any]]
) -> tuple[Program, list[list[Any]]] | None:
    """A program and its results' shapes, where the arrays' sizes may be a framework's own symbols.

    The `Spec`s among `args` have the symbols' present values. None if the function needs plain sizes.
    """
    arguments, names = kernel._read(args, {}), dict[str, str]()
    symbols, values, dims = dict[str, Any](), dict[str, int](), dict[int, Shape]()

    def named(size: Any, value: int) -> Expr:
        if type(size) is int:
            return expr(size)
        name = names.setdefault(str(size), f"n{len(names)}")
        symbols[name], values[name] = size, value
        return symbol(name)

    for (at, spec), shape in zip(arguments.arrays.items(), shapes, strict=True):
        dims[at] = tuple(map(named, shape, spec.shape))
    try:
        program = kernel._program(arguments, dims, values)
    except Exception:  # A real error comes again with plain sizes.
        return None
    if program.released or not all(claim.evaluate(symbols) >= 0 for claim in program.requires):
        return None
    return program, [[size.evaluate(symbols) for size in shape] for _, shape in program.outputs]


def run_as_traced(kernel: Kernel, program: Program, args: Sequence[Any]) -> list[np.ndarray]:
    """The program's results, with the values that its function captured when it was traced."""
    arguments, whole = kernel._read(args, {}), None
    if isinstance(kernel, Elementwise):
        whole = np.broadcast_shapes(*(x.shape for x in arguments.arrays.values()))
        for at, x in arguments.arrays.items():
            arguments.leaves[at] = np.broadcast_to(x, whole).reshape(-1)
    sizes = program.match(arguments, array_shapes(arguments))
    assert sizes is not None
    bound = program.bind(choose_target(), arguments.leaves, sizes, whole)
    return trees.flatten(bound(*arguments.plain_values()))[0]
