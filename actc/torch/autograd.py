"""Calls of kernels as one registered PyTorch operator, `actc::call`, with autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

from actc.frontend.wrapping.bridge import run_as_traced
from actc.frontend.wrapping.tape import Taped
from actc.torch import gpu
from actc.torch.calls import Call, as_guest, resolve
from actc.torch.numbers import as_floats, from_floats
from actc.torch.tensors import Tensor, as_array, as_tensor

PLAIN_TENSORS = frozenset((Tensor, torch.nn.Parameter))
_internals: Any = torch._C
_functions: Any = torch
_is_legacy_batched = _internals._functorch.is_legacy_batchedtensor


def in_forward_mode() -> bool:
    """Whether tensors may carry tangents."""
    return forward_ad._current_level >= 0


def _refuse_tangents(ctx: Any = None, *tangents: Any) -> NoReturn:
    raise NotImplementedError(
        "a function from actc.torch.wrap has no forward-mode derivative in PyTorch; "
        "use reverse mode, or wrap a function that calls actc.jvp"
    )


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
    if whole := [y for y in outputs if not (y.is_floating_point() or y.is_complex())]:
        ctx.mark_non_differentiable(*whole)


def _gradients(ctx: Any, cotangents: Sequence[Tensor]) -> list[Tensor | None]:
    reverse, program, numbers, wanted, unread, taped = ctx.reverse
    saved, count = ctx.saved_tensors, len(wanted)
    given = [*saved[:count], *map(_conjugate, cotangents)]
    for at, (shape, dtype) in unread.items():  # These stand-ins are never touched.
        given[at] = torch.empty(shape, dtype=dtype, device=cotangents[0].device)
    # A tape cannot be differentiated, so a second derivative recomputes from the inputs.
    is_last = (
        not torch.is_grad_enabled()
        and _is_unwatched(given)
        and not _internals._are_functorch_transforms_active()
        and not any(map(_is_legacy_batched, cotangents))
        and not (in_forward_mode() and _has_tangent(given))
    )
    if taped and is_last and (taped.has_scan or all(map(Tensor.is_contiguous, cotangents))):
        arrays = list(map(as_array, [*given, *saved[count:]]))
        args = reverse.arguments(arrays[: len(given)], numbers)
        found = map(as_tensor, as_guest(taped.reverse, args, arrays[count:]))
    elif program is None or program.is_current():
        found = iter(_dispatch_legacy_batches(reverse, given, numbers))
    elif not is_last or any(map(gpu.holds, given)):
        raise RuntimeError(
            f"a variable that {reverse.family.kernel!r} captures has been rebound since the forward pass, "
            "so the backward pass cannot be differentiated, batched or run on a GPU; pass the value as an argument"
        )
    else:
        args = reverse.arguments(list(map(as_array, given)), numbers)
        found = map(as_tensor, run_as_traced(reverse.kernel, program, args))
    return [
        _summed(_conjugate(next(found)), x) if is_wanted else None
        for x, is_wanted in zip(given, wanted, strict=False)
    ]


def _conjugate(gradient: Tensor) -> Tensor:
    """PyTorch's complex gradients are the conjugates of actc's, which are JAX's."""
    return gradient.conj().resolve_conj() if gradient.is_complex() else gradient


def _has_tangent(tensors: Sequence[Tensor]) -> bool:
    return any(forward_ad.unpack_dual(x).tangent is not None for x in tensors)


def _dispatch_legacy_batches(
    call: Call, tensors: Sequence[Tensor], numbers: Sequence[float], level: int | None = None
) -> Sequence[Tensor]:
    """`dispatch`, also under the older vmap, which batches the cotangents for `vectorize=True`.

    Its batch axes are hidden, one for each level of nesting, and it has no rule for our operator.
    """
    if not any(map(_is_legacy_batched, tensors)):
        return dispatch(call, tensors, numbers)
    if level is None:
        _internals._vmapmode_increment_nesting()
        level = int(_internals._vmapmode_decrement_nesting())
    batches = [_functions._remove_batch_dim(x, level, 1, 0) for x in tensors]  # An unbatched one gets 1 row.
    marks = tuple(len(x) != 1 for x in batches)
    inner = [x if mark else x[0] for x, mark in zip(batches, marks, strict=True)]
    if not any(marks):
        return _dispatch_legacy_batches(call, inner, numbers, level - 1)
    outputs = _dispatch_legacy_batches(call.step("vmap", marks), inner, numbers, level - 1)
    return [_functions._add_batch_dim(y, 0, level) for y in outputs]


def _summed(gradient: Tensor, x: Tensor) -> Tensor:
    return gradient if gradient.shape == x.shape else gradient.sum_to_size(x.shape)


class _Eager(torch.autograd.Function):
    """Skips the dispatcher, which costs more than a small kernel."""

    jvp = staticmethod(_refuse_tangents)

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
    jvp = staticmethod(_refuse_tangents)

    @staticmethod
    def forward(call: Call, numbers: Any, *tensors: Tensor) -> Any:
        return tuple(dispatch(call, tensors, numbers))  # By now the transforms have stood aside.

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


class _Dispatched(torch.autograd.Function):
    """Records a call of the operator. `run` passes it on to the modes and the kernel below autograd."""

    backward = staticmethod(_Eager.backward)

    @staticmethod
    def forward(ctx: Any, run: Callable[[], list[Tensor]], called: Any, *tensors: Tensor) -> Any:
        (call, numbers), outputs = called, run()
        _save(ctx, call, tensors, numbers, outputs, ctx.needs_input_grad[2:])
        return tuple(outputs)


def _decode(key: str, floats: Sequence[float]) -> tuple[Call, list[float]]:
    call = resolve(key)
    return call, from_floats(floats, len(call.numbers))


def _operator(key: str, tensors: list[Tensor], floats: list[float]) -> list[Tensor]:
    call, numbers = _decode(key, floats)
    return [y.contiguous() for y in call.run(tensors, numbers)]


def _fake_operator(key: str, tensors: list[Tensor], floats: list[float]) -> list[Tensor]:
    call, numbers = _decode(key, floats)
    return call.results(tensors, numbers)


def _autograd_operator(keyset: Any, key: str, tensors: list[Tensor], floats: list[float]) -> list[Tensor]:
    """What `torch.library.register_autograd` would make, except that it drops tangents in silence."""

    def run() -> list[Tensor]:
        with _internals._AutoDispatchBelowAutograd():
            return operator.default.redispatch(
                keyset & _internals._after_autograd_keyset, key, tensors, floats
            )

    if in_forward_mode() and _has_tangent(tensors):
        _refuse_tangents()
    if torch.is_grad_enabled() and _internals._any_requires_grad(*tensors):
        return list(_Dispatched.apply(run, _decode(key, floats), *tensors))
    return run()


_library = torch.library.Library("actc", "DEF")
_library.define("call(str key, Tensor[] tensors, float[] numbers) -> Tensor[]")
_library.impl("call", _operator, "CPU")
_library.impl("call", _operator, "CUDA")
_library.impl("call", _autograd_operator, "Autograd", with_keyset=True)
torch.library.register_fake("actc::call", _fake_operator, lib=_library)
operator: Any = torch.ops.actc.call


def dispatch(call: Call, tensors: Sequence[Tensor], numbers: Sequence[float]) -> Sequence[Tensor]:
    """Run a call by the quickest way that PyTorch's present mode allows."""
    if _internals._are_functorch_transforms_active():
        return _Functional.apply(call, tuple(numbers), *tensors)
    if not _is_unwatched(tensors):
        return operator(call.key, list(tensors), as_floats(numbers))
    records = torch.is_grad_enabled() and _internals._any_requires_grad(*tensors)
    if records or in_forward_mode():
        return _Eager.apply(call, numbers, *tensors)
    return call.run(tensors, numbers)
