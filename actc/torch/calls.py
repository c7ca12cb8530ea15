"""A kernel as a function of flat lists of tensors and numbers, which a key can name.

A key is the wrapper's own name, how its arguments are laid out, and then one step for each reverse
pass or vmap taken of it. Compiled graphs hold keys, since they cannot hold kernels. An exported
graph may run in another process, so there the name is followed by the pickled kernel.
"""

from __future__ import annotations

import ast
import base64
import ctypes
import os
import pickle
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch

from actc.errors import ActcError
from actc.frontend.calls.arguments import Spec
from actc.frontend.calls.program import Program
from actc.frontend.elementwise import Elementwise
from actc.frontend.kernel import Kernel
from actc.frontend.tracing import trees
from actc.frontend.transforms import vmap
from actc.frontend.wrapping.bridge import find_program, reverse_kernel, symbolic_results
from actc.frontend.wrapping.tape import Taped
from actc.runtime import shim, threads
from actc.torch import gpu
from actc.torch.tensors import Tensor, as_array, as_tensor, numpy_dtype

_KEPT = 256
_LEAST_TAPED = 1 << 15
_families: weakref.WeakValueDictionary[str, Calls] = weakref.WeakValueDictionary()
_unpickled: list[Calls] = []
"""Nothing but a key holds these, so they are kept."""
_process = os.getpid()


@cache
def _borrow_threads() -> None:
    if os.getpid() == _process:  # After a fork, OpenMP would wait for threads that are gone.
        shim.use_team_of(ctypes.CDLL(torch._C.__file__))


def as_guest(function: Callable[..., Any], *args: Any) -> Any:
    """Call a kernel on PyTorch's threads, and on no more than PyTorch would use."""
    _borrow_threads()
    threads.settings.host = torch.get_num_threads()
    try:
        return function(*args)
    finally:
        threads.settings.host = 0


class Call:
    """A kernel and the layout of its arguments: `t` for a tensor, `f` a float, `i` an int, or a literal."""

    def __init__(self, family: Calls, key: str, kernel: Kernel, layout: list[str]) -> None:
        self.family, self.key, self.kernel, self.layout = family, key, kernel, layout
        self.places = [at for at, part in enumerate(layout) if part == "t"]
        self.is_elementwise = isinstance(kernel, Elementwise)
        self.structure: trees.Structure = None
        """Of the latest results."""
        self.numbers = [(at, float if part == "f" else int) for at, part in enumerate(layout) if part in "fi"]
        self._literals = [None if part in "tfi" else ast.literal_eval(part) for part in layout]
        self._steps: dict[tuple[str, tuple[bool, ...], int], Call] = {}
        self._known: dict[object, Any] = {}

    def arguments(self, arrays: Sequence[Any], numbers: Sequence[float]) -> Sequence[Any]:
        if len(arrays) == len(self.layout):
            return arrays
        args = self._literals.copy()
        for count, at in enumerate(self.places):
            args[at] = arrays[count]
        for count, (at, kind) in enumerate(self.numbers):
            args[at] = kind(numbers[count])
        return args

    def run(self, tensors: Sequence[Tensor], numbers: Sequence[float]) -> list[Tensor]:
        if any(map(gpu.holds, tensors)):
            leaves, self.structure = trees.flatten(gpu.call(self.kernel, self.arguments(tensors, numbers)))
            return leaves
        arrays = list(map(as_array, tensors))
        result = as_guest(self.kernel, *self.arguments(arrays, numbers))
        if type(result) is np.ndarray:
            self.structure = None
            return [as_tensor(result)]
        leaves, self.structure = trees.flatten(result)
        return list(map(as_tensor, leaves))

    def _specs(self, tensors: Sequence[Tensor], numbers: Sequence[float]) -> Sequence[Any]:
        specs = [
            Spec(() if self.is_elementwise else [*map(int, x.shape)], numpy_dtype(x.dtype)) for x in tensors
        ]
        return self.arguments(specs, numbers)

    def _remembered(self, key: tuple[Any, ...], make: Callable[[], Any]) -> Any:
        """`make()`, a program or a tape, while that is current. None if it raises."""
        known = self._known.get(key, self)
        if known is self or (known is not None and not known.is_current()):
            if len(self._known) > _KEPT:
                self._known.clear()
            known = None
            with suppress(Exception):  # Running the reverse pass will raise it, if that ever happens.
                known = make()
            self._known[key] = known
        return known

    def program(self, tensors: Sequence[Tensor], numbers: Sequence[float]) -> Program | None:
        """The program that `run` would use now, with its unread arrays found."""

        def make() -> Program:
            found = find_program(self.kernel, self._specs(tensors, numbers))[0]
            _ = found.unread_arrays
            return found

        layouts = [x.dtype if self.is_elementwise else (x.dtype, x.shape) for x in tensors]
        return self._remembered((*layouts, *numbers), make)

    def taped(
        self, tensors: Sequence[Tensor], numbers: Sequence[float], wanted: tuple[bool, ...]
    ) -> Taped | None:
        """The two passes with a tape between them, if that is quicker than recomputing."""
        if self.is_elementwise or any(map(gpu.holds, tensors)):
            return None
        pays = max(map(Tensor.numel, tensors)) >= _LEAST_TAPED and all(map(Tensor.is_contiguous, tensors))

        def make() -> Taped | None:
            found = Taped(self.kernel, self.step("both", wanted).kernel, self._specs(tensors, numbers))
            return found if (pays or found.has_scan) and found.halves else None

        return self._remembered((wanted, pays, *[(x.dtype, x.shape) for x in tensors], *numbers), make)

    def results(self, tensors: Sequence[Tensor], numbers: Sequence[float]) -> list[Tensor]:
        """Empty results for fake tensors. Testing a symbolic size makes PyTorch guard on the answer."""
        shapes = {at: x.shape for at, x in zip(self.places, tensors, strict=True)}
        found: Any = None
        if not self.is_elementwise and any(type(size) is not int for x in tensors for size in x.shape):
            hinted = [Spec([*map(_hint, x.shape)], numpy_dtype(x.dtype)) for x in tensors]
            found = symbolic_results(self.kernel, self.arguments(hinted, numbers), list(shapes.values()))
        if found is None:
            program, _, specs = find_program(self.kernel, self._specs(tensors, numbers))
            whole = torch.broadcast_shapes(*shapes.values()) if self.is_elementwise else None
            found = program, [spec.shape if whole is None else whole for spec in specs]
        self.structure = found[0].structure
        like = next(filter(gpu.holds, tensors), tensors[0])
        return [
            like.new_empty(shape, dtype=getattr(torch, dtype.name))
            for shape, (dtype, _) in zip(found[1], found[0].outputs, strict=True)
        ]

    def step(self, kind: str, marks: tuple[bool, ...], results: int = 0) -> Call:
        """The `reverse` pass in the marked tensors, for so many results, `both` passes, or the `vmap`."""
        if (kind, marks, results) not in self._steps:
            chosen = [at for at, mark in zip(self.places, marks, strict=True) if mark]
            count = len(self.layout)
            if kind == "vmap":
                kernel = vmap(self.kernel, tuple(0 if at in chosen else None for at in range(count)))
            else:
                kernel = reverse_kernel(self.kernel, count, chosen, with_values=kind == "both")
            key = f"{self.key}\n{(kind, marks, results)}"
            self._steps[kind, marks, results] = Call(self.family, key, kernel, self.layout + ["t"] * results)
        return self._steps[kind, marks, results]


def _hint(size: Any) -> int:
    """A size's value in the call being compiled, without a guard on it."""
    return size if type(size) is int else int(size) if size.node.hint is None else size.node.hint


class Calls:
    """One kernel's calls, which keys can find for as long as this object lives."""

    def __init__(self, kernel: Kernel, name: str | None = None) -> None:
        self.kernel, self.name = kernel, name or os.urandom(8).hex()
        self.by_key: dict[str, Call] = {}
        _families[self.name] = self


def portable(key: str) -> str:
    """The same key, with the kernel in it."""
    name, _, rest = key.partition("\n")
    kernel = _families[name].kernel
    try:
        pickled = base64.b64encode(pickle.dumps(kernel)).decode()
    except Exception as error:  # A pickle runs the code of whatever it holds.
        raise ActcError(
            f"{kernel!r} cannot be exported, because it cannot be pickled for another process ({error}). "
            "Define it at the top level of a module, or install cloudpickle."
        ) from error
    return f"{name} {pickled}\n{rest}"


def _family_of(key: str) -> Calls:
    name, _, pickled = key.partition("\n")[0].partition(" ")
    if family := _families.get(name):
        return family
    if not pickled:
        raise ActcError(
            "this graph calls a function from actc.torch.wrap that has been freed, or was made in another "
            "process. To save a graph, make it with torch.export."
        )
    try:
        kernel = pickle.loads(base64.b64decode(pickled))
    except Exception as error:
        raise ActcError(
            f"this graph calls a function from actc.torch.wrap that cannot be unpickled here ({error}). "
            "The module that defines it must be importable."
        ) from error
    _unpickled.append(family := Calls(kernel, name))
    return family


def resolve(key: str) -> Call:
    family = _family_of(key)
    if key not in family.by_key:
        before, _, last = key.rpartition("\n")
        is_first = "\n" not in before
        family.by_key[key] = (
            Call(family, key, family.kernel, last.split("\t"))
            if is_first
            else resolve(before).step(*ast.literal_eval(last))
        )
    return family.by_key[key]
