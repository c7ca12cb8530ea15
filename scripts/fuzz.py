"""Checks many random programs: `python scripts/fuzz.py [--loops | --mixed] [FIRST_SEED] [COUNT]`.

They are array programs, with every check. `--loops` has loops, branches and aliased writes. `--mixed` has short
programs of all that actc takes, each with one target, thread count and order of derivative.

Most of the time goes to the C compiler, so CC="gcc -O0" is twice as quick. To run kernels under
the sanitizers, set CC="gcc -O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
LD_PRELOAD=$(gcc -print-file-name=libasan.so) and ASAN_OPTIONS=detect_leaks=0.
"""

import argparse
import gc
import sys
import traceback
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parent.parent / "tests" / folder) for folder in ("fuzz", "unit")]

import loop_programs  # noqa: E402
import mixed  # noqa: E402
import programs  # noqa: E402


def shrunk_failure(program, fails):
    if not fails(program):
        return None
    smallest = programs.shrink(program, fails)
    return f"{smallest}\n{''.join(traceback.format_exception(fails(smallest), limit=-3))}"


def array_failure(seed):
    return shrunk_failure(programs.generate(seed), lambda program: programs.failure(program, seed % 25 == 0))


def mixed_failure(seed):
    settings = mixed.settings(seed)
    report = shrunk_failure(mixed.generate(seed), lambda program: mixed.failure(program, *settings))
    return report and f"{settings} {report}"


def loop_failure(seed):
    try:
        loop_programs.check(seed)
    except Exception:
        return f"\n{loop_programs.source_of(seed)}{traceback.format_exc(limit=-3)}"
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.set_defaults(failure=array_failure)
    parser.add_argument("--loops", dest="failure", action="store_const", const=loop_failure)
    parser.add_argument("--mixed", dest="failure", action="store_const", const=mixed_failure)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("count", type=int, nargs="?", default=5000)
    options, failures = parser.parse_args(), 0
    gc.set_threshold(200_000)  # The IR is full of cycles, and frequent collections take a fifth of the time.
    for done in range(1, options.count + 1):
        seed = options.first + done - 1
        if report := options.failure(seed):
            failures += 1
            print(f"seed {seed}: {report}", flush=True)
        if done % 100 == 0:
            print(f"{done} programs, {failures} failures", flush=True)
    sys.exit(bool(failures))
