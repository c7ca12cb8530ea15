"""Recurrent networks, with built-in cells or your own."""

from actc.rnn.cells import Cell
from actc.rnn.conversion import from_torch
from actc.rnn.network import Network
from actc.rnn.storage import load

__all__ = ["Cell", "Network", "from_torch", "load"]
