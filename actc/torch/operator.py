"""`wrap`: a kernel as a function of tensors and Python values. Pickled models name this module."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from actc.frontend.tracing import trees
from actc.frontend.wrapping.bridge import as_kernel, positional
from actc.torch.autograd import PLAIN_TENSORS, dispatch, operator
from actc.torch.calls import Call, Calls, portable, resolve
from actc.torch.numbers import as_floats
from actc.torch.tensors import Tensor

_TOLD_BY_TYPE = PLAIN_TENSORS | {float, int, type(None)}


def _letter(x: Any) -> str:
    if isinstance(x, Tensor):
        if not (x.is_cpu or x.is_cuda):
            raise ValueError(
                f"actc runs on the CPU and on CUDA, but a tensor is on the device {x.device}; move it with .cpu()"
            )
        return "t"
    if isinstance(x, bool | str) or x is None:
        return repr(x)
    if not isinstance(x, float | int):
        raise TypeError(f"a wrapped function takes tensors and Python numbers, not {type(x).__name__}")
    return "f" if isinstance(x, float) else "i"


def _in_words(structure: trees.Structure) -> Any:
    """A structure without classes, which torch.compile cannot take as constants."""
    if structure is None:
        return None
    kind, keys, children = structure
    word = next(
        (plain.__name__ for plain in (dict, list, tuple) if issubclass(trees.class_of(kind), plain)), "none"
    )
    return word, keys, tuple(map(_in_words, children))


@torch.compiler.assume_constant_result
def _traced_structure(key: str) -> Any:
    """The fake operator has just found it."""
    return _in_words(resolve(key).structure)


@torch.compiler.assume_constant_result
def _key_for_graph(key: str) -> str:
    is_exporting = getattr(torch.compiler, "is_exporting", None)  # Older PyTorch cannot tell.
    return portable(key) if is_exporting and is_exporting() else key


def _arranged(words: Any, outputs: list[Tensor]) -> Any:
    if words is None:
        return outputs.pop(0)
    word, keys, children = words
    items = [_arranged(child, outputs) for child in children]
    if word == "dict":
        return dict(zip(keys, items, strict=True))
    return None if word == "none" else items if word == "list" else tuple(items)


class Wrapped:
    """A kernel as a function of CPU or CUDA tensors."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.kernel = as_kernel(fn)
        self._calls = Calls(self.kernel)
        self._by_types: dict[tuple[type, ...], Call] = {}

    def key(self, *args: Any) -> str:
        """The operator's key for arguments like these."""
        return self._calls.name + "\n" + "\t".join([_letter(x) for x in args])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (
            not kwargs
            and not torch.compiler.is_compiling()
            and (call := self._by_types.get(tuple(map(type, args))))
        ):
            tensors = [args[at] for at in call.places]
            if all([x.is_cpu or x.is_cuda for x in tensors]):
                outputs = dispatch(call, tensors, [args[at] for at, _ in call.numbers])
                return outputs[0] if call.structure is None else trees.unflatten(call.structure, outputs)
        given = [x.item() if isinstance(x, np.generic) else x for x in positional(self.kernel, args, kwargs)]
        key, tensors = self.key(*given), [x for x in given if isinstance(x, Tensor)]
        numbers = [x for x in given if isinstance(x, float | int) and not isinstance(x, bool)]
        if torch.compiler.is_compiling():
            key = _key_for_graph(key)
            outputs = operator(key, tensors, as_floats(numbers))
            return _arranged(_traced_structure(key), list(outputs))
        call = resolve(key)
        if _TOLD_BY_TYPE.issuperset(map(type, given)):
            self._by_types[tuple(map(type, given))] = call
        outputs = dispatch(call, tensors, numbers)
        return trees.unflatten(call.structure, outputs)

    def __deepcopy__(self, memo: Any) -> Wrapped:
        kernel = copy.deepcopy(self.kernel, memo)
        return self if kernel is self.kernel else Wrapped(kernel)

    def __reduce__(self) -> Any:
        return wrap, (self.kernel,)


def wrap(fn: Callable[..., Any]) -> Wrapped:
    """A kernel, or a function of arrays, as a function of CPU or CUDA tensors with autograd."""
    return Wrapped(fn)
