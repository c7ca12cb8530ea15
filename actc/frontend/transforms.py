"""The public transformations. Each gives a kernel, so it runs compiled and composes with the rest."""

from __future__ import annotations

import functools
import operator
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from inspect import signature
from typing import Any

import numpy as np

from actc.frontend.calls.arguments import Static
from actc.frontend.calls.seeds import same_seeds
from actc.frontend.elementwise import Elementwise
from actc.frontend.functions.derivatives import trace_checkpoint, trace_custom, trace_jvp, trace_vjp
from actc.frontend.functions.jacobians import trace_jacobian
from actc.frontend.functions.loops import map_first_axis
from actc.frontend.functions.regions import Results, Writes, as_scalars, inline, is_numeric
from actc.frontend.kernel import Kernel
from actc.frontend.numpy.libraries.generators import Draws
from actc.frontend.numpy.views import moveaxis
from actc.frontend.pullback import Pullback
from actc.frontend.stand_ins.substitution import real_of, substitute
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.guards import guard_item
from actc.frontend.tracing.operands import broadcast_shapes, lift, show
from actc.frontend.tracing.trace import current, located, refuse, state
from actc.frontend.tracing.tracebacks import with_short_tracebacks
from actc.frontend.tracing.traced import Traced
from actc.passes.rewriter import ancestors, inputs_of
from actc.primitives import arithmetic, arrays

Function = Callable[..., Any]
_recent: OrderedDict[Hashable, Kernel] = OrderedDict()
"""Transformations are often made afresh in a loop, so the latest few are kept."""


def _kernel(
    make: Function,
    fn: Function,
    options: dict[str, Any],
    body: Function,
    name: str,
    kind: type[Kernel] = Kernel,
) -> Any:
    if not callable(fn):
        raise TypeError(f"{make.__name__} takes a function, not {type(fn).__name__}")
    key = (make, Static(fn), Static(options), name)
    kernel = _recent.pop(key, None) or kind(body, getattr(fn, "_static", ()), None, (make, fn, options), fn)
    kernel.__name__ = kernel.__qualname__ = f"{getattr(fn, '__name__', 'function')}_{name}"  # pyright: ignore
    if state.trace is None:
        _recent[key] = kernel
        while len(_recent) > 16:
            _recent.popitem(last=False)
    return kernel


def _in_arguments(
    fn: Function, positions: Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, list[Any]]:
    """`fn` as a function of the chosen arguments, and their values."""
    if not all(-len(args) <= at < len(args) for at in positions) or len(
        {at % len(args) for at in positions}
    ) < len(positions):
        raise TypeError(
            located(
                f"cannot differentiate in the arguments {list(positions)} of a call with {len(args)} positional ones"
            )
        )
    for leaf in trees.flatten([args[at] for at in positions])[0]:
        if not is_numeric(leaf) or not dtypes.is_inexact(lift(leaf).dtype):
            found = lift(leaf).dtype if is_numeric(leaf) else type(real_of(leaf)).__name__
            advice = "Pass floats, or arrays of them, alone or in dicts, tuples and named tuples."
            raise TypeError(located(f"only floats can be differentiated, not {found}", advice))

    def partial(*chosen: Any) -> Any:
        replaced = {at % len(args): value for at, value in zip(positions, chosen, strict=True)}
        given = as_scalars(([replaced.get(at, value) for at, value in enumerate(args)], kwargs))
        return inline(fn, *given, writes=Writes.DROPPED)

    return partial, [args[at] for at in positions]


def _split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and (type(result) not in (tuple, list) or len(result) != 2):
        raise TypeError(located("with has_aux, the function must return a pair, (value, aux)"))
    return result if has_aux else (result, None)


def _with_aux(cotangent: Any, aux: Any, has_aux: bool) -> Any:
    return (cotangent, trees.map_leaves(lambda _: None, aux)) if has_aux else cotangent


def _value_and_grad(
    fn: Function, argnums: int | Sequence[int], has_aux: bool, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    result, pullback = trace_vjp(
        *_in_arguments(fn, [argnums] if isinstance(argnums, int) else argnums, args, kwargs)
    )
    value, aux = _split_aux(result, has_aux)
    if not is_numeric(value) or lift(value).dims or not dtypes.is_float(lift(value).dtype):
        found = f"{value.dtype}{show(value.dims)}" if is_numeric(value) else type(value).__name__
        raise TypeError(
            located(
                f"grad needs a function that returns a float scalar, not {found}",
                "For an elementwise function, use actc.derivative; for a vector, actc.jacobian; and for a "
                "pair of a loss and something else, has_aux=True.",
            )
        )
    gradients = pullback(_with_aux(1.0, aux, has_aux))
    return result, gradients[0] if isinstance(argnums, int) else gradients


def value_and_grad(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Kernel:
    """A kernel that gives `fn`'s scalar value, and its gradient in the arguments `argnums`."""
    options = {"argnums": argnums, "has_aux": has_aux}
    return _kernel(
        value_and_grad,
        fn,
        options,
        lambda *a, **k: _value_and_grad(fn, argnums, has_aux, a, k),
        "value_and_grad",
    )


def grad(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Kernel:
    """A kernel that gives the gradient of `fn`'s scalar value in the arguments `argnums`."""

    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, gradients = _value_and_grad(fn, argnums, has_aux, args, kwargs)
        return (gradients, result[1]) if has_aux else gradients

    return _kernel(grad, fn, {"argnums": argnums, "has_aux": has_aux}, gradient, "grad")


def jacobian(fn: Function, argnums: int | Sequence[int] = 0) -> Kernel:
    """A kernel that gives each result's derivative in each of the arguments `argnums`, with the result's axes first."""

    def whole(*args: Any, **kwargs: Any) -> Any:
        positions = [argnums] if isinstance(argnums, int) else argnums
        return trace_jacobian(*_in_arguments(fn, positions, args, kwargs), isinstance(argnums, int))

    return _kernel(jacobian, fn, {"argnums": argnums}, whole, "jacobian")


def hessian(fn: Function, argnums: int | Sequence[int] = 0) -> Kernel:
    """A kernel that gives the Jacobian of `fn`'s Jacobian."""
    return jacobian(jacobian(fn, argnums), argnums)


def checkpoint(fn: Function) -> Kernel:
    """`fn`, whose temporaries a reverse pass computes again rather than keeps."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        result = substitute(fn)(*args, **kwargs)
        after, new_structure = trees.flatten((args, kwargs))
        if new_structure != structure or any(map(operator.is_not, leaves, after)):
            raise refuse(
                "A function under checkpoint changes a list or a dict among its arguments.",
                "Return the new value.",
            )
        return result

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        return trace_checkpoint(lambda: inline(checked, args, kwargs))

    return _kernel(checkpoint, fn, {}, recomputed, "checkpoint")


def derivative(fn: Function, argnum: int = 0) -> Kernel:
    """The elementwise derivative of an elementwise function, in one argument. It nests."""

    def slope(*args: Any, **kwargs: Any) -> Any:
        given = [lift(x) if type(x) in (list, tuple) else x for x in args]
        shape = broadcast_shapes(*(lift(x).dims for x in (*given, *kwargs.values()) if is_numeric(x)))
        if -len(given) <= argnum < len(given) and is_numeric(x := given[argnum]):
            x = lift(x * 1.0 if lift(x).weak else x)
            given[argnum] = x.like(arrays.broadcast_to(x.term, shape))
        result, pullback = trace_vjp(
            *_in_arguments(fn if isinstance(fn, Elementwise) else Elementwise(fn), [argnum], given, kwargs)
        )
        leaves, structure = trees.flatten(result)
        seeds = (
            trees.unflatten(
                structure, (np.ones_like(y) if at == one else None for at, y in enumerate(leaves))
            )
            for one in range(len(leaves))
        )
        return trees.unflatten(structure, (pullback(seed)[0] for seed in seeds))

    kernel = _kernel(derivative, fn, {"argnum": argnum}, slope, "derivative", Elementwise)
    kernel.takes_arrays = kernel.takes_floats = True
    kernel.root_interval = getattr(fn, "slope_root_interval", None)
    return kernel


def _compiled(fn: Function, name: str, body: Function, **options: Any) -> Kernel:
    kernel = _kernel(_compiled, fn, options, body, name)
    kernel._static = ()
    return kernel


def _with_a_float(primals: Sequence[Any]) -> Sequence[Any]:
    """An integer's derivative is zero, so with nothing else the request is a mistake."""
    numbers = [lift(leaf) for leaf in trees.flatten(primals)[0] if is_numeric(leaf)]
    if numbers and not any(dtypes.is_inexact(x.dtype) for x in numbers):
        raise TypeError(
            located("a derivative needs a float among its primals", "Write 3.0 for 3, or use .astype(float).")
        )
    return primals


@with_short_tracebacks
def vjp(fn: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`fn`'s value, and a function from its cotangent to a tuple of the primals' cotangents."""
    if state.trace is not None:
        result, pull = trace_vjp(fn, _with_a_float(primals))
        value, aux = _split_aux(result, has_aux)
        return (value, lambda cotangent: pull(_with_aux(cotangent, aux, has_aux)), aux)[: 2 + has_aux]
    forward = _compiled(fn, "value", lambda *given: inline(fn, as_scalars(given), writes=Writes.DROPPED))
    reverse = _compiled(
        fn, "vjp", lambda *given: vjp(fn, *given[:-1], has_aux=has_aux)[1](given[-1]), has_aux=has_aux
    )
    with same_seeds():
        value, aux = _split_aux(forward(*primals), has_aux)
        return (value, Pullback(reverse, primals, value), aux)[: 2 + has_aux]


@with_short_tracebacks
def jvp(fn: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn`'s value at the primals, and its derivative along the tangents."""
    if type(primals) not in (tuple, list) or type(tangents) not in (tuple, list):
        raise TypeError(located("jvp takes its primals and its tangents as tuples"))
    return _compiled(fn, "jvp", lambda values, seeds: trace_jvp(fn, _with_a_float(values), seeds))(
        tuple(primals), tuple(tangents)
    )


def _check_unmapped(result: Any, out_axes: Any) -> None:
    leaves, structure = trees.flatten(result)
    rows = set(current().builder.block.args)
    for leaf, axis in zip(leaves, trees.leaves_like(structure, out_axes, spread=True) or (), strict=False):
        if axis is None and type(leaf) is Traced:
            value = leaf.term.value
            if value in rows or any(not rows.isdisjoint(inputs_of(op)) for op in ancestors([value])):
                raise ValueError(
                    located("vmap's out_axes has None for a result that depends on what is mapped")
                )


def vmap(fn: Function, in_axes: Any = 0, out_axes: Any = 0) -> Kernel:
    """A kernel that maps `fn` over an axis of its arguments. An axis of None means not mapped."""

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        axes = trees.leaves_like(structure, (in_axes, 0), spread=True)
        if axes is None:
            raise ValueError(
                located(
                    f"vmap's in_axes, {in_axes!r}, do not fit the arguments {trees.describe(trees.flatten(args)[1])}"
                )
            )
        places = (
            at for at, axis in enumerate(axes) if axis is not None and not issubclass(type(leaves[at]), Draws)
        )
        items = {at: moveaxis(lift(leaves[at]), axes[at], 0) for at in places}

        def one(*rows: Any) -> Any:
            chosen = dict(zip(items, rows, strict=True))
            given = as_scalars([chosen.get(at, leaf) for at, leaf in enumerate(leaves)])
            result = inline(fn, *trees.unflatten(structure, given))
            _check_unmapped(result, out_axes)
            return result

        results = Results.of(map_first_axis(one, list(items.values())))
        places = trees.leaves_like(results.structure, out_axes, spread=True)
        if places is None:
            raise ValueError(
                located(
                    f"vmap's out_axes, {out_axes!r}, do not fit the result {trees.describe(results.structure)}"
                )
            )
        moved = (
            x if not is_numeric(x) else x[0] if at is None else moveaxis(x, 0, at)
            for x, at in zip(results.leaves, places, strict=True)
        )
        return trees.unflatten(results.structure, moved)

    return _kernel(vmap, fn, {"in_axes": in_axes, "out_axes": out_axes}, mapped, "vmap")


def stop_gradient(x: Any) -> Any:
    """`x`, with a derivative of zero."""
    if state.trace is None:
        return x
    return trees.map_leaves(
        lambda leaf: lift(leaf).like(arithmetic.stop_gradient(lift(leaf).term)) if is_numeric(leaf) else leaf,
        x,
    )


class custom_vjp(Kernel):  # noqa: N801
    """A function whose reverse pass is given with `defvjp`, as in JAX."""

    def __init__(
        self,
        fn: Function,
        nondiff_argnums: Sequence[int] = (),
        rules: tuple[Function, Function] | None = None,
    ) -> None:
        self._options: dict[str, Any] = {"nondiff_argnums": tuple(nondiff_argnums), "rules": rules}
        super().__init__(fn, recipe=(custom_vjp, fn, self._options))

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` gives `(result, residuals)`, and `bwd(residuals, cotangent)` a tuple."""
        self._options["rules"] = fwd, bwd

    def _inline(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not current().differentiations:
            return super()._inline(args, kwargs)
        if guard_item(self._options, "rules") is None:
            raise TypeError(located(f"{self!r} is differentiated, but defvjp has not been called on it"))
        forward, backward = self._options["rules"]
        bound = signature(self._function).bind(*args, **kwargs)
        keywords = dict(bound.kwargs)
        if not isinstance(self._function, np.ufunc):  # Its `out` is not an argument of the rules.
            bound.apply_defaults()
        # Some have a position, now that the defaults before them are filled in.
        keywords = {name: value for name, value in keywords.items() if name in bound.kwargs}
        fixed = {at: bound.args[at] for at in sorted(self._options["nondiff_argnums"])}

        def first(*free: Any) -> Any:
            rest = iter(free)
            return inline(
                forward, [fixed[at] if at in fixed else next(rest) for at in range(len(bound.args))], keywords
            )

        second = functools.partial(substitute(backward), *fixed.values())
        return trace_custom(first, second, [x for at, x in enumerate(bound.args) if at not in fixed])
