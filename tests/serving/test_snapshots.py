"""Publishing snapshots, and keeping them up to date."""

import pytest

import mdistance as md
from mdistance.data.events import Event
from mdistance.serving import ingestion, snapshots
from mdistance.serving.maintenance import MaintenanceScheduler


def read_snapshot_users(store):
    return set(snapshots.try_map_snapshot(store).ratings.to_frame()["user"])


def test_refresh_snapshot_includes_new_events(store):
    store.add_events(lambda: [("dee", 1, Event(3.0))])
    snapshots.refresh_snapshot(store)
    metadata = store.read_metadata()
    assert metadata.snapshot.trained_revision == metadata.changed_revision
    assert "dee" in read_snapshot_users(store)


def test_refresh_snapshot_deletes_the_previous_files(store):
    previous_directory = store.snapshots.fetch_directory(store.read_metadata().snapshot)
    snapshots.refresh_snapshot(store)
    assert not previous_directory.exists()


def test_snapshot_is_invalid_in_another_release(store, monkeypatch):
    monkeypatch.setattr(md, "__version__", "99.0")
    assert snapshots.get_valid_snapshot(store.read_metadata()) is None


def test_publish_snapshot_omits_a_user_erased_during_the_fit(store):
    artifact = snapshots.try_map_snapshot(store)
    fitted_on = store.read_metadata()
    store.erase_user("ann")
    snapshots.publish_snapshot(store, artifact, fitted_on)
    assert read_snapshot_users(store) == {"bob", "cy"}


def test_publish_snapshot_discards_a_fit_with_outdated_settings(store):
    artifact = snapshots.try_map_snapshot(store)
    fitted_on = store.read_metadata()
    ingestion.reconfigure_store(store, md.Baseline(), md.ItemKNN(), None, {})
    snapshots.publish_snapshot(store, artifact, fitted_on)
    assert store.read_metadata().snapshot is None


def test_maintenance_builds_a_missing_snapshot(store):
    store.set_snapshot(None)
    MaintenanceScheduler(store, refresh_seconds=30)
    assert read_snapshot_users(store) == {"ann", "bob", "cy"}


def test_maintenance_removes_an_erased_user_without_refitting(store):
    maintenance = MaintenanceScheduler(store, refresh_seconds=30)
    store.erase_user("ann")
    maintenance.finish_erasures()
    assert read_snapshot_users(store) == {"bob", "cy"}
    assert store.read_metadata().snapshot.trained_revision == 0


@pytest.mark.parametrize(("revision", "expected"), [(5, True), (6, False)])
def test_wait_for_workers_compares_lease_revisions(store, monkeypatch, revision, expected):
    monkeypatch.setattr(snapshots, "_WORKER_TIMEOUT_SECONDS", 0)
    lease = store.create_lease()
    lease.report_revision(5)
    assert snapshots.wait_for_workers(store, revision) is expected
    lease.release_lease()
