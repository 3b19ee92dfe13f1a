"""Items of the `shop` fixture, and helpers for comparing lists."""

import threading

from polars.testing import assert_frame_equal

PASTA = 1
SAUCE = 5
COLD_START_ITEM = 96
"""A fish food that is in the catalogue and has no event."""


def get_items(frame):
    return frame["item"].to_list()


def assert_frames_close(actual, expected):
    assert_frame_equal(actual, expected, abs_tol=1e-9, rel_tol=0)


def run_in_threads(function, arguments):
    """Call `function` with each of `arguments` concurrently, and return the exceptions that were raised."""
    errors = []

    def call_function(argument):
        try:
            function(argument)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=call_function, args=[argument]) for argument in arguments]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return errors
