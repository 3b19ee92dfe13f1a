import numpy as np
import pytest

from tests.spark.helpers import require_pyspark

require_pyspark()

from mdistance.spark.item_groups import ItemGroups  # noqa: E402
from mdistance.spark.memory import MemoryBudget  # noqa: E402

BUDGET = MemoryBudget.from_memory("500m", None)
LOADS = np.append(1e7 / np.arange(1, 20_000) ** 1.2, 0)
"""A power law, and then the unknown index, which has no load."""


@pytest.fixture
def group_by_item():
    return ItemGroups(LOADS, 1, BUDGET, core_count=8).group_by_item[:-1]


def test_every_group_fits_its_totals_or_its_rows_in_memory(group_by_item):
    fits_totals = np.bincount(group_by_item) * len(LOADS) <= BUDGET.buffer_size
    fits_rows = np.bincount(group_by_item, LOADS[:-1]) <= 2 * BUDGET.batch_size
    assert (fits_totals | fits_rows).all()


def test_no_group_has_most_of_the_load(group_by_item):
    group_loads = np.bincount(group_by_item, LOADS[:-1])
    assert group_loads.max() < group_loads.sum() / 3
