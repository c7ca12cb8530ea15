"""What a user sees of compiling: the log, and a line of progress when it is slow."""

from __future__ import annotations

import logging
import sys
import threading
import time
from contextlib import suppress
from typing import Self

log = logging.getLogger("actc")

_QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.25


def _is_watched() -> bool:
    is_notebook = "ipykernel" in sys.modules
    with suppress(AttributeError, ValueError):  # There may be no stream, or a closed one.
        return is_notebook or sys.stderr.isatty()
    return False


class Progress:
    """Rewrites one line on standard error while its block runs. Without a `name`, it shows nothing."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.doing = "running the passes"
        self._start = time.perf_counter()
        self._finished = threading.Event()
        self._drawer = threading.Thread(target=self._draw, daemon=True) if name and _is_watched() else None
        self._width = 0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def __enter__(self) -> Self:
        if self._drawer:
            self._drawer.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._finished.set()
        if self._drawer:
            self._drawer.join()
        if self._width:
            outcome = "stopped compiling" if error else "compiled"
            self._show(f"{outcome} {self.name} in {self.seconds:.1f} s", end="\n")

    def _draw(self) -> None:
        pause = _QUIET_SECONDS
        while not self._finished.wait(pause):
            self._show(f"compiling {self.name}: {self.doing}, {self.seconds:.0f} s")
            pause = _REDRAW_SECONDS

    def _show(self, text: str, end: str = "") -> None:
        self._width = max(self._width, len(text))
        with suppress(OSError, ValueError):  # The terminal may have gone.
            print(f"\ractc: {text:{self._width}}", end=end, file=sys.stderr, flush=True)
