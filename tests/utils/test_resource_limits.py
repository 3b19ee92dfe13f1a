"""Limits are read from synthetic cgroup directories."""

import os

import psutil
import pytest

from mdistance.utils import resource_limits, thread_pool

VERSION_1_MEMBERSHIP = "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc\n"
HOST_CORE_COUNT = 64
HOST_MEMORY = 10**12


@pytest.fixture
def install_cgroups(write, tmp_path, monkeypatch):
    def write_cgroups(membership, files):
        write(membership, "membership")
        for name, content in files.items():
            write(f"{content}\n", f"cgroup/{name}")

    memory = psutil.virtual_memory()._replace(available=HOST_MEMORY)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(HOST_CORE_COUNT), raising=False)
    monkeypatch.setattr(resource_limits, "_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(resource_limits, "_MOUNT_DIRECTORY", tmp_path / "cgroup")
    resource_limits._read_cpu_quotas.cache_clear()
    yield write_cgroups
    resource_limits._read_cpu_quotas.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, HOST_CORE_COUNT),
        ("0::/\n", {"cpu.max": "max 100000"}, HOST_CORE_COUNT),
        ("0::/\n", {"cpu.max": "250000 100000"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000"}, 1),
        ("0::/\n", {"cpu.max": "9000000 100000"}, HOST_CORE_COUNT),
        ("0::/pod/app\n", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "400000 100000"}, 2),
        (VERSION_1_MEMBERSHIP, {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 50000}, 4),
        (VERSION_1_MEMBERSHIP, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 50000}, HOST_CORE_COUNT),
    ],
)
def test_thread_count_is_within_the_cpu_quota(install_cgroups, membership, files, expected):
    install_cgroups(membership, files)
    assert thread_pool.get_thread_count() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, HOST_MEMORY),
        ("0::/\n", {"memory.max": "max", "memory.current": 5}, HOST_MEMORY),
        ("0::/\n", {"memory.max": 900, "memory.current": 500, "memory.stat": "anon 400\ninactive_file 100"}, 500),
        ("0::/pod/app\n", {"pod/memory.max": 900, "pod/memory.current": 950}, 0),
        (
            VERSION_1_MEMBERSHIP,
            {
                "memory/memory.limit_in_bytes": 900,
                "memory/memory.usage_in_bytes": 500,
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 50",
            },
            450,
        ),
        (
            VERSION_1_MEMBERSHIP,
            {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/memory.usage_in_bytes": 500},
            HOST_MEMORY,
        ),
    ],
)
def test_available_memory_is_within_the_limit(install_cgroups, membership, files, expected):
    install_cgroups(membership, files)
    assert resource_limits.get_available_memory() == expected
