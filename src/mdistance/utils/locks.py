"""Primitives for sharing a model between threads: a readers-writer lock, lazy values and thread-local values."""

import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, Protocol, Self, TypeVar

Value = TypeVar("Value")


class Recoverable(Protocol):
    def recover_state(self) -> Self:
        """Return `self` if the last write completed or changed nothing, and otherwise a consistent replacement."""


State = TypeVar("State", bound=Recoverable)


class ReadWriteLocked(Generic[State]):
    """A value with many readers or one writer. Neither reads nor writes are reentrant.

    Each thread reads under its own lock, and a writer waits for each of those locks in turn. A read therefore costs one
    plain lock, which matters when it takes microseconds, and there is no reader count that Ctrl-C could corrupt.
    After an interrupted write, the next reader or writer calls `recover_state` first.
    """

    def __init__(self, value: State) -> None:
        self.value = value
        self._writer_lock = threading.Lock()
        self._is_write_pending = False
        self._thread_state = threading.local()
        self._reader_locks: list[weakref.ref[threading.Lock]] = []

    def run_read(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Return `function(value, *arguments)`, with writers excluded."""
        reader_lock = getattr(self._thread_state, "lock", None)
        while True:
            if reader_lock is not None:
                with reader_lock:
                    if not self._is_write_pending:
                        return function(self.value, *arguments)
            with self._writer_lock:  # Readers queue here during a write, so they cannot starve the writer.
                self._recover_interrupted_write()
                if reader_lock is None:
                    reader_lock = self._register_reader()

    def run_write(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Return `function(value, *arguments)`, with readers and other writers excluded."""
        with self._writer_lock:
            self._recover_interrupted_write()
            self._is_write_pending = True
            for reference in self._reader_locks:
                if reader_lock := reference():
                    with reader_lock:  # Waits for a read in progress.
                        pass
            result = function(self.value, *arguments)
            self._is_write_pending = False
            return result

    def _register_reader(self) -> "threading.Lock":
        """Create the calling thread's lock, and drop those of threads that have exited."""
        reader_lock = threading.Lock()
        self._reader_locks = [reference for reference in self._reader_locks if reference()] + [weakref.ref(reader_lock)]
        self._thread_state.lock = reader_lock
        return reader_lock

    def _recover_interrupted_write(self) -> None:
        if self._is_write_pending:
            self.value = self.value.recover_state()
            self._is_write_pending = False


class Lazy(Generic[Value]):
    """A value that `factory` creates on first use, once, however many threads request it."""

    def __init__(self, factory: Callable[[], Value]) -> None:
        self._factory = factory
        self._lock = threading.Lock()
        self.cached_value: Value | None = None

    def get_value(self) -> Value:
        if self.cached_value is None:
            with self._lock:
                if self.cached_value is None:
                    self.cached_value = self._factory()
        return self.cached_value


class ThreadLocalValue(threading.local, Generic[Value]):
    """A value, such as a kernel's workspace, that `factory` creates for each thread on first use."""

    def __init__(self, factory: Callable[[], Value]) -> None:
        self._factory = factory
        self._value: Value | None = None

    def get_value(self) -> Value:
        if self._value is None:
            self._value = self._factory()
        return self._value
