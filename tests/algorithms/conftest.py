import pytest

from tests.algorithms.helpers import read_demo_subset


@pytest.fixture(scope="session")
def demo_subset(demo):
    return read_demo_subset(demo)
