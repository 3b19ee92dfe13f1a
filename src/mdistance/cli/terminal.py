"""Notes, log records and progress, on standard error."""

import copy
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from mdistance.messages import Message, Option
from mdistance.sanitizing import escape_control_characters
from mdistance.utils import thread_pool

_PROGRESS_DELAY_SECONDS = 1.0
"""A task shows no progress until it has run for this long."""
_MIN_ESTIMATE_SECONDS = 15.0
"""If standard error is not a terminal, the remaining time is printed only if it exceeds this."""

_early_results: list[str] = []


def print_note(note: str | Message) -> None:
    """Print one line. The options in a `Message` are rendered as flags."""
    click.echo(escape_control_characters(_render_flags(note)), file=sys.stderr)


def queue_early_result(text: str) -> None:
    """Queue a partial result, which is printed only if a later task is slow enough to show progress."""
    _early_results.append(text)


@contextmanager
def show_notes_and_progress() -> Iterator[None]:
    """Send the library's log records and progress to standard error while the block runs."""
    logger = logging.getLogger("mdistance")
    handler = _NoteHandler()
    logger.addHandler(handler)
    thread_pool.set_progress_reporter(_ProgressDisplay().track_task)
    try:
        yield
    finally:
        _early_results.clear()
        thread_pool.set_progress_reporter(None)
        logger.removeHandler(handler)


def _render_flags(value: Any) -> Any:
    return value.render_text(Option.to_flag) if isinstance(value, Message) else value


class _NoteHandler(logging.Handler):
    """Prints each record as a note. A `Message` may be the record's message, or one of its arguments."""

    def emit(self, record: logging.LogRecord) -> None:
        record = copy.copy(record)  # Other handlers receive the same record.
        record.msg = _render_flags(record.msg)
        if isinstance(record.args, tuple):
            record.args = tuple(map(_render_flags, record.args))
        print_note(self.format(record))


class _ProgressDisplay:
    """The progress bars of the running tasks, which may be nested."""

    def __init__(self) -> None:
        self._bars: Any = None

    @contextmanager
    def track_task(self, label: str, step_count: int) -> Iterator[Callable[[], None]]:
        task = _TaskProgress(self, label, step_count)
        try:
            yield task.complete_step
        finally:
            if task.bar_id is not None:
                self._remove_bar(task.bar_id)

    def add_bar(self, label: str, step_count: int) -> Any:
        from rich.console import Console
        from rich.progress import Progress

        if self._bars is None or not self._bars.tasks:
            self._bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bars.start()
        return self._bars.add_task(label, total=step_count)

    def update_bar(self, bar_id: Any, completed_steps: int) -> None:
        self._bars.update(bar_id, completed=completed_steps)

    def _remove_bar(self, bar_id: Any) -> None:
        self._bars.remove_task(bar_id)
        if not self._bars.tasks:
            self._bars.stop()


class _TaskProgress:
    """A fast task shows nothing. A slow one shows a bar on a terminal, and otherwise one estimate of its duration."""

    def __init__(self, display: _ProgressDisplay, label: str, step_count: int) -> None:
        self.bar_id: Any = None
        self._display = display
        self._label = label
        self._step_count = step_count
        self._completed_steps = 0
        self._start_time = time.monotonic()
        self._first_step_end_time = self._start_time
        self._has_estimated = False

    def complete_step(self) -> None:
        now = time.monotonic()
        self._completed_steps += 1
        if self._completed_steps == 1:
            self._first_step_end_time = now
        is_main_thread = threading.current_thread() is threading.main_thread()
        if now - self._start_time < _PROGRESS_DELAY_SECONDS or not is_main_thread:
            return
        while _early_results:
            print_note(_early_results.pop(0))
        if sys.stderr.isatty():
            if self.bar_id is None:
                self.bar_id = self._display.add_bar(self._label, self._step_count)
            self._display.update_bar(self.bar_id, self._completed_steps)
        elif not self._has_estimated:
            self._print_estimate(now)

    def _print_estimate(self, now: float) -> None:
        elapsed_seconds = now - self._first_step_end_time  # The first step may include compilation.
        if elapsed_seconds <= _PROGRESS_DELAY_SECONDS:
            return
        self._has_estimated = True
        seconds_per_step = elapsed_seconds / (self._completed_steps - 1)
        remaining_seconds = seconds_per_step * (self._step_count - self._completed_steps)
        if remaining_seconds > _MIN_ESTIMATE_SECONDS:
            print_note(f"{self._label}: about {remaining_seconds:,.0f} s to go.")
