"""Times one call. It is apart from `race`, whose import loads every peer."""

import time


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
