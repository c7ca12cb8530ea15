"""What each NumPy function means on traced values. Importing this package registers every rule."""

from actc.frontend.rules import (  # noqa: F401
    contractions,
    creation,
    elementwise,
    indexing,
    joining,
    positions,
    reductions,
    sorting,
    ufuncs,
    views,
)
from actc.frontend.rules.dispatch import call

__all__ = ["call"]
