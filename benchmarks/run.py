"""Runs the benchmarks, and rewrites their sections of docs/benchmarks.md.

    python benchmarks/run.py [NAME ...]

BENCH_THREADS=2 gives every contestant two threads. Run nothing else meanwhile.
"""

from race import THREADS  # isort: skip

import sys

import compiling
import hardware
import growth
import loops
import pictures
import report
import science
import shapes
import system
import whole_models
import workloads


WORKLOADS = {
    function.__name__: function
    for module in (workloads, shapes, loops, science, hardware, compiling, growth, system, whole_models)
    for function in module.WORKLOADS
}
ON_MORE_THREADS = ("activations", "rows", "indexing", "products", "rnns", "wrapped", "models", "decoding")
if __name__ == "__main__":
    for name in sys.argv[1:] or (WORKLOADS if THREADS == 1 else ON_MORE_THREADS):
        tables = WORKLOADS[name]()
        page = report.write_section(name + f", on {THREADS} threads" * (THREADS > 1), tables, list(WORKLOADS))
        pictures.draw_races(page)
        if name == "activations" and THREADS == 1:
            pictures.draw_activations(tables[1])
