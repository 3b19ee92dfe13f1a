"""A small HTTP load generator for loopback. A general client spends longer on a request than the server does."""

import itertools
import json
import re
import selectors
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np


def build_request(method: str, target: str, body: object = None) -> bytes:
    content = b"" if body is None else json.dumps(body).encode()
    headers = f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n" if content else ""
    return f"{method} {target} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode() + content


def _is_complete(reply: bytes) -> bool:
    head, separator, body = reply.partition(b"\r\n\r\n")
    return bool(separator) and len(body) >= int(re.search(rb"content-length: (\d+)", head)[1])


def _read_reply(connection: socket.socket) -> None:
    reply = b""
    while not _is_complete(reply):
        if not (chunk := connection.recv(1 << 16)):
            raise ConnectionError("the server closed the connection")
        reply += chunk
    if not reply.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(reply)


def measure_load(
    port: int, requests: Sequence[bytes], seconds: float, connections: int = 4
) -> tuple[float, float, float]:
    """Return the requests a second, and the median and p99 of latency, with closed-loop connections."""
    selector = selectors.DefaultSelector()
    pending_requests = itertools.cycle(requests)
    send_times = {}
    latencies = []

    def send_next(connection: socket.socket) -> None:
        send_times[connection] = time.perf_counter()
        connection.sendall(next(pending_requests))

    start_time = time.perf_counter()
    for _ in range(connections):
        selector.register(connection := socket.create_connection(("127.0.0.1", port)), selectors.EVENT_READ)
        send_next(connection)
    while send_times:
        for key, _ in selector.select():
            _read_reply(key.fileobj)
            latencies.append(time.perf_counter() - send_times.pop(key.fileobj))
            if time.perf_counter() - start_time < seconds:
                send_next(key.fileobj)
            else:
                selector.unregister(key.fileobj).fileobj.close()
    return len(latencies) / (time.perf_counter() - start_time), *np.quantile(latencies, [0.5, 0.99])


@contextmanager
def send_at_rate(port: int, requests: Sequence[bytes], per_second: float) -> Iterator[list[float]]:
    """Send requests at a fixed rate in the background. Yields the list of their latencies."""
    stop = threading.Event()
    latencies = []

    def send_requests() -> None:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            start_time = time.perf_counter()
            for number, request in enumerate(itertools.cycle(requests)):
                if stop.wait(start_time + number / per_second - time.perf_counter()):
                    return
                send_time = time.perf_counter()
                connection.sendall(request)
                _read_reply(connection)
                latencies.append(time.perf_counter() - send_time)

    (thread := threading.Thread(target=send_requests)).start()
    try:
        yield latencies
    finally:
        stop.set()
        thread.join()
