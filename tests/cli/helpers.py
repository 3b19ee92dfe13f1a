import json
import sys

COMMAND = [sys.executable, "-m", "mdistance"]
"""Runs the command line in a new process."""


def run_json(run, *arguments, **keywords):
    """Run a command with the `run` fixture, and return its output parsed as JSON."""
    return json.loads(run(*arguments, "--format", "json", **keywords).stdout)
