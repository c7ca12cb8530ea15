"""One record for each operation on numbers: its derivative, its expansion and its error bound.

Importing this package defines every record, and with it the `act` dialect's ops.
"""

from actc.primitives import (  # noqa: F401
    activations,
    arithmetic,
    conversion,
    division,
    exponential,
    gaussian,
    hyperbolic,
    length,
    logarithm,
    piecewise,
    power,
    trigonometric,
)
