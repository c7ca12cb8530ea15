"""Sweeps all 2^32 float32 inputs through each unary function and its derivative.

    python scripts/sweep.py [--stride N] [NAME ...]

A full sweep records its results in docs/sweep.json, which the manual's table is generated from.
The exit status is 1 if any bound is exceeded.
"""

import argparse
import json
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests" / "unit"))

from references import FUNCTIONS  # noqa: E402

import actc  # noqa: E402

RESULTS = ROOT / "docs" / "sweep.json"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--stride", type=int, default=1)
    options = parser.parse_args()
    failed = False
    for name in options.names or FUNCTIONS:
        function = FUNCTIONS[name]
        pairs = ((function.kernel, function.value), (actc.derivative(function.kernel), function.slope))
        reports = [actc.accuracy(kernel, reference, stride=options.stride) for kernel, reference in pairs]
        over = any(report.max_ulp > bound for report, bound in zip(reports, function.bounds, strict=True))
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
