"""Calls a kernel on CUDA tensors, on PyTorch's current stream and in memory from PyTorch's allocator."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from types import NoneType
from typing import Any

import numpy as np
import torch

from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import ZERO, axes, expr
from actc.frontend.calls.arguments import Spec, Static
from actc.frontend.elementwise import Elementwise
from actc.frontend.kernel import Kernel, remember
from actc.frontend.tracing.traced import Traced
from actc.frontend.wrapping.bridge import find_program
from actc.primitives import arrays
from actc.runtime.forking import fork_must_wait
from actc.torch.tensors import Tensor, numpy_dtype

_Layout = tuple[tuple[int, ...], tuple[int, ...]] | None
"""The shape and the strides of a tensor that is not row-major."""
_MOST_LAYOUTS = 4
"""Each compiles a module that stays loaded, so tensors with any further strides and shapes are copied."""
_viewers: weakref.WeakKeyDictionary[Kernel, dict[tuple[_Layout, ...], Kernel]] = weakref.WeakKeyDictionary()


def holds(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _stream_of(device: torch.device) -> int:
    return torch.cuda.current_stream(device).cuda_stream


def _device_of(args: Sequence[Any]) -> torch.device:
    """As in PyTorch's own operators, a tensor with no axes may be on the CPU."""
    devices = {x.device for x in args if isinstance(x, Tensor) and (holds(x) or x.ndim)}
    if len(devices) > 1:
        raise ValueError(
            f"the tensors must be on one device, not on {' and '.join(sorted(map(str, devices)))}"
        )
    return devices.pop()


def _view(memory: Traced, layout: _Layout) -> Traced:
    if layout is None:
        return memory
    shape, strides = layout
    place = sum((axis * stride for axis, stride in zip(axes(len(shape)), strides, strict=True)), ZERO)
    return memory.like(arrays.gather(memory.term, tuple(map(expr, shape)), IndexMap((place,))))


def _viewer(kernel: Kernel, layouts: tuple[_Layout, ...]) -> Kernel:
    """The kernel as one of whole arrays, in which a strided tensor is the memory that it spans."""
    known, inner = _viewers.setdefault(kernel, {}), weakref.proxy(kernel)
    if layouts not in known:
        known[layouts] = Kernel(
            lambda *given: inner._inline([*map(_view, given, layouts)], {}), kernel._static
        )
    return known[layouts]


def _span(x: Tensor) -> Tensor:
    length = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.as_strided((length,), (1,))


def _layout(x: Any) -> _Layout:
    return (tuple(x.shape), x.stride()) if isinstance(x, Tensor) and not x.is_contiguous() else None


def _for_whole_arrays(kernel: Kernel, args: list[Any]) -> tuple[Kernel, list[Any]]:
    layouts, known = tuple(map(_layout, args)), _viewers.get(kernel, {})
    if layouts not in known and len(known) >= _MOST_LAYOUTS:
        args, layouts = [x.contiguous() if _layout(x) else x for x in args], (None,) * len(args)
    broadcasts = isinstance(kernel, Elementwise) and len({x.shape for x in args if isinstance(x, Tensor)}) > 1
    if not broadcasts and not any(layouts):
        return kernel, args
    return _viewer(kernel, layouts), [_span(x) if _layout(x) else x for x in args]


def _described(x: Any) -> Any:
    return Spec(tuple(x.shape), numpy_dtype(x.dtype)) if isinstance(x, Tensor) else x


def _form(x: Any) -> Hashable:
    """Equal for two arguments that certainly run the same program, with the same sizes."""
    if isinstance(x, Tensor | np.ndarray):
        return x.shape, x.dtype
    return repr(x) if type(x) in (bool, int, float, str, NoneType) else object()


def _on(device: torch.device, x: Any) -> Tensor:
    if isinstance(x, Tensor):
        return x.to(device)
    if type(x) in (int, float):  # Filling it does not wait for the stream, as a copy would.
        return torch.full((), x, dtype=torch.int64 if type(x) is int else torch.float64, device=device)
    return torch.from_numpy(np.array(x, order="C").reshape(-1).view(np.uint8)).to(device)


class _Bound:
    """A kernel's program for arguments of one form."""

    def __init__(self, kernel: Kernel, args: Sequence[Any]) -> None:
        with fork_must_wait():
            from actc.frontend.calls.on_device import SizedProgram, for_device

        described = list(map(_described, args))
        self.program, sizes, specs = find_program(kernel, described)
        self._code = SizedProgram(for_device(self.program), sizes)
        self._sizes = [sizes[name] for name in self.program.size_names]
        self._passed = [
            at for at, leaf in enumerate(kernel._read(described, {}).leaves) if type(leaf) is not Static
        ]
        static = {at % len(args) for at in kernel._static if -len(args) <= at < len(args)}
        self._leaves = [at for at, x in enumerate(args) if x is not None or at in static]
        """Where each of the program's leaves is among the arguments. None is no leaf."""
        self._results: list[Any] = [(spec.shape, getattr(torch, spec.dtype.name)) for spec in specs]

    def __call__(self, args: Sequence[Any], device: torch.device) -> Any:
        program, args = self.program, [args[at] for at in self._leaves]
        inputs = [_on(device, x) for x in (*(args[at] for at in self._passed), *program.captures.passed())]
        outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in self._results]
        workspace = torch.empty(self._code.workspace_bytes, dtype=torch.uint8, device=device)
        pointers = [x.data_ptr() for x in (*inputs, *outputs, workspace)]
        if status := self._code.run(device.index or 0, _stream_of(device), pointers):
            program.fail(status, self._sizes)
        made = iter(outputs)
        return program.finish([args[same.at].clone() if same else next(made) for same in program.returned])


def call(kernel: Kernel, args: Sequence[Any], device: torch.device | None = None) -> Any:
    """The arguments are tensors, arrays and Python values. The results are row-major tensors."""
    device = device or _device_of(args)
    args = [x.detach().resolve_conj().resolve_neg() if isinstance(x, Tensor) else x for x in args]
    kernel, args = _for_whole_arrays(kernel, args)
    key = (_Bound, *map(_form, args))
    bound = kernel._bound.get(key)
    if not isinstance(bound, _Bound) or not bound.program.is_current():
        bound = remember(kernel._bound, key, _Bound(kernel, args))
    return bound(args, device)
