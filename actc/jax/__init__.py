"""actc's kernels inside JAX, through XLA's foreign function interface."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from actc.frontend.calls.arguments import Spec, Static
from actc.frontend.calls.program import Program
from actc.frontend.elementwise import Elementwise
from actc.frontend.kernel import Kernel
from actc.frontend.tracing import trees
from actc.frontend.tracing.operands import lift
from actc.frontend.wrapping.bridge import as_kernel, find_program, positional, reverse_kernel
from actc.lowering.machine import choose_target
from actc.runtime import library, shim, threads

__all__ = ["wrap"]


@cache
def _register() -> library.Library:
    source = Path(__file__).with_name("handler.c").read_text
    code = library.load(f"jax {jax.__version__}", ["-I", jax.ffi.include_dir()], source)
    jax.ffi.register_ffi_target("actc", jax.ffi.pycapsule(code.handle.actc_handler), platform="cpu")
    return code


@cache
def _plan(
    program: Program, sizes: tuple[int, ...], elementwise: bool, _: object
) -> tuple[np.ndarray, int, object]:
    """The handler's plan, its workspace's size, and what it points to. XLA may call it at any time."""
    code, workers = program.code(choose_target()), threads.get_num_threads()
    captured = program.hidden_inputs(code)
    texts = [f"{each.kind.__name__}: {each.text}".encode() for each in program.failures]
    messages = (ctypes.c_char_p * len(texts))(*texts)
    header = [code.address("actc_run"), shim.shim().current_threads, ctypes.addressof(messages)]
    header += [workers, elementwise, len(captured)]
    plan = np.array([*header, *(array.ctypes.data for array in captured), *sizes], np.int64)
    return plan, shim.workspace_size(code, sizes, workers), (code, messages, captured)


def _is_constant(value: Any) -> bool:
    return (
        all(isinstance(leaf, int | float | str) for leaf in trees.flatten(value)[0])
        and type(value) is not list
    )


def _in_jax_types(kernel: Kernel) -> Kernel:
    """The kernel, with its results narrowed as JAX's are unless 64-bit types are enabled."""

    def narrowed(*args: Any) -> Any:
        results = trees.map_leaves(lift, kernel(*args))
        return trees.map_leaves(
            lambda y: y if y.weak else y.astype(jax.dtypes.canonicalize_dtype(y.dtype)), results
        )

    return Elementwise(narrowed) if isinstance(kernel, Elementwise) else Kernel(narrowed)


class _Call:
    """A kernel with its constant arguments fixed, as a function from arrays to a flat list."""

    def __init__(self, kernel: Kernel, constants: dict[int, Any], count: int, floats: Sequence[bool]) -> None:
        self.kernel, self.constants, self.count, self.floats = kernel, constants, count, floats
        self.narrowed = _in_jax_types(kernel)
        places = [at for at in range(count) if at not in constants]
        wanted = [at for at, is_float in zip(places, floats, strict=True) if is_float]
        self.reverse = _Wrapped(reverse_kernel(kernel, count, wanted))
        self.function = jax.custom_vjp(lambda *arrays: self.run(arrays))
        self.function.defvjp(lambda *arrays: (self.function(*arrays), arrays), self.backward)

    def arguments(self, arrays: Sequence[Any], constant: Callable[[Any], Any] = lambda x: x) -> list[Any]:
        rest = iter(arrays)
        return [
            constant(self.constants[at]) if at in self.constants else next(rest) for at in range(self.count)
        ]

    def find(self, arrays: Sequence[Any]) -> tuple[Program, dict[str, int], list[Spec]]:
        return find_program(self.narrowed, self.arguments([Spec(x.shape, x.dtype) for x in arrays], Static))

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        program, sizes, results = self.find(arrays)
        elementwise = isinstance(self.kernel, Elementwise)
        copies = (
            None
            if program.captures.are_read_in_place
            else tuple(x.tobytes() for x in program.captures.passed())
        )
        plan, workspace, _ = _plan(
            program, tuple(sizes[name] for name in program.size_names), elementwise, copies
        )
        types = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in results]
        if any(jax.dtypes.canonicalize_dtype(type.dtype) != type.dtype for type in types):
            raise TypeError(f"{self.kernel!r} gives 64-bit results; cast them, or set jax_enable_x64")
        _register()
        method = "broadcast_all" if elementwise and not workspace else "sequential"
        call = jax.ffi.ffi_call(
            "actc", [*types, jax.ShapeDtypeStruct((workspace,), np.uint8)], vmap_method=method
        )
        return list(call(*arrays, plan=np.int64(plan.ctypes.data))[:-1])

    def backward(self, arrays: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, ...]:
        seeds = [None if x.dtype == jax.dtypes.float0 else x for x in cotangents]
        found = iter(self.reverse(*self.arguments(arrays), *seeds))
        return tuple(next(found) if is_float else None for is_float in self.floats)


class _Wrapped:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.calls: dict[Static, _Call] = {}

    def __call__(self, *given: Any, **kwargs: Any) -> Any:
        args = positional(self.kernel, given, kwargs)
        constants = {at: x for at, x in enumerate(args) if _is_constant(x)}
        constants = {} if len(constants) == len(args) else constants
        if any(isinstance(x, tuple | list | dict) for at, x in enumerate(args) if at not in constants):
            raise TypeError(
                "a wrapped function takes JAX arrays and Python constants, not containers of arrays"
            )
        arrays = [jnp.asarray(x) for at, x in enumerate(args) if at not in constants]
        arrays = jnp.broadcast_arrays(*arrays) if isinstance(self.kernel, Elementwise) else arrays
        key = Static((constants, len(args), [jnp.issubdtype(x.dtype, jnp.inexact) for x in arrays]))
        if key not in self.calls:
            self.calls[key] = _Call(self.kernel, *key.value)
        return self.calls[key].find(arrays)[0].finish(self.calls[key].function(*arrays))


def wrap(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel, or a function of arrays, as a function of JAX arrays, for `jit`, `grad` and `vmap`."""
    return _Wrapped(as_kernel(fn))
