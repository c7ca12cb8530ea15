"""The first call of a model's gradient, each in a new process with an empty cache, on all cores.

As a script, it is that process: `compiling.py WHO MODEL LAYERS [edited]` prints the seconds.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import models
import numpy as np

ROUNDS = 3


def first_call(who, model, layers, is_edited):
    if who == "JAX":
        import jax

        loss, *arguments = getattr(models, model)(jax.numpy, layers)
        arguments = jax.block_until_ready(jax.device_put(arguments))
        gradient, wait = jax.jit(jax.grad(loss)), jax.block_until_ready
    else:
        import actc

        loss, *arguments = getattr(models, model)(np, layers, **({"mask": -2e9} if is_edited else {}))
        gradient, wait = actc.grad(loss), list
    start = time.perf_counter()
    wait(gradient(*arguments))
    return time.perf_counter() - start


def compile_time():
    from race import CORES, Table, record

    def measure(cache, *arguments):
        environment = {
            name: value for name, value in os.environ.items() if not name.endswith(("_THREADS", "XLA_FLAGS"))
        }
        done = subprocess.run(
            [sys.executable, __file__, *map(str, arguments)],
            env=environment | {"ACTC_CACHE_DIR": cache},
            preexec_fn=lambda: os.sched_setaffinity(0, CORES),
            stdout=subprocess.PIPE,
            check=True,
        )
        return float(done.stdout)

    table = Table(f"First call of a gradient, on {len(CORES)} cores")
    for model in ("transformer", "mlp", "resnet"):
        for layers in (2, 12):
            times = {"actc": [], "JAX": [], "edited": [], "cached": []}
            for _ in range(ROUNDS):
                with tempfile.TemporaryDirectory() as cache:
                    for who in ("actc", "JAX"):
                        times[who].append(measure(cache, who, model, layers))
                    if (model, layers) == ("transformer", 12):
                        times["edited"].append(measure(cache, "actc", model, layers, "edited"))
                        times["cached"].append(measure(cache, "actc", model, layers))
            medians = {name: statistics.median(found) for name, found in times.items() if found}
            record(table, f"{model}, {layers} layers", {who: medians[who] for who in ("actc", "JAX")})
            for name, label in (("edited", "after editing one line"), ("cached", "from the cache")):
                if name in medians:
                    record(table, f"the same, {label}", {"actc": medians[name], "JAX": medians["JAX"]})
    return [table]


WORKLOADS = [compile_time]

if __name__ == "__main__":
    print(first_call(sys.argv[1], sys.argv[2], int(sys.argv[3]), is_edited=len(sys.argv) > 4))
