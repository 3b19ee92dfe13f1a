"""Listeners on Numba's compile events: a notice for the user, and a clock that excludes compilation."""

import gc
import logging
import threading
import time
from typing import Any

from numba.core import event

from mdistance.utils.kernel_cache import is_own_module


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Logs the first compilation, and pauses the garbage collector, which would take an eighth of compile time."""

    def __init__(self) -> None:
        self._has_logged = False
        self._outermost_dispatcher = None

    def on_start(self, compile_event: Any) -> None:
        dispatcher = compile_event.data["dispatcher"]
        if not is_own_module(dispatcher.py_func.__module__):
            return
        if not self._has_logged:
            self._has_logged = True
            logging.getLogger("mdistance").warning("Compiling for this machine; later runs will start at once.")
        if gc.isenabled():
            self._outermost_dispatcher = dispatcher
            gc.disable()

    def on_end(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"] is self._outermost_dispatcher:
            self._outermost_dispatcher = None
            gc.enable()


class _CompileTimer(event.Listener):  # type: ignore[misc]
    """Sums the time during which any thread was compiling a kernel or loading one from the cache."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._start_time = 0.0
        self._depth = 0
        self._lock = threading.Lock()

    def on_start(self, lock_event: Any) -> None:
        with self._lock:
            if self._depth == 0:
                self._start_time = time.perf_counter()
            self._depth += 1

    def on_end(self, lock_event: Any) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self.seconds += time.perf_counter() - self._start_time


compile_timer = _CompileTimer()


def register_listeners() -> None:
    event.register("numba:compile", _CompileNotice())
    event.register("numba:compiler_lock", compile_timer)
