"""The benchmarks' configuration, and the functions that measure time and peak memory."""

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks import data

MDISTANCE = [sys.executable, "-m", "mdistance"]


@dataclass
class BenchmarkConfig:
    data_directory: Path
    work_directory: Path
    lenskit_python: str | None
    baseline_python: str | None
    full: bool

    def read_shuffled(self, name: str) -> pl.DataFrame:
        return data.read_rating_frame(self.data_directory, name).sample(fraction=1, shuffle=True, seed=0)

    def ensure_file(self, name: str, generate: Callable[..., pl.DataFrame], *arguments: Any) -> Path:
        """Return the path of a synthetic Parquet file. If it is missing, another process generates it."""
        path = self.work_directory / f"{name}.parquet"
        if not path.exists():
            run_isolated(_write_parquet, path, generate, *arguments)
        return path

    def ensure_uniform_file(self, row_count: int) -> Path:
        """Return a file with 10,000 items and a mean of 100 ratings a user, whatever its size."""
        return self.ensure_file(f"uniform-{row_count}", data.generate_ratings, row_count, row_count // 100, 10_000)

    def ensure_netflix_shaped_file(self, millions: int) -> Path:
        return self.ensure_file(f"netflix-{millions}m", data.generate_netflix_shaped, millions * 1_000_000)


def _write_parquet(path: Path, generate: Callable[..., pl.DataFrame], *arguments: Any) -> None:
    partial_path = path.with_suffix(".partial")
    generate(*arguments).write_parquet(partial_path)
    partial_path.rename(path)


def time_once(job: Callable[[], Any]) -> float:
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


def time_warm(job: Callable[[], Any], budget_seconds: float = 1.5) -> float:
    """Return the median of 3 to 15 runs after a warm-up. A job that takes over 5 s is timed by its first run."""
    first_seconds = time_once(job)
    if first_seconds > 5:
        return first_seconds
    run_count = max(3, min(15, int(budget_seconds / first_seconds)))
    return statistics.median(time_once(job) for _ in range(run_count))


def time_interleaved(*jobs: Callable[[], Any], round_count: int = 3) -> list[float]:
    """Return each job's median over interleaved rounds, so that noise from the machine affects all jobs alike."""

    def time_job(job: Callable[[], Any]) -> float:
        first_seconds = time_once(job)
        return first_seconds if first_seconds > 0.3 else statistics.median(time_once(job) for _ in range(5))

    rounds = [[time_job(job) for job in jobs] for _ in range(round_count)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def time_per_call(function: Callable[..., Any], calls: Sequence[Iterable[Any]]) -> float:
    """Return the mean seconds of `function(*arguments)` over `calls`."""
    return time_once(lambda: [function(*arguments) for arguments in calls]) / len(calls)


def get_peak_memory(pid: int | str = "self") -> int:
    """Return Linux's high-water mark in bytes. Unlike ru_maxrss, it is not inherited from the parent."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def reset_peak_memory() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def _run_with_peak_memory(function: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    return function(*arguments), get_peak_memory()


def run_isolated(function: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    """Call `function` in a new process. Returns its result and that process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_with_peak_memory, function, *arguments).result()


def measure_command(*arguments: Any, **popen_options: Any) -> tuple[float, int]:
    """Return the seconds and peak memory of an `mdistance` command."""
    command = [*MDISTANCE, *map(str, arguments)]
    start_time = time.perf_counter()
    peak_memory = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **popen_options) as process:
        while process.poll() is None:
            try:
                peak_memory = get_peak_memory(process.pid)
            except (OSError, IndexError):  # The process is exiting.
                continue
            time.sleep(0.005)
        if process.returncode:
            raise RuntimeError(process.stderr.read().decode())
    return time.perf_counter() - start_time, peak_memory
