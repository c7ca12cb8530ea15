"""Checks each binary function on 10^8 float32 pairs, and a grid of special values."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "unit"))

from test_accuracy import BINARY, PRIMITIVES, binary_error, pairs  # noqa: E402

if __name__ == "__main__":
    failed, rng = False, np.random.default_rng(0)
    for name in sys.argv[1:] or BINARY:
        worst = max(binary_error(name, *pairs(rng, 333_334)) for _ in range(100))
        failed |= worst > PRIMITIVES[name].max_ulp + 1e-6
        print(f"{name:13} {worst:.2f} ULP, with a bound of {PRIMITIVES[name].max_ulp}", flush=True)
    sys.exit(int(failed))
