"""Traces requests for derivatives as `ad` ops. The `differentiate` pass carries them out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Region

from actc.dialects import ad
from actc.dialects.base import yielded
from actc.frontend.functions.linearity import Degree, degree_of
from actc.frontend.functions.regions import Results, Writes, as_scalars, inline, region, values
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.operands import converted, lift, same_shape, show
from actc.frontend.tracing.trace import current, located, refuse
from actc.frontend.tracing.traced import Traced
from actc.primitives import arrays


def _zeros(like: Traced) -> Traced:
    return like.like(arrays.full(current().builder, like.dims, 0, dtypes.computed(like.dtype)))


def _conjugates(items: Sequence[Traced]) -> list[Traced]:
    """The IR pairs the cotangents of a number's two parts. JAX's convention is the conjugate of that."""
    return [x.like(x.term.conjugate) if x.dtype.kind == "c" else x for x in items]


def seed_leaves(structure: trees.Structure, given: Any, what: str) -> list[Any]:
    """Tangents or cotangents, one for each leaf of a value. None stands for zeros."""
    found = trees.leaves_like(structure, given, spread=given is None)
    if found is None:
        shown = f"{trees.describe(structure)}, not {trees.describe(trees.flatten(given)[1])}"
        raise TypeError(located(f"the {what} must have the structure {shown}"))
    return found


def wrong_shape(what: str, seed: Any, value: Any) -> ValueError:
    return ValueError(located(f"a {what} has shape {show(seed)}, but its value has shape {show(value)}"))


def _seeds(like: Results, given: Any, what: str) -> list[Traced]:
    """Tangents or cotangents, checked against their values. An integer's is zero."""
    seeds: list[Traced] = []
    for value, seed in zip(like.leaves, seed_leaves(like.structure, given, what), strict=True):
        if type(value) is Traced and (seed is None or not dtypes.is_inexact(value.dtype)):
            seeds.append(_zeros(value))
        elif type(value) is Traced:
            if not same_shape(lift(seed).dims, value.dims):
                raise wrong_shape(what, lift(seed).dims, value.dims)
            if what == "tangent" and lift(seed).dtype.kind == "c" and value.dtype.kind != "c":
                raise TypeError(located("a real value needs a real tangent"))
            seeds.append(value.like(arrays.broadcast_to(converted(lift(seed), value.dtype), value.dims)))
    return seeds


class _Differentiated:
    """A function, traced as a region whose arguments are the floats among its primals."""

    def __init__(self, function: Callable[..., Any], primals: Sequence[Any]) -> None:
        trace = current()
        self.inputs = Results.of(tuple(primals))
        self.floats = self.only_floats(self.inputs.arrays)

        def body(*arguments: Traced) -> Any:
            return inline(function, self.with_floats(arguments, as_scalars), writes=Writes.DROPPED)

        trace.differentiations += 1
        try:
            self.region, self.results = region(self.floats, body)
        finally:
            trace.differentiations -= 1
        self.types = [value.type for value in yielded(self.region.block)]

    def only_floats(self, items: Sequence[Traced]) -> list[Traced]:
        return [item for item, x in zip(items, self.inputs.arrays, strict=True) if dtypes.is_inexact(x.dtype)]

    def with_floats(self, floats: Sequence[Traced], other: Callable[[Traced], Traced]) -> Any:
        rest = iter(floats)
        return self.inputs.with_arrays(
            [next(rest) if dtypes.is_inexact(x.dtype) else other(x) for x in self.inputs.arrays]
        )


def trace_vjp(function: Callable[..., Any], primals: Sequence[Any]) -> tuple[Any, Callable[[Any], Any]]:
    traced, builder = _Differentiated(function, primals), current().builder
    *outputs, tape = builder.insert(
        ad.ForwardOp, values(traced.floats), [*traced.types, ad.TAPE], regions=[traced.region]
    )
    types = [value.type for value in values(traced.floats)]

    def pullback(cotangent: Any) -> Any:
        seeds = _conjugates(_seeds(traced.results, cotangent, "cotangent"))
        pulled = builder.add(ad.ReverseOp, [tape, *values(seeds)], types)
        return traced.with_floats(_conjugates(Results.of(traced.floats).with_values(pulled)), _zeros)

    return traced.results.with_values(outputs), pullback


def custom_degrees(known: int) -> set[Degree]:
    """Those of the rules that a derivative which has just been traced will use, after the `known` first ones."""
    trace = current()
    return {degree for depth, degree in trace.custom_rules[known:] if depth == trace.differentiations + 1}


def trace_jvp(
    function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Any, Any]:
    known = len(current().custom_rules)
    traced = _Differentiated(function, primals)
    if Degree.OTHER in custom_degrees(known):
        raise refuse(
            "Forward mode needs each custom_vjp's bwd to be linear in its cotangent, and one is not.",
            "Use vjp, grad or jacobian, or give its loop a fixed number of steps.",
        )
    operands = values(
        [*traced.floats, *traced.only_floats(_seeds(traced.inputs, tuple(tangents), "tangent"))]
    )
    found = current().builder.insert(ad.JvpOp, operands, traced.types * 2, regions=[traced.region])
    return traced.results.with_values(found[: len(traced.types)]), traced.results.with_values(
        found[len(traced.types) :]
    )


def trace_checkpoint(compute: Callable[[], Any]) -> Any:
    if not current().differentiations:
        return compute()
    made, results = region([], compute, hoisting=ad.CheckpointOp.hoisting)
    types = [value.type for value in yielded(made.block)]
    return results.with_values(current().builder.insert(ad.CheckpointOp, (), types, regions=[made]))


def trace_custom(forward: Callable[..., Any], backward: Callable[..., Any], args: Sequence[Any]) -> Any:
    trace, inputs = current(), Results.of(tuple(args))
    parts: list[Results] = []

    def first(*arguments: Traced) -> Any:
        pair = inline(forward, inputs.with_arrays(arguments))
        if type(pair) not in (tuple, list) or len(pair) != 2:
            raise TypeError(located("a custom_vjp's fwd must return a pair, (result, residuals)"))
        parts.extend(map(Results.of, pair))
        return [part.arrays for part in parts]

    def second(*arguments: Traced) -> Any:
        count = len(parts[1].arrays)
        given = parts[1].with_arrays(arguments[:count]), parts[0].with_arrays(_conjugates(arguments[count:]))
        return _conjugates(_seeds(inputs, inline(backward, given), "result of bwd"))

    # The rules are differentiated once less than the function, which ends the recursion when fwd calls it.
    trace.differentiations -= 1
    try:
        regions: list[Region] = [region(inputs.arrays, first)[0]]
        regions.append(region([*parts[1].arrays, *parts[0].arrays], second)[0])
    finally:
        trace.differentiations += 1
    rule = regions[1].block
    trace.custom_rules.append((trace.differentiations, degree_of(rule, rule.args[len(parts[1].arrays) :])))
    types = [value.type for value in yielded(regions[0].block)[: len(parts[0].arrays)]]
    return parts[0].with_values(
        trace.builder.insert(ad.CustomOp, values(inputs.arrays), types, regions=regions)
    )
