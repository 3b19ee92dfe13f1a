import pytest

import mdistance as md


@pytest.fixture
def model(demo):
    """A model of the demo ratings that is fast to fit. Each test has its own, and may write to it."""
    return md.Ridge().fit(demo)
