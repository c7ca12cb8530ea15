"""actc's kernels inside PyTorch."""

from actc.torch.operator import wrap
from actc.torch.patching import patch

__all__ = ["patch", "wrap"]
