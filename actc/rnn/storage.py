"""Networks as .npz files, with no pickle.

Format 2 has `format` ("actc.rnn"), `format_version`, a JSON `header`, and each weight under
`LAYER/DIRECTION/NAME`. bfloat16 weights are stored as uint16, and listed in the header.
Format 1 is the same, but its header has no `state_size` and no `order`.
"""

from __future__ import annotations

import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from actc.errors import ActcError
from actc.frontend.tracing import dtypes
from actc.rnn.cells import Cell, Params
from actc.rnn.layers import REVERSALS
from actc.rnn.quantized import ORDERS

FORMAT_VERSION = 2
FIELDS = {
    "input_size": int,
    "hidden_size": int,
    "num_layers": int,
    "direction": str,
    "batch_first": bool,
    "state_size": int,
}
_MOST_WEIGHTLESS_LAYERS = 10_000
"""A custom cell may have no weights, and then nothing in the file bounds its layers."""
_MISFITS = (KeyError, TypeError, ValueError, OverflowError, RecursionError)


class FormatError(ActcError, ValueError):
    """A file is not a network that this actc can read."""


@dataclass
class Contents:
    """What a file holds, unchecked."""

    header_text: str
    entries: dict[str, Any]
    version: int = FORMAT_VERSION

    @staticmethod
    def of(header: dict[str, Any], params: list[list[Params]]) -> Contents:
        weights = {
            f"{i}/{j}/{name}": dtypes.as_array(w)
            for i, layer in enumerate(params)
            for j, p in enumerate(layer)
            for name, w in p.items()
        }
        narrow = [key for key, w in weights.items() if w.dtype.name == "bfloat16"]
        entries = {key: w.view(np.uint16) if key in narrow else w for key, w in weights.items()}
        return Contents(json.dumps(header | {"bfloat16": narrow}), entries)

    def checked_header(self, cell: Cell | None) -> dict[str, Any]:
        header = json.loads(self.header_text)
        if self.version == 1 and isinstance(header, dict):
            header |= {"state_size": header["hidden_size"], "order": "shift_first"}
        _check_header(header, cell)
        return header

    def params(self) -> list[list[Params]]:
        return _params(json.loads(self.header_text), self.entries)


@contextmanager
def refusing_misfits(what_fails: str) -> Iterator[None]:
    try:
        yield
    except _MISFITS as error:
        raise FormatError(f"{what_fails}: {_cause(error)}") from None


def write(contents: Contents, path: str | os.PathLike[str]) -> None:
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            np.savez(
                file,
                format="actc.rnn",
                format_version=FORMAT_VERSION,
                header=contents.header_text,
                **contents.entries,
            )
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        if partial.exists():
            partial.unlink()


def read(path: str | os.PathLike[str]) -> Contents:
    with open(path, "rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                entries = dict(archive)
            version = int(entries["format_version"]) if str(entries["format"]) == "actc.rnn" else 0
        except Exception:  # NumPy and zipfile raise many kinds for a damaged file.
            entries, version = {}, 0
    if version < 1:
        raise FormatError(f"{path} is not a network saved by actc, or is truncated or damaged")
    if version > FORMAT_VERSION:
        raise FormatError(
            f"{path} has format version {version}, which needs a newer actc; this one reads up to {FORMAT_VERSION}"
        )
    with refusing_misfits(f"{path} cannot be loaded"):
        return Contents(str(entries["header"]), entries, version)


def _cause(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]


def _check_header(header: Any, cell: Cell | None) -> None:
    if not isinstance(header, dict):
        raise ValueError("its header is not a JSON object")
    for name, kind in FIELDS.items():
        if type(header[name]) is not kind:
            raise ValueError(f"its {name} must be of type {kind.__name__}, not {header[name]!r}")
    if header["direction"] not in REVERSALS:
        raise ValueError(f"its direction must be one of {', '.join(REVERSALS)}, not {header['direction']!r}")
    if header["cell"] is None and cell is None:
        raise ValueError("it has a custom cell, so pass cell=")
    if header["cell"] is not None and cell is not None:
        raise ValueError(f"its cell is {header['cell']}, so leave out cell=")
    if quantization := header["output_quantization"]:
        if header["cell"] != "lstm":
            raise ValueError("only an lstm network can be quantised")
        if header["order"] not in ORDERS:
            raise ValueError(f"its order must be one of {', '.join(ORDERS)}, not {header['order']!r}")
        if len(quantization) != 2 or not all(map(math.isfinite, quantization)) or quantization[0] <= 0:
            raise ValueError(f"its output_quantization must be a scale and a shift, not {quantization!r}")


def _params(header: dict[str, Any], entries: dict[str, np.ndarray]) -> list[list[Params]]:
    """The weights, by layer and direction. The work is bounded by the entries, not by the header."""
    groups: dict[str, Params] = {}
    for key, weight in entries.items():
        if key in header["bfloat16"]:
            if weight.dtype.name != "uint16":
                raise ValueError(f"the bfloat16 weight {key} must be stored as uint16, not {weight.dtype}")
            weight = dtypes.as_array(weight).view(dtypes.as_dtype("bfloat16"))
        if "/" in key:
            layer, direction, name = key.split("/", 2)
            groups.setdefault(f"{layer}/{direction}", {})[name] = weight
    layers, ways = header["num_layers"], len(REVERSALS[header["direction"]])
    has_no_weights = not groups and header["cell"] is None and layers <= _MOST_WEIGHTLESS_LAYERS
    if has_no_weights:
        return [[{} for _ in range(ways)] for _ in range(layers)]
    if len(groups) != layers * ways:
        raise ValueError(
            f"its num_layers, {layers}, needs {layers * ways} sets of weights, but it has {len(groups)}"
        )
    return [[groups[f"{layer}/{way}"] for way in range(ways)] for layer in range(layers)]
