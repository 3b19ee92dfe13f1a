"""The rows that the benchmarks print, and their comparison with targets."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class Result(NamedTuple):
    job: str
    ours: str
    against: str = ""
    figure: str = ""
    must: str = ""
    aim: str = ""


def format_duration(seconds: float) -> str:
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} µs"
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 999 else f"{seconds:,.0f} s"


def format_memory(byte_count: float) -> str:
    return f"{byte_count / 1e9:.2f} GB"


def format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.3g}x"


def check_minimum(value: float, target: float | None) -> str:
    """Format a ratio that `value` must reach, and mark it if it is missed."""
    if target is None:
        return ""
    return format_ratio(target) + ("" if value >= target else " **missed**")


def check_maximum(value: float, target: float | None, format_value: Callable[[float], str] = format_ratio) -> str:
    """Format a limit that `value` must not exceed, and mark it if it is missed."""
    if target is None:
        return ""
    return f"≤ {format_value(target)}" + ("" if value <= target else " **missed**")


def compare_speed(
    job: str, seconds: float, peer: str, peer_seconds: float, must: float | None = None, aim: float | None = None
) -> Result:
    """Report how many times as fast as `peer` we are. `must` and `aim` are minimums."""
    ratio = peer_seconds / seconds
    against = f"{peer}: {format_duration(peer_seconds)}"
    figure = f"{format_ratio(ratio)} as fast"
    return Result(job, format_duration(seconds), against, figure, check_minimum(ratio, must), check_minimum(ratio, aim))


def compare_time(
    job: str, seconds: float, peer: str, peer_seconds: float, must: float | None = None, aim: float | None = None
) -> Result:
    """Report how many times the time of `peer` we take. `must` and `aim` are maximums."""
    ratio = seconds / peer_seconds
    against = f"{peer}: {format_duration(peer_seconds)}"
    figure = f"{format_ratio(ratio)} the time"
    return Result(job, format_duration(seconds), against, figure, check_maximum(ratio, must), check_maximum(ratio, aim))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()
