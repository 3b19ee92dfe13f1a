"""Replicas follow the store, and share their large arrays."""

import numpy as np
import pytest

import mdistance as md
from mdistance.data.events import Event
from mdistance.serving import snapshots
from mdistance.serving.replica import ReplicaSet
from mdistance.serving.shared_arrays import FileBackedAllocator

LARGE_ARRAY = np.arange(1 << 18, dtype=np.float64)


@pytest.fixture
def replicas(store):
    return ReplicaSet(store)


def test_replica_applies_writes_in_order(store, replicas):
    store.add_events(lambda: [("dee", 1, Event(3.0, 100.0))])
    store.remove_pair("bob", 1)
    store.erase_user("ann")
    store.add_events(lambda: [("ann", 3, Event(1.0, 200.0))])
    model = replicas.primary.sync_model()
    assert [model.ratings_of(user) for user in ("ann", "bob", "dee")] == [{3: 1}, {3: 5}, {1: 3}]


def test_replica_applies_hidden_items(store, replicas):
    store.hide_items([3])
    assert replicas.primary.sync_model().hidden == {3}


def test_replica_retries_changes_that_failed_to_apply(store, replicas, monkeypatch):
    def fail_edit(*arguments):
        raise MemoryError

    store.remove_pair("bob", 1)
    with monkeypatch.context() as patch:
        patch.setattr(type(replicas.primary.runtime), "apply_edit", fail_edit)
        with pytest.raises(MemoryError):
            replicas.primary.sync_model()
    assert replicas.primary.sync_model().ratings_of("bob") == {3: 5}


def test_replica_set_switches_to_a_new_snapshot(store, replicas):
    snapshots.refresh_snapshot(store)
    replicas.poll_store()
    snapshot = store.read_metadata().snapshot
    assert replicas.primary.snapshot == snapshot
    assert store.read_lease_revisions() == [snapshot.revision]


def test_replica_set_unsets_a_damaged_snapshot(store, replicas):
    snapshots.refresh_snapshot(store)
    directory = store.snapshots.fetch_directory(store.read_metadata().snapshot)
    (directory / "model.mdist").write_bytes(b"junk")
    with pytest.raises(md.StorageError):
        replicas.poll_store()
    assert store.read_metadata().snapshot is None


def test_allocator_maps_a_large_array_with_spare_capacity(tmp_path):
    shared = FileBackedAllocator(tmp_path)(LARGE_ARRAY, 2)
    assert np.array_equal(shared, [*LARGE_ARRAY, 0, 0])
    assert (tmp_path / "0.array").stat().st_size == shared.nbytes


def test_allocator_does_not_trust_a_file_with_other_values(tmp_path):
    FileBackedAllocator(tmp_path)(LARGE_ARRAY + 1)
    assert np.array_equal(FileBackedAllocator(tmp_path)(LARGE_ARRAY), LARGE_ARRAY)


def test_allocator_falls_back_to_private_memory(tmp_path):
    assert FileBackedAllocator(tmp_path / "deleted")(LARGE_ARRAY) is LARGE_ARRAY
