"""Networks as .npz files, with no pickle.

Format 1 has `format` ("actc.rnn"), `format_version`, a JSON `header`, and each weight under
`LAYER/DIRECTION/NAME`. bfloat16 weights are stored as uint16, and listed in the header.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from actc.errors import ActcError
from actc.frontend import dtypes
from actc.rnn.cells import Cell
from actc.rnn.network import Network
from actc.rnn.quantized import QuantizedNetwork

FORMAT_VERSION = 1
_FIELDS = ("input_size", "hidden_size", "num_layers", "direction", "batch_first")


class FormatError(ActcError, ValueError):
    """A file is not a network that this actc can read."""


def save(net: Network, path: str | os.PathLike[str]) -> None:
    weights = {
        f"{i}/{j}/{name}": w
        for i, layer in enumerate(net.params)
        for j, p in enumerate(layer)
        for name, w in p.items()
    }
    header = {name: getattr(net, name) for name in _FIELDS} | {
        "cell": net.cell if isinstance(net.cell, str) else None,
        "output_quantization": getattr(net, "output_quantization", None),
        "bfloat16": [key for key, w in weights.items() if w.dtype.name == "bfloat16"],
    }
    entries: dict[str, Any] = {
        key: w.view(np.uint16) if key in header["bfloat16"] else w for key, w in weights.items()
    }
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            np.savez(
                file, format="actc.rnn", format_version=FORMAT_VERSION, header=json.dumps(header), **entries
            )
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        if partial.exists():
            partial.unlink()


def _read(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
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
    return entries


def load(path: str | os.PathLike[str], cell: Cell | None = None) -> Network:
    """Read a network that `save` wrote. One with a cell of your own needs that `cell`."""
    entries = _read(path)
    try:
        header = json.loads(str(entries["header"]))
        if (header["cell"] is None) != (cell is not None):
            raise ValueError(
                "it has a custom cell, so pass cell="
                if cell is None
                else f"its cell is {header['cell']}, so leave out cell="
            )
        quantization = header["output_quantization"]
        net = (QuantizedNetwork if quantization else Network)(
            cell or header["cell"], **{name: header[name] for name in _FIELDS}
        )
        if isinstance(net, QuantizedNetwork):
            net.output_quantization = tuple(quantization)
        params: list[list[dict[str, np.ndarray]]] = [[{} for _ in layer] for layer in net.params]
        for key in (key for key in entries if "/" in key):
            layer, direction, name = key.split("/", 2)
            stored = entries[key]
            params[int(layer)][int(direction)][name] = (
                stored.view(dtypes.as_dtype("bfloat16")) if key in header["bfloat16"] else stored
            )
        return net.with_params(params)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise FormatError(f"{path} cannot be loaded: {str(error).splitlines()[0]}") from None
