"""Cost estimates, and the bounded executors that they select."""

import asyncio
import threading

import pytest

import mdistance as md
from mdistance.server.admission import estimate_cost, estimate_ranker_cost
from mdistance.server.executor import BoundedExecutor, QueueFullError


@pytest.mark.parametrize(("depth", "expected"), [(100, "quick"), (101, "medium"), (1000, "medium"), (1001, "slow")])
def test_estimate_cost_rises_with_depth(depth, expected):
    assert estimate_cost(depth=depth) == expected


@pytest.mark.parametrize(
    ("rank_by", "expected"),
    [(None, "quick"), ("ridge", "quick"), ("popularity", "medium"), ("item-knn", "slow"), ("prediction", "slow")],
)
def test_estimate_ranker_cost_is_quick_only_for_the_served_ranker(rank_by, expected):
    assert estimate_ranker_cost(md.Ridge(), rank_by) == expected


def test_full_executor_rejects_at_once_and_then_recovers():
    async def overload_executor():
        executor = BoundedExecutor(thread_count=1, capacity=2)
        release = threading.Event()
        blocked_jobs = [asyncio.create_task(executor.run_job(release.wait)) for _ in range(2)]
        await asyncio.sleep(0)
        with pytest.raises(QueueFullError):
            await executor.run_job(release.wait)
        release.set()
        return [*await asyncio.gather(*blocked_jobs), await executor.run_job(release.wait)]

    assert asyncio.run(overload_executor()) == [True] * 3
