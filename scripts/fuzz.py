"""Checks many random programs: `python scripts/fuzz.py [FIRST_SEED] [COUNT]`.

Most of the time goes to the C compiler, so CC="gcc -O0" is twice as quick. To run kernels under
the sanitizers, set CC="gcc -O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
LD_PRELOAD=$(gcc -print-file-name=libasan.so) and ASAN_OPTIONS=detect_leaks=0.
"""

import gc
import sys
import traceback
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parent.parent / "tests" / folder) for folder in ("fuzz", "unit")]

import programs  # noqa: E402

if __name__ == "__main__":
    first, count = map(int, (*sys.argv[1:], *("0", "5000")[len(sys.argv) - 1 :]))
    failures = 0
    gc.set_threshold(200_000)  # The IR is full of cycles, and frequent collections take a fifth of the time.
    for seed in range(first, first + count):
        program, thorough = programs.generate(seed), seed % 25 == 0
        if programs.failure(program, thorough):
            failures += 1
            smallest = programs.shrink(program, thorough)
            print(
                f"seed {seed}: {smallest}\n{''.join(traceback.format_exception(programs.failure(smallest, thorough), limit=-3))}",
                flush=True,
            )
        if (seed + 1 - first) % 100 == 0:
            print(f"{seed + 1 - first} programs, {failures} failures", flush=True)
    sys.exit(bool(failures))
