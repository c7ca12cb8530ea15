"""Kernels as one registered PyTorch operator, `actc::call`, with autograd.

The operator takes a key, so that compiled graphs can name a kernel: the wrapper's own name, how its
arguments are laid out, and then one step for each reverse pass or vmap taken of it.
"""

from __future__ import annotations

import ast
import copy
import os
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from actc.frontend import dtypes, trees
from actc.frontend.arguments import Spec
from actc.frontend.bridge import as_kernel, find_program, positional, reverse_kernel, unread_arguments
from actc.frontend.elementwise import Elementwise
from actc.frontend.kernel import Kernel
from actc.frontend.transforms import vmap

Tensor = torch.Tensor
_wrappers: weakref.WeakValueDictionary[str, Wrapped] = weakref.WeakValueDictionary()
_internals: Any = torch._C  # pyright: ignore


@cache
def _numpy_dtype(dtype: torch.dtype) -> np.dtype:
    return dtypes.as_dtype(str(dtype).removeprefix("torch."))


def _as_array(tensor: Tensor) -> np.ndarray:
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(_numpy_dtype(tensor.dtype))
    return tensor.numpy(force=True)


def _as_tensor(array: np.ndarray) -> Tensor:
    return (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype.kind == "V"
        else torch.from_numpy(array)
    )


class _Call:
    """A kernel and the layout of its arguments: `t` for a tensor, `f` a float, `i` an int, or a literal."""

    def __init__(self, key: str, kernel: Kernel, layout: list[str]) -> None:
        self.key, self.kernel, self.layout = key, kernel, layout
        self.places = [at for at, part in enumerate(layout) if part == "t"]
        self.literals = [None if part in "tfi" else ast.literal_eval(part) for part in layout]
        self.steps: dict[str, _Call] = {}
        self.unread: dict[object, set[int]] = {}
        self.structure: trees.Structure = None

    def arguments(self, arrays: Sequence[Any], numbers: Sequence[float]) -> list[Any]:
        rest = iter(numbers)
        supplies = {"t": iter(arrays), "f": rest, "i": map(int, rest)}
        return [
            next(supplies[part]) if part in supplies else value
            for part, value in zip(self.layout, self.literals, strict=True)
        ]

    def specs(self, tensors: Sequence[Tensor], numbers: Sequence[float]) -> list[Any]:
        return self.arguments(
            [Spec([int(size) for size in x.shape], _numpy_dtype(x.dtype)) for x in tensors], numbers
        )

    def run(self, tensors: Sequence[Tensor], numbers: Sequence[float]) -> list[Tensor]:
        leaves, self.structure = trees.flatten(
            self.kernel(*self.arguments([_as_array(x) for x in tensors], numbers))
        )
        return [_as_tensor(leaf) for leaf in leaves]

    def step(self, name: str) -> _Call:
        """`reverse:WANTED:RESULTS` or `vmap:MAPPED`, with a 0 or 1 for each tensor."""
        if name not in self.steps:
            kind, marks, *results = name.split(":")
            chosen = [at for at, mark in zip(self.places, marks, strict=True) if mark == "1"]
            if kind == "vmap":
                kernel, layout = (
                    vmap(self.kernel, tuple(0 if at in chosen else None for at in range(len(self.layout)))),
                    self.layout,
                )
            else:
                kernel, layout = (
                    reverse_kernel(self.kernel, len(self.layout), chosen),
                    self.layout + ["t"] * int(results[0]),
                )
            self.steps[name] = _Call(f"{self.key}\n{name}", kernel, layout)
        return self.steps[name]


def _resolve(key: str) -> _Call:
    name, layout, *steps = key.split("\n")
    wrapper = _wrappers[name]
    if layout not in wrapper.calls:
        wrapper.calls[layout] = _Call(f"{name}\n{layout}", wrapper.kernel, layout.split("\t"))
    call = wrapper.calls[layout]
    for step in steps:
        call = call.step(step)
    return call


def _marks(flags: Sequence[Any]) -> str:
    return "".join("1" if flag else "0" for flag in flags)


def _save(
    ctx: Any,
    key: str,
    tensors: Sequence[Tensor],
    numbers: Sequence[float],
    outputs: Sequence[Tensor],
    wanted: Sequence[bool],
) -> None:
    ctx.key, ctx.numbers, ctx.wanted = f"{key}\nreverse:{_marks(wanted)}:{len(outputs)}", numbers, wanted
    ctx.wrapper, ctx.layouts = _wrappers[key.partition("\n")[0]], [(x.shape, x.dtype) for x in tensors]
    ctx.mark_non_differentiable(*(y for y in outputs if not y.is_floating_point()))
    unread: set[int] = set()
    if any(wanted) and all(type(x) in (Tensor, torch.nn.Parameter) for x in tensors):
        reverse, signature = _resolve(ctx.key), tuple((x.dtype, x.ndim) for x in tensors)
        if signature not in reverse.unread:
            # What is unread may depend on sizes, so it is only trusted of elementwise kernels.
            specs = reverse.specs([*tensors, *outputs], numbers)
            reverse.unread[signature] = (
                unread_arguments(reverse.kernel, specs) if isinstance(reverse.kernel, Elementwise) else set()
            )
        unread = {index for index, at in enumerate(reverse.places) if at in reverse.unread[signature]}
    ctx.save_for_backward(*(None if at in unread else x for at, x in enumerate(tensors)))


def _gradients(ctx: Any, cotangents: Sequence[Tensor]) -> list[Tensor | None]:
    saved = [
        torch.empty(shape, dtype=dtype) if x is None else x
        for x, (shape, dtype) in zip(ctx.saved_tensors, ctx.layouts, strict=True)
    ]
    found = iter(_dispatch(ctx.key, [*saved, *cotangents], ctx.numbers))
    return [
        next(found).sum_to_size(x.shape) if wanted else None
        for x, wanted in zip(saved, ctx.wanted, strict=True)
    ]


class _Eager(torch.autograd.Function):
    """Skips the dispatcher, which costs more than a small kernel."""

    @staticmethod
    def forward(ctx: Any, key: str, numbers: list[float], *tensors: Tensor) -> Any:
        outputs = _resolve(key).run(tensors, numbers)
        _save(ctx, key, tensors, numbers, outputs, ctx.needs_input_grad[2:])
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        return None, None, *_gradients(ctx, cotangents)


class _Functional(torch.autograd.Function):
    """The form that `torch.func` needs."""

    backward = staticmethod(_Eager.backward)

    @staticmethod
    def forward(key: str, numbers: Any, *tensors: Tensor) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return tuple(_resolve(key).run(tensors, numbers))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _save(
            ctx,
            inputs[0],
            inputs[2:],
            inputs[1],
            output,
            [x.is_floating_point() and x.requires_grad for x in inputs[2:]],
        )

    @staticmethod
    def vmap(info: Any, in_dims: Any, key: str, numbers: Any, *tensors: Tensor) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        moved = [x if at is None else x.movedim(at, 0) for x, at in zip(tensors, in_dims[2:], strict=True)]
        mapped = f"{key}\nvmap:{_marks([at is not None for at in in_dims[2:]])}"
        outputs = _dispatch(mapped, moved, numbers)
        _resolve(key).structure = _resolve(mapped).structure
        return tuple(outputs), (0,) * len(outputs)


def _operator(key: str, tensors: list[Tensor], numbers: list[float]) -> list[Tensor]:
    return [y.contiguous() for y in _resolve(key).run(tensors, numbers)]


def _fake_operator(key: str, tensors: list[Tensor], numbers: list[float]) -> list[Tensor]:
    call = _resolve(key)
    whole = (
        torch.broadcast_shapes(*(x.shape for x in tensors)) if isinstance(call.kernel, Elementwise) else None
    )
    examples = tensors if whole is None else [x.new_empty(()) for x in tensors]
    results: list[Any] = find_program(
        call.kernel, call.specs(examples, [float(number) for number in numbers])
    )[2]
    return [
        tensors[0].new_empty(spec.shape if whole is None else whole, dtype=getattr(torch, spec.dtype.name))
        for spec in results
    ]  # pyright: ignore


def _save_for_operator(ctx: Any, inputs: Any, output: Any) -> None:
    _save(ctx, *inputs, output, [x.requires_grad for x in inputs[1]])  # pyright: ignore[reportCallIssue]


_library = torch.library.Library("actc", "DEF")
_library.define("call(str key, Tensor[] tensors, float[] numbers) -> Tensor[]")
_library.impl("call", _operator, "CPU")
torch.library.register_fake("actc::call", _fake_operator, lib=_library)
torch.library.register_autograd(
    "actc::call",
    lambda ctx, cotangents: (None, _gradients(ctx, cotangents), None if ctx.numbers else []),
    setup_context=_save_for_operator,
    lib=_library,
)


def _dispatch(key: str, tensors: list[Tensor], numbers: list[float]) -> Sequence[Tensor]:
    plain = not torch.compiler.is_compiling() and not _internals._get_tracing_state()
    if not plain or not all(type(x) is Tensor or type(x) is torch.nn.Parameter for x in tensors):
        return torch.ops.actc.call(key, tensors, numbers)  # pyright: ignore
    if _internals._are_functorch_transforms_active():
        return _Functional.apply(key, tuple(numbers), *tensors)  # pyright: ignore[reportReturnType]
    if torch.autograd.forward_ad._current_level >= 0 or (
        torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    ):  # pyright: ignore
        return _Eager.apply(key, numbers, *tensors)  # pyright: ignore[reportReturnType]
    return _resolve(key).run(tensors, numbers)


def _is_number(value: Any) -> bool:
    return isinstance(value, (float, int)) and not isinstance(value, bool)


class Wrapped:
    """A kernel as a function of CPU tensors."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.kernel, self.name = as_kernel(fn), os.urandom(8).hex()
        self.calls: dict[str, _Call] = {}
        _wrappers[self.name] = self

    def key(self, *args: Any) -> str:
        """The operator's key for arguments like these."""
        layout: list[str] = []
        for x in args:
            if isinstance(x, Tensor) and x.device.type != "cpu":
                raise ValueError(
                    f"actc runs on the CPU, but a tensor is on the device {x.device}; move it with .cpu()"
                )
            if not isinstance(x, Tensor | float | int | str | None):
                raise TypeError(
                    f"a wrapped function takes tensors and Python numbers, not {type(x).__name__}"
                )
            layout.append(
                "t"
                if isinstance(x, Tensor)
                else "f"
                if isinstance(x, float)
                else "i"
                if _is_number(x)
                else repr(x)
            )
        return self.name + "\n" + "\t".join(layout)

    def __call__(self, *given: Any, **kwargs: Any) -> Any:
        args = [x.item() if isinstance(x, np.generic) else x for x in positional(self.kernel, given, kwargs)]
        key = self.key(*args)
        outputs = _dispatch(
            key, [x for x in args if isinstance(x, Tensor)], [x * 1.0 for x in args if _is_number(x)]
        )
        if torch.compiler.is_compiling() or (structure := _resolve(key).structure) is None:
            return outputs[0] if len(outputs) == 1 else tuple(outputs)
        return trees.unflatten(structure, outputs)

    def __deepcopy__(self, memo: Any) -> Wrapped:
        kernel = copy.deepcopy(self.kernel, memo)
        return self if kernel is self.kernel else Wrapped(kernel)

    def __reduce__(self) -> Any:
        return wrap, (self.kernel,)


def wrap(fn: Callable[..., Any]) -> Wrapped:
    """A kernel, or a function of arrays, as a function of CPU tensors with autograd."""
    return Wrapped(fn)
