"""Normalization of ids, and their dtype in results."""

import uuid

import polars as pl
import pytest

import mdistance as md
from mdistance.data.ids import normalize_id
from tests.io.inputs import read_rows

UUID = uuid.UUID(int=2**100 + 255)


@pytest.mark.parametrize("user", [UUID, UUID.bytes, str(UUID)], ids=["object", "bytes", "text"])
def test_uuid_is_one_id_in_any_representation(user):
    assert md.Fused().fit([(user, 1, 4)]).ratings_of(UUID) == {1: 4}


def test_uuid_in_binary_column_becomes_text():
    frame = pl.DataFrame({"user": [UUID.bytes], "item": [1], "rating": [4]})
    assert read_rows(frame) == [(str(UUID), 1, 4)]


def test_scientific_notation_among_other_ids_stays_text(write):
    assert read_rows(write("user,item,rating\n1e5,1,3\n7,1,4\n")) == [("7", 1, 4), ("1e5", 1, 3)]


def test_scientific_notation_with_lost_digits_is_rejected(write):
    with pytest.raises(md.DataError, match="rounded"):
        md.read_ratings(write("user,item,rating\n1.234568e+07,1,3\n1.000000e+00,1,4\n"))


def test_null_token_among_text_ids_is_an_id(write):
    assert md.read_ratings(write("NA,1,3\nEU,1,4\n")).n_users == 2


def test_subset_keeps_id_dtype_of_parent():
    frame = pl.DataFrame({"user": ["1", "2", "ann"], "item": [1, 1, 1], "rating": [3, 4, 5], "time": [1, 2, 3]})
    ((train, _),) = md.split(frame, latest=0.3)
    model = md.MBR().fit(train)
    assert train.to_frame()["user"].to_list() == ["1", "2"]
    assert model.predict_one(1, 1).user == "1"
    assert normalize_id(model.recommend(2, repeats="only")["user"][0]) == 2
