"""Calls of kernels as one registered PyTorch operator, `actc::call`, with autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from actc.frontend.bridge import run_as_traced
from actc.frontend.tape import Taped
from actc.torch.calls import Call, Tensor, as_array, as_guest, as_tensor, resolve

PLAIN_TENSORS = frozenset((Tensor, torch.nn.Parameter))
_internals: Any = torch._C


def _is_unwatched(tensors: Sequence[Tensor]) -> bool:
    """Whether no tracer, mode or tensor subclass needs to see an operator."""
    is_traced = _internals._get_tracing_state() or _internals._len_torch_dispatch_stack()
    return not is_traced and PLAIN_TENSORS.issuperset(map(type, tensors))


def _save(
    ctx: Any,
    call: Call,
    tensors: Sequence[Tensor],
    numbers: Sequence[float],
    outputs: Sequence[Tensor],
    wanted: tuple[bool, ...],
    taped: Taped | None = None,
    tape: Sequence[Tensor] = (),
) -> None:
    reverse = call.step("reverse", wanted, len(outputs))
    # Under torch.compile, what is unread now need not be when the graph runs.
    is_eager = any(wanted) and PLAIN_TENSORS.issuperset(map(type, tensors))
    program = reverse.program([*tensors, *outputs], numbers) if is_eager else None
    places = program.unread_arrays if program else ()
    unread = {at: (tensors[at].shape, tensors[at].dtype) for at in places if at < len(tensors)}
    ctx.reverse = reverse, program, numbers, wanted, unread, taped
    ctx.save_for_backward(*[None if at in unread else x for at, x in enumerate(tensors)], *tape)
    if whole := [y for y in outputs if not y.is_floating_point()]:
        ctx.mark_non_differentiable(*whole)


def _gradients(ctx: Any, cotangents: Sequence[Tensor]) -> list[Tensor | None]:
    reverse, program, numbers, wanted, unread, taped = ctx.reverse
    saved, count = ctx.saved_tensors, len(wanted)
    given = [*saved[:count], *cotangents]
    for at, (shape, dtype) in unread.items():
        given[at] = torch.empty(shape, dtype=dtype)  # Its pages are never touched.
    # A tape cannot be differentiated, so a second derivative recomputes from the inputs.
    is_last = (
        not torch.is_grad_enabled()
        and _is_unwatched(given)
        and not _internals._are_functorch_transforms_active()
    )
    if taped and is_last and (taped.has_scan or all(map(Tensor.is_contiguous, cotangents))):
        arrays = list(map(as_array, [*given, *saved[count:]]))
        args = reverse.arguments(arrays[: len(given)], numbers)
        found = map(as_tensor, as_guest(taped.reverse, args, arrays[count:]))
    elif program is None or program.is_current():
        found = iter(dispatch(reverse, given, numbers))
    elif not is_last:
        raise RuntimeError(
            f"a variable that {reverse.family.kernel!r} captures has been rebound since the forward pass, "
            "so the backward pass cannot be differentiated; pass the value as an argument"
        )
    else:
        args = reverse.arguments(list(map(as_array, given)), numbers)
        found = map(as_tensor, run_as_traced(reverse.kernel, program, args))
    return [
        _summed(next(found), x) if is_wanted else None for x, is_wanted in zip(given, wanted, strict=False)
    ]


def _summed(gradient: Tensor, x: Tensor) -> Tensor:
    return gradient if gradient.shape == x.shape else gradient.sum_to_size(x.shape)


class _Eager(torch.autograd.Function):
    """Skips the dispatcher, which costs more than a small kernel."""

    @staticmethod
    def forward(ctx: Any, call: Call, numbers: Sequence[float], *tensors: Tensor) -> Any:
        wanted, tape = ctx.needs_input_grad[2:], []
        if taped := call.taped(tensors, numbers, wanted) if any(wanted) else None:
            found = list(
                map(as_tensor, as_guest(taped.forward, call.arguments(list(map(as_array, tensors)), numbers)))
            )
            call.structure, outputs, tape = taped.structure, found[: taped.results], found[taped.results :]
        else:
            outputs = call.run(tensors, numbers)
        _save(ctx, call, tensors, numbers, outputs, wanted, taped, tape)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        return None, None, *_gradients(ctx, cotangents)


class _Functional(torch.autograd.Function):
    """The form that `torch.func` needs."""

    backward = staticmethod(_Eager.backward)

    @staticmethod
    def forward(call: Call, numbers: Any, *tensors: Tensor) -> Any:
        return tuple(call.run(tensors, numbers))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        call, numbers, *tensors = inputs
        _save(ctx, call, tensors, numbers, output, tuple(x.requires_grad for x in tensors))

    @staticmethod
    def vmap(info: Any, in_dims: Any, call: Call, numbers: Any, *tensors: Tensor) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        moved = [x if at is None else x.movedim(at, 0) for x, at in zip(tensors, in_dims[2:], strict=True)]
        mapped = call.step("vmap", tuple(at is not None for at in in_dims[2:]))
        outputs = dispatch(mapped, moved, numbers)
        call.structure = mapped.structure
        return tuple(outputs), (0,) * len(outputs)


def _operator(key: str, tensors: list[Tensor], numbers: list[float]) -> list[Tensor]:
    return [y.contiguous() for y in resolve(key).run(tensors, numbers)]


def _fake_operator(key: str, tensors: list[Tensor], numbers: list[float]) -> list[Tensor]:
    return resolve(key).results(tensors, [float(number) for number in numbers])


def _save_for_operator(ctx: Any, inputs: Any, output: Any) -> None:
    key, tensors, ctx.numbers = inputs
    _save(ctx, resolve(key), tensors, ctx.numbers, output, tuple(x.requires_grad for x in tensors))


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
operator: Any = torch.ops.actc.call


def dispatch(call: Call, tensors: Sequence[Tensor], numbers: Sequence[float]) -> Sequence[Tensor]:
    """Run a call by the quickest way that PyTorch's present mode allows."""
    if not _is_unwatched(tensors):
        return operator(call.key, list(tensors), [float(number) for number in numbers])
    if _internals._are_functorch_transforms_active():
        return _Functional.apply(call, tuple(numbers), *tensors)
    records = torch.is_grad_enabled() and _internals._any_requires_grad(*tensors)
    if records or torch.autograd.forward_ad._current_level >= 0:
        return _Eager.apply(call, numbers, *tensors)
    return call.run(tensors, numbers)
