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

    def __init__(self, name: str, doing: str = "", waited: float = 0.0, is_last: bool = True) -> None:
        """The user has `waited` so many seconds already. A step that is not the last erases its line."""
        self.name, self.doing = name, doing
        self._waited, self._is_last = waited, is_last
        self._start = time.perf_counter()
        self._finished = threading.Event()
        self._drawer: threading.Thread | None = None
        self._width = 0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def __enter__(self) -> Self:
        if self.name and _is_watched():
            self._drawer = threading.Thread(target=self._draw, daemon=True)
            self._drawer.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._finished.set()
        if self._drawer:
            self._drawer.join()
        if self._width and (error or self._is_last):
            outcome = "stopped compiling" if error else "compiled"
            self._show(f"actc: {outcome} {self.name} in {self._waited + self.seconds:.1f} s", end="\n")
        elif self._width:
            self._show("", end="\r")

    def _draw(self) -> None:
        pause = max(_QUIET_SECONDS - self._waited, 0)
        while not self._finished.wait(pause):
            self._show(f"actc: compiling {self.name}: {self.doing}, {self._waited + self.seconds:.0f} s")
            pause = _REDRAW_SECONDS

    def _show(self, text: str, end: str = "") -> None:
        self._width = max(self._width, len(text))
        with suppress(OSError, ValueError):  # The terminal may have gone.
            print(f"\r{text:{self._width}}", end=end, file=sys.stderr, flush=True)
