"""What each ATen operator means, in the NumPy and the layers that actc traces."""

from actc.torch.backend.aten import (
    bags,
    drawing,
    indexing,
    layers,
    pointwise,
    reductions,
    sampling,
    views,
    windows,
)
from actc.torch.backend.aten.table import Table

RULES = Table.joined(
    module.rules
    for module in (bags, drawing, indexing, layers, pointwise, reductions, sampling, views, windows)
)
