"""Our side of each suite's jobs, with this version and with the one that `--baseline` has, in interleaved rounds."""

import json
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

import click

from benchmarks import reading
from benchmarks.regression_jobs import GROUPS
from benchmarks.results import compare_time

MAX_SLOWDOWN = 1.2
_MAX_ROUND_COUNT = 16
_MIN_ROUND_COUNT = 3
_SECONDS_PER_JOB = 30
"""No further round starts once a job has taken this long."""


def _time_job(worker, job):
    print(job, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def compare_group(config, group):
    with ExitStack() as stack:
        workers = []
        for python in sys.executable, config.baseline_python:
            command = [python, "-m", "benchmarks.regression_jobs", group, config.data_directory, config.work_directory]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            workers.append(stack.enter_context(worker))
            jobs = json.loads(worker.stdout.readline())
        for job in jobs:
            rounds = []
            deadline = time.monotonic() + _SECONDS_PER_JOB
            while len(rounds) < (_MAX_ROUND_COUNT if time.monotonic() < deadline else _MIN_ROUND_COUNT):
                rounds.append([_time_job(worker, job) for worker in workers])
            # The first round includes compiling and fitting on first use.
            seconds, baseline_seconds = map(statistics.median, zip(*rounds[1:], strict=True))
            yield compare_time(job, seconds, "baseline", baseline_seconds, MAX_SLOWDOWN)


def run_suite(config):
    if not config.baseline_python:
        raise click.UsageError("The suite regression needs --baseline.")
    reading.write_text_files(config)
    config.ensure_uniform_file(10**7)
    for group in GROUPS:
        if group != "spark" or config.full:
            yield from compare_group(config, group)
