"""The priorities of the supervisor's background work."""

import os
import sys
import threading

import pytest

import mdistance as md
from mdistance import storage
from mdistance.serving.ingestion import create_store_from_model
from mdistance.serving.maintenance import MaintenanceScheduler
from tests.server_process import wait_until


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
def test_low_priority_thread_never_writes_the_store(tmp_path, monkeypatch):
    low_priority_threads = set()
    threads_by_method = {}
    monkeypatch.setattr(os, "setpriority", lambda _, thread_id, priority: low_priority_threads.add(thread_id))

    def record_thread(store, name):
        method = getattr(store, name)

        def call_and_record(*arguments):
            result = method(*arguments)
            threads_by_method[name] = threading.get_native_id()
            return result

        monkeypatch.setattr(store, name, call_and_record)

    with storage.open_store(tmp_path / "shop.db") as store:
        create_store_from_model(store, md.Fused().fit([(1, 1, 5), (2, 1, 3)]), source=None)
        scheduler = MaintenanceScheduler(store, refresh_seconds=9999)
        for name in "copy_dataset", "set_snapshot", "purge_deleted_data":
            record_thread(store, name)
        refresh_requested = threading.Event()
        refresh_requested.set()
        scheduler.start_threads(refresh_requested)
        wait_until(lambda: "purge_deleted_data" in threads_by_method)
        scheduler.stop_threads()
        wait_until(lambda: all(thread.name != "maintenance" for thread in threading.enumerate()))
    assert [name for name, thread in threads_by_method.items() if thread in low_priority_threads] == ["copy_dataset"]
