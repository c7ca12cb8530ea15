"""actc's kernels inside JAX, through XLA's foreign function interface."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from actc.frontend import trees
from actc.frontend.arguments import Spec, Static
from actc.frontend.bridge import as_kernel, find_program, reverse_kernel
from actc.frontend.elementwise import Elementwise
from actc.frontend.kernel import Kernel
from actc.frontend.program import Program, choose_target
from actc.runtime import library, shim, threads

__all__ = ["wrap"]


@cache
def _register() -> library.Library:
    source = Path(__file__).with_name("handler.c").read_text
    code = library.load(f"jax {jax.__version__}", ["-I", jax.ffi.include_dir()], source)
    jax.ffi.register_ffi_target("actc", jax.ffi.pycapsule(code.handle.actc_handler), platform="cpu")
    return code


@cache
def _plan(program: Program, sizes: tuple[int, ...], elementwise: bool) -> tuple[np.ndarray, int, object]:
    """The handler's plan, its workspace's size, and what it points to. XLA may call it at any time."""
    code, workers, captured = (
        program.code(choose_target()),
        threads.get_num_threads(),
        program.captured_arrays(),
    )
    texts = [
        f"{kind.__name__}: {' '.join(map(str, arguments))}".encode() for kind, arguments in program.failures
    ]
    messages = (ctypes.c_char_p * len(texts))(*texts)
    header = [
        code.address("actc_run"),
        shim.shim().current_threads,
        ctypes.addressof(messages),
        workers,
        elementwise,
        len(captured),
    ]
    plan = np.array([*header, *(array.ctypes.data for array in captured), *sizes], np.int64)
    return plan, shim.workspace_size(code, sizes, workers), (code, messages, captured)


def _call(kernel: Kernel, others: dict[int, Any], *arrays: Any) -> Any:
    rest = iter(arrays)
    given = [others[at] if at in others else next(rest) for at in range(len(others) + len(arrays))]
    program, sizes, results = find_program(
        kernel, [Static(x) if at in others else Spec(x.shape, x.dtype) for at, x in enumerate(given)]
    )
    plan, workspace, _ = _plan(
        program, tuple(sizes[name] for name in program.size_names), isinstance(kernel, Elementwise)
    )
    types = [
        *(jax.ShapeDtypeStruct(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype)) for spec in results)
    ]
    if any(type.dtype != spec.dtype for type, spec in zip(types, results, strict=True)):
        raise TypeError(f"{kernel!r} gives 64-bit results; cast them, or set jax_enable_x64")
    _register()
    method = "broadcast_all" if isinstance(kernel, Elementwise) and not workspace else "sequential"
    outputs = jax.ffi.ffi_call(
        "actc", [*types, jax.ShapeDtypeStruct((workspace,), np.uint8)], vmap_method=method
    )(*arrays, plan=np.int64(plan.ctypes.data))
    return program.finish(outputs[:-1])


class _Wrapped:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.functions: dict[Static, Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        others = {at: x for at, x in enumerate(args) if x is None or isinstance(x, int | float | str)}
        arrays = [jnp.asarray(x) for at, x in enumerate(args) if at not in others]
        if isinstance(self.kernel, Elementwise):
            others, arrays = (
                (others, jnp.broadcast_arrays(*arrays)) if arrays else ({}, [jnp.asarray(x) for x in args])
            )
        key = Static((others, len(args), [jnp.issubdtype(x.dtype, jnp.floating) for x in arrays]))
        if key not in self.functions:
            self.functions[key] = self._differentiable(*key.value)
        return self.functions[key](*arrays)

    def _differentiable(
        self, others: dict[int, Any], count: int, floats: Sequence[bool]
    ) -> Callable[..., Any]:
        function = jax.custom_vjp(partial(_call, self.kernel, others))
        places = [at for at in range(count) if at not in others]
        reverse = _Wrapped(
            reverse_kernel(
                self.kernel, count, [at for at, is_float in zip(places, floats, strict=True) if is_float]
            )
        )

        def backward(arrays: Sequence[Any], cotangent: Any) -> tuple[Any, ...]:
            given = others | dict(zip(places, arrays, strict=True))
            seeds = [None if x.dtype == jax.dtypes.float0 else x for x in trees.flatten(cotangent)[0]]
            found = iter(reverse(*(given[at] for at in range(count)), *seeds))
            return tuple(next(found) if is_float else None for is_float in floats)

        function.defvjp(lambda *arrays: (function(*arrays), arrays), backward)
        return function


def wrap(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel, or a function of arrays, as a function of JAX arrays, for `jit`, `grad` and `vmap`."""
    return _Wrapped(as_kernel(fn))
