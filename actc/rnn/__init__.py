"""Recurrent networks, with built-in cells or your own."""

from actc.rnn import quantized
from actc.rnn.cells import Cell
from actc.rnn.conversion import from_torch
from actc.rnn.network import Network, QuantizedNetwork, load

__all__ = ["Cell", "Network", "from_torch", "load"]

quantized.__dict__.update(QuantizedNetwork=QuantizedNetwork)  # Networks pickled by 0.1 name it there.
