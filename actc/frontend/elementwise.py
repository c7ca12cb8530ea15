"""Elementwise kernels: broadcasting, any strides, and `out=`, all from one program."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from actc.dialects.symbolic import symbol
from actc.frontend.calls.arguments import Arguments, Static
from actc.frontend.calls.program import Program
from actc.frontend.calls.strided import StridedCall
from actc.frontend.calls.timed import TimedCall
from actc.frontend.functions.loops import map_first_axis
from actc.frontend.functions.regions import as_scalars, inline, is_numeric
from actc.frontend.kernel import Kernel, ProgramFamily, array_shapes
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.operands import broadcast_shapes, lift
from actc.frontend.tracing.selection import Selection
from actc.frontend.tracing.trace import located, refuse
from actc.frontend.tracing.traced import Traced
from actc.lowering.machine import choose_target
from actc.primitives import arrays


class Elementwise(Kernel):
    """A function of scalars, applied to every element. One program serves all shapes and strides."""

    takes_floats = False
    """A Python integer alone is a float to it, as it is to a derivative."""
    takes_arrays = False
    """The function already works on whole arrays, so it need not be mapped."""
    root_interval: tuple[float, float] | None = None
    """Where it has a root, near which `accuracy` measures absolute error."""
    slope_root_interval: tuple[float, float] | None = None

    def _read(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        arguments = Arguments.of(args, kwargs, nested=False)
        if not arguments.arrays:
            dtype = float if self.takes_floats else None
            numbers = [x.value if type(x) is Static and type(x.value) is int else x for x in arguments.leaves]
            arguments.leaves = [
                dtypes.as_array(np.array(x, dtype)) if type(x) in (int, float) else x for x in numbers
            ]
        if not arguments.arrays or (
            args and type(arguments.leaves[0]) is Static and type(args[0]) in (str, bytes)
        ):
            raise TypeError(
                f"{self!r} takes arrays of numbers, not {', '.join(type(x).__name__ for x in args) or 'nothing'}"
            )
        return arguments

    def _inline(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        kwargs = dict(kwargs)
        out = kwargs.pop("out", None)
        given = as_scalars([*args, *kwargs.values()])

        def call(*items: Any) -> Any:
            return inline(
                self._function,
                items[: len(args)],
                dict(zip(kwargs, items[len(args) :], strict=True)),
                self._stabilize,
            )

        def mapped(*items: Any) -> Any:
            spread = {
                at: lift(x)
                for at, x in enumerate(items)
                if (is_numeric(x) or type(x) in (list, tuple)) and lift(x).dims
            }
            shape = broadcast_shapes(*(x.dims for x in spread.values()))

            def one(*scalars: Traced) -> Any:
                chosen = dict(zip(spread, scalars, strict=True))
                result = call(*(chosen.get(at, x) for at, x in enumerate(items)))
                if any(
                    not is_numeric(leaf) or lift(leaf).dims for leaf in trees.flatten(result)[0] or [None]
                ):
                    raise refuse(
                        f"{self!r} must return a number, or a tuple of numbers, for each element.",
                        "For whole arrays, use actc.jit.",
                    )
                return result

            return map_first_axis(
                one, [x.like(arrays.broadcast_to(x.term, shape)) for x in spread.values()], len(shape)
            )

        masked = any(type(x) is Selection for x in given)
        whole = call if self.takes_arrays else mapped
        result = Selection.apply(whole, given) if masked else whole(*given)
        return result if out is None else _write(out, result)

    def _new_program(
        self, arguments: Arguments, family: ProgramFamily, shapes: dict[int, tuple[int, ...]]
    ) -> Program:
        program = self._program(arguments, dict.fromkeys(shapes, (symbol("n"),)), {})
        program.require_no_draws("an elementwise kernel outside actc.jit")  # It runs a block at a time.
        return program

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        arguments, out = self._read(args, _without_out(kwargs)), kwargs.get("out")
        targets = None if out is None else _checked_outputs(out)
        shape = _common_shape(arguments, targets or ())
        signature, flat = arguments.signature(ranks=False), _flat_shapes(arguments, shape)
        if "out" not in kwargs and _lie_alike(arguments, shape):
            return self._run(arguments, signature, flat, shape)
        program, sizes = self._find(arguments, signature, flat)
        return self._walk(StridedCall(program, sizes, arguments, shape, targets), args, kwargs)

    def _walk(self, call: StridedCall, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The arrays of `out` are arguments of the bound kernel, in the place that the call has them."""
        structure, place = call.arguments.structure, 0
        if "out" in kwargs:
            (positional, (_, _, keywords)), at = structure[2], list(kwargs).index("out")
            place = len(Arguments.of(args, dict(list(kwargs.items())[:at]), nested=False).given)
            keywords = (*keywords[:at], trees.flatten(kwargs["out"])[1], *keywords[at:])
            structure = (tuple, None, (positional, (dict, tuple(kwargs), keywords)))
        result, bound, passed = call.run(place)
        if bound:
            given = [*call.arguments.given[:place], *(call.targets or ()), *call.arguments.given[place:]]
            self._forms.add(structure, given, passed, bound)
        return result

    def _timed_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> TimedCall:
        arguments = self._read(args, _without_out(kwargs))
        shape = _common_shape(arguments, ())
        program, sizes = self._find(
            arguments, arguments.signature(ranks=False), _flat_shapes(arguments, shape)
        )
        if _lie_alike(arguments, shape):
            return TimedCall.bound(arguments, program, choose_target(), sizes, shape)
        run = partial(StridedCall(program, sizes, arguments, shape, None).run, is_timed=True)
        # Unless all are column-major, one that is not row-major goes through a small buffer: a copy.
        are_read_in_place = all(x.flags.f_contiguous for x in arguments.arrays.values())
        passed = arguments.leaves if are_read_in_place else arguments.plain_values()
        return TimedCall(arguments, program, choose_target(), sizes, passed, run)


def _common_shape(arguments: Arguments, targets: Sequence[np.ndarray]) -> tuple[int, ...]:
    shapes = [*array_shapes(arguments).values(), *(target.shape for target in targets)]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        shown = " ".join(str(shape).replace(" ", "") for shape in shapes)
        raise ValueError(located(f"operands could not be broadcast together with shapes {shown}")) from None


def _flat_shapes(arguments: Arguments, shape: tuple[int, ...]) -> dict[int, tuple[int, ...]]:
    return dict.fromkeys(arguments.arrays, (math.prod(shape),))


def _lie_alike(arguments: Arguments, shape: tuple[int, ...]) -> bool:
    return all(x.shape == shape and x.flags.c_contiguous for x in arguments.arrays.values())


def _without_out(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name != "out"}


def _write(out: Any, result: Any) -> Any:
    """`out=` inside a trace."""
    if type(result) not in (tuple, list):
        return np.maximum(result, result, out=out) if result.dtype == bool else np.positive(result, out=out)
    return tuple(_write(target, each) for target, each in zip(out, result, strict=True))


def _checked_outputs(out: Any) -> list[np.ndarray]:
    targets = list(out) if type(out) is tuple else [out]
    for target in targets:
        if not isinstance(target, np.ndarray):
            raise TypeError(
                located(f"out must be an array, or a tuple of arrays, not {type(target).__name__}")
            )
        dtypes.as_array(target)
        if not target.flags.writeable:
            raise ValueError(located("output array is read-only"))
    return targets


def elementwise(fn: Callable[..., Any] | None = None, *, stabilize: bool = True) -> Any:
    """A kernel from a scalar function. Its arguments broadcast like a ufunc's, and it takes `out=`."""
    if fn is None:
        return lambda function: elementwise(function, stabilize=stabilize)
    return Elementwise(fn, (), stabilize, (elementwise, fn, {"stabilize": stabilize}))


def builtin(function: Callable[..., Any]) -> Elementwise:
    """A library's elementwise kernel, from a function that works on whole arrays."""
    kernel = Elementwise(function, (), True, (builtin, function, {}))
    kernel.takes_arrays = True
    return kernel
