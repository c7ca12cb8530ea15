"""Sweeps all 2^32 float32 inputs through each unary function and its derivative.

    python scripts/sweep.py [--stride N] [NAME ...]

A full sweep records its results in docs/sweep.json, which the manual's table is generated from.
The exit status is 1 if any bound is exceeded.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests" / "unit"))

from references import FUNCTIONS  # noqa: E402

import actc  # noqa: E402

RESULTS = ROOT / "docs" / "sweep.json"


REFERENCE_ULP = 0.0002
"""The reference's own error, which shows on a correctly rounded function."""
BLOCK = 1 << 15
NODES, CHECKS = np.array([0, BLOCK // 4, 3 * BLOCK // 4, BLOCK - 1]), np.arange(1, 16) * BLOCK // 16 + 1
SAMPLES = np.concatenate([NODES, CHECKS])
BASIS = np.array([np.prod([(np.arange(BLOCK) - b) / (a - b) for b in NODES if b != a], 0) for a in NODES])
BASIS_AT_CHECKS = BASIS[:, CHECKS]


def quickened(reference):
    """The reference on a block of consecutive floats, by a cubic where that is as good.

    Most blocks are so narrow that a cubic through four of their points matches fifteen others to
    1e-11, which is 0.0002 ULP. Any other block is computed in full.
    """

    def on_block(x):
        values = reference(x[SAMPLES])
        if np.isnan(values).all() or (values == values[0]).all():
            return np.full(BLOCK, values[0], float)
        steps = values[:4] - values[0]
        close = abs(steps @ BASIS_AT_CHECKS + values[0] - values[4:]) < 1e-11 * abs(values).min()
        return steps @ BASIS + values[0] if close.all() else reference(x)

    return on_block


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--stride", type=int, default=1)
    options = parser.parse_args()
    failed = False
    for name in options.names or FUNCTIONS:
        function = FUNCTIONS[name]
        pairs = ((function.kernel, function.value), (actc.derivative(function.kernel), function.slope))
        reports = [
            actc.accuracy(kernel, quickened(exact) if options.stride == 1 else exact, stride=options.stride)
            for kernel, exact in pairs
        ]
        over = any(
            report.max_ulp > bound + REFERENCE_ULP
            for report, bound in zip(reports, function.bounds, strict=True)
        )
        failed |= over
        shown = (f"{report.max_ulp:6.2f} at {report.worst_input:<16.9g}" for report in reports)
        print(f"{name:13}", *shown, "OVER THE BOUND" * over, flush=True)
        if options.stride == 1:
            results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
            results[name] = [[round(r.max_ulp, 3), f"{r.worst_input:.9g}"] for r in reports]
            rows = (f' "{key}": {json.dumps(value)}' for key, value in sorted(results.items()))
            RESULTS.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
