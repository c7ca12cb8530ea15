"""actc's kernels inside JAX, through XLA's foreign function interface."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from actc.errors import ActcError, TraceError
from actc.frontend.calls.arguments import Spec, Static
from actc.frontend.calls.program import Program
from actc.frontend.elementwise import Elementwise
from actc.frontend.kernel import Kernel
from actc.frontend.tracing import trees
from actc.frontend.tracing.operands import as_array, lift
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


def _like(kernel: Kernel, function: Callable[..., Any]) -> Kernel:
    return Elementwise(function) if isinstance(kernel, Elementwise) else Kernel(function)


def _with_weak_arguments(kernel: Kernel, places: Sequence[int]) -> Kernel:
    """Under `jax.jit` a Python number arrives as an array, which must still take the others' type."""

    def weakened(*args: Any) -> Any:
        return kernel(*(lift(x).item() if at in places else x for at, x in enumerate(args)))

    return _like(kernel, weakened) if places else kernel


def _in_jax_types(kernel: Kernel) -> Kernel:
    """The kernel, with its results narrowed as JAX's are unless 64-bit types are enabled."""

    def narrow(y: Any) -> Any:
        takes_arrays_type = y.weak and y.dtype.kind in "fc"
        return y if takes_arrays_type else as_array(y).astype(jax.dtypes.canonicalize_dtype(y.dtype))

    return _like(kernel, lambda *args: trees.map_leaves(narrow, trees.map_leaves(lift, kernel(*args))))


def _is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def _raise(error: Exception, *_: Any) -> NoReturn:
    raise error


class _Form:
    """A kernel with its constant arguments fixed, as a function of arrays."""

    def __init__(self, kernel: Kernel, constants: dict[int, Any], count: int, floats: Sequence[int]) -> None:
        self.kernel, self.constants, self.count, self.floats = kernel, constants, count, floats
        self.narrowed = _in_jax_types(kernel)
        self.reverse = _Wrapped(reverse_kernel(kernel, count, floats))

    def arguments(self, arrays: Sequence[Any], constant: Callable[[Any], Any] = lambda x: x) -> list[Any]:
        rest = iter(arrays)
        return [
            constant(self.constants[at]) if at in self.constants else next(rest) for at in range(self.count)
        ]


class _Call:
    """The program for some arrays' types, with what its function captures now."""

    def __init__(self, form: _Form, arrays: Sequence[Any]) -> None:
        self.form, self.specs = form, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
        arguments = form.arguments([Spec(x.shape, x.dtype) for x in arrays], Static)
        self.program, sizes, results = find_program(form.narrowed, arguments)
        self.results = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in results]
        if any(jax.dtypes.canonicalize_dtype(y.dtype) != y.dtype for y in self.results):
            raise TypeError(f"{form.kernel!r} gives 64-bit results; cast them, or set jax_enable_x64")
        captures, self.is_elementwise = self.program.captures, isinstance(form.kernel, Elementwise)
        copies = None if captures.are_read_in_place else tuple(x.tobytes() for x in captures.passed())
        values = tuple(sizes[name] for name in self.program.size_names)
        self.plan, self.workspace, _ = _plan(self.program, values, self.is_elementwise, copies)

    def __call__(self, *arrays: Any) -> Any:
        return self.program.finish(self.flat(*arrays))

    def flat(self, *arrays: Any) -> list[Any]:
        function = jax.custom_vjp(self.run)
        function.defvjp(self.forward, lambda pullback, cotangents: pullback(cotangents))
        return function(*arrays)

    def run(self, *arrays: Any) -> list[Any]:
        _register()
        method = "broadcast_all" if self.is_elementwise and not self.workspace else "sequential"
        types = [*self.results, jax.ShapeDtypeStruct((self.workspace,), np.uint8)]
        call = jax.ffi.ffi_call("actc", types, vmap_method=method)
        return list(call(*arrays, plan=np.int64(self.plan.ctypes.data))[:-1])

    def _reverse(self) -> Callable[..., Any]:
        if not self.program.is_current():
            raise TraceError(
                f"A variable that {self.form.kernel!r} reads has changed since JAX traced the call, so its "
                "derivative would be another function's.\nPass that variable as an argument."
            )
        seeds = [y if _is_float(y) else None for y in self.results]
        return self.form.reverse.call_for([*self.form.arguments(self.specs), *seeds])

    def forward(self, *arrays: Any) -> tuple[list[Any], Any]:
        """The reverse pass is traced now, since a captured variable may be rebound before it runs."""
        try:
            reverse = self._reverse()
        except ActcError as error:  # It is one only if some cotangent comes.
            reverse = partial(_raise, error)

        def backward(arrays: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, ...]:
            found = iter(reverse(*arrays, *filter(_is_float, cotangents)))
            return tuple(next(found) if _is_float(x) else None for x in arrays)

        return self.flat(*arrays), jax.tree_util.Partial(backward, arrays)


class _Wrapped:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.forms: dict[Static, _Form] = {}

    def call_for(self, args: Sequence[Any], weak: Sequence[int] = ()) -> _Call:
        """Each argument is a constant, or has a shape and a type."""
        constants = {at: x for at, x in enumerate(args) if _is_constant(x)}
        floats = [at for at, x in enumerate(args) if at not in constants and _is_float(x)]
        key = Static((constants, len(args), floats, weak, jax.dtypes.canonicalize_dtype(np.float64)))
        if key not in self.forms:
            self.forms[key] = _Form(_with_weak_arguments(self.kernel, weak), constants, len(args), floats)
        return _Call(self.forms[key], [x for at, x in enumerate(args) if at not in constants])

    def __call__(self, *given: Any, **kwargs: Any) -> Any:
        args = positional(self.kernel, given, kwargs)
        is_elementwise = isinstance(self.kernel, Elementwise)
        if any(isinstance(x, tuple | list | dict) and not _is_constant(x) for x in args):
            raise TypeError(
                "a wrapped function takes JAX arrays and Python constants, not containers of arrays"
            )
        places = [
            at for at, x in enumerate(args) if not _is_constant(x) or (is_elementwise and type(x) is tuple)
        ]
        arrays = {at: jnp.asarray(args[at]) for at in places or range(len(args))}
        weak = [at for at, x in arrays.items() if x.weak_type and not x.shape]
        if is_elementwise:
            arrays = dict(zip(arrays, jnp.broadcast_arrays(*arrays.values()), strict=True))
        args = [arrays.get(at, x) for at, x in enumerate(args)]
        return self.call_for(args, weak if len(weak) < len(arrays) else ())(*arrays.values())


def wrap(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel, or a function of arrays, as a function of JAX arrays, for `jit`, `grad` and `vmap`."""
    return _Wrapped(as_kernel(fn))
