"""Running `mdistance serve` as a child process on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import psutil

from mdistance.serving.snapshots import wait_for_workers
from mdistance.storage import open_store_reader

_START_TIMEOUT_SECONDS = 600  # The first start compiles kernels.


def wait_until(condition, timeout=120):
    """Call `condition` until it returns a true value, and return that value. `timeout` is in seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class ServerClient(httpx.Client):
    """An HTTP client that also has its server's `process`, `store` and `stderr_lines`."""

    def __init__(self, process, store):
        super().__init__(trust_env=False, timeout=60)
        self.process = process
        self.store = store
        self.stderr_lines = []
        self._stderr_reader = threading.Thread(target=lambda: self.stderr_lines.extend(process.stderr))
        self._stderr_reader.start()

    def wait_for_start(self):
        wait_until(lambda: self.get_log_records("start") or not self._stderr_reader.is_alive(), _START_TIMEOUT_SECONDS)
        assert self.get_log_records("start"), self.stderr_lines
        self.base_url = self.get_log_records("start")[0]["url"]

    def get_log_records(self, event):
        records = (json.loads(line) for line in list(self.stderr_lines) if line.startswith("{"))
        return [record for record in records if record["event"] == event]

    def list_workers(self):
        return psutil.Process(self.process.pid).children()

    def open_socket(self, timeout=60):
        return socket.create_connection((self.base_url.host, self.base_url.port), timeout)

    def stop_server(self, signal_number=signal.SIGTERM):
        """Signal the supervisor, and return its whole log. The pipe closes only when the workers have exited too."""
        self.process.send_signal(signal_number)
        self._stderr_reader.join()
        return "".join(self.stderr_lines)

    def refresh(self):
        """Request a refresh, and wait until every worker answers from the new snapshot."""
        refresh_count = len(self.get_log_records("refresh"))
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(self.get_log_records("refresh")) > refresh_count)
        reader = open_store_reader(self.store)
        assert wait_for_workers(reader, reader.read_metadata().snapshot.revision)


@contextmanager
def run_server(*arguments, token=None, **popen_options):
    """Run `mdistance serve` with `arguments`, and yield a client. At the end the server gets SIGKILL."""
    environment = {name: value for name, value in os.environ.items() if name != "MDISTANCE_TOKEN"}
    if token:
        environment["MDISTANCE_TOKEN"] = token
    command = [sys.executable, "-m", "mdistance", "serve", "--port", "0", *map(str, arguments)]
    store = arguments[arguments.index("--store") + 1]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment, **popen_options) as process,
        ServerClient(process, store) as client,
    ):
        try:
            client.wait_for_start()
            yield client
        finally:
            workers = []
            with suppress(psutil.NoSuchProcess):
                workers = client.list_workers()
            client.stop_server(signal.SIGKILL)
            wait_until(lambda: not any(map(_is_alive, workers)))


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False
