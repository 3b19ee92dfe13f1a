"""The synthetic files in fixtures/cases, which are easy to misread. Most of them hold the same 36 ratings."""

import pandas as pd

from tests.tables import FIXTURES

CASES = FIXTURES / "cases"
FRAME = pd.read_csv(CASES / "utf-16.txt", sep="\t", encoding="utf-16")
"""The 36 ratings, with the columns user, item and rating."""
DATED_FRAME = FRAME.assign(day=[f"2024-01-{index % 28 + 1:02}" for index in range(len(FRAME))])
EXPECTED_ROWS = sorted(FRAME.itertuples(index=False, name=None))


def to_csv(frame, index=False, **options):
    return frame.to_csv(index=index, **options)
