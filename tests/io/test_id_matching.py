"""A second table must use the ids of the training data."""

import re

import pytest

import mdistance as md
from tests.io.cases import CASES, EXPECTED_ROWS, FRAME, to_csv


@pytest.mark.parametrize(
    ("command", "flag", "content", "examples"),
    [
        ("inspect", "--titles", "item,title\ntt100,Up\n", "'tt100'.*'100'"),
        ("evaluate", "--test", to_csv(FRAME.assign(user="u" + FRAME.user.astype(str))), "'u1'.*'1'"),
        ("evaluate", "--test", to_csv(FRAME.assign(user=FRAME.item, item=FRAME.user)), "'100'.*'1'"),
        ("predict", "--pairs", "user,item\n1,0100\n2,0101\n", "'0100'.*'100'"),
    ],
    ids=["titles", "test", "swapped", "pairs"],
)
def test_id_mismatch_error_shows_examples(command, flag, content, examples, run, write):
    assert re.search(examples, run(command, CASES / "utf-16.txt", flag, write(content), status=2).stderr)


def test_test_set_of_new_users_is_accepted():
    assert md.evaluate(EXPECTED_ROWS, "baseline", test=FRAME.assign(user=FRAME.user + 50))["n"][0] == 36
