"""Results return ids in the type that the frame had."""

import pickle

import polars as pl
import pytest

import mdistance as md

DTYPES = [
    pl.String(),
    pl.Int64(),
    pl.Int32(),
    pl.UInt64(),
    pl.Float64(),
    pl.Decimal(38, 0),
    pl.Categorical(),
    pl.Enum(list(map(str, range(1000)))),
]
ID_COLUMNS = ("user", "item", "because")


@pytest.fixture(scope="module")
def frame(demo):
    return demo.to_frame().filter(pl.col("user") <= 60).with_columns(time=pl.int_range(pl.len()) + 1.7e9)


def cast_ids(frame, dtype):
    return frame.with_columns(pl.col("user", "item").cast(pl.String).cast(dtype))


def fit_model(frame):
    return md.KNN().fit(frame, ranker="ridge", catalog=[{"item": 3, "title": "Three", "genre": "a"}])


def reload_model(model, path):
    model.save(path)
    return md.load(path)


def update_model(model, path):
    model.rate([(999, 998, 5), ("1", "998", 4)])
    return reload_model(model, path)


TRANSITIONS = {
    "fitted": lambda model, path: model,
    "loaded": reload_model,
    "pickled": lambda model, path: pickle.loads(pickle.dumps(model)),
    "updated": update_model,
}


@pytest.mark.parametrize("transition", TRANSITIONS)
@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: type(dtype).__name__)
def test_result_frames_have_the_dtype_of_the_input(frame, tmp_path, dtype, transition):
    typed_frame = cast_ids(frame, dtype)
    model = TRANSITIONS[transition](fit_model(typed_frame), tmp_path / "model.mdist")
    results = {
        "one user": model.recommend(1),
        "unknown user": model.recommend(900),
        "all users": model.recommend(n=20),
        "batch": next(model.recommend_batches([1, 2])),
        "anonymous": model.recommend_for({3: 5}),
        "rank": model.rank(1, [3, 9, 900]),
        "similar": model.similar(3),
        "together": model.together(3),
        "trending": model.trending(),
        "predict": model.predict(1, [3, 900]),
        "predict frame": model.predict(typed_frame),
        "explain": model.explain(1, 3).neighbors,
        "catalog": model.catalog,
        "events": model.ratings.events(),
        "core": model.ratings.core(2).to_frame(),
    }
    mismatches = [
        (name, column.name, column.dtype)
        for name, result in results.items()
        for column in result
        if column.name in ID_COLUMNS and column.dtype != dtype
    ]
    assert mismatches == []


def test_scalar_ids_are_text_if_the_frame_had_text(frame, tmp_path):
    model = reload_model(fit_model(cast_ids(frame, pl.String)), tmp_path / "model.mdist")
    model.hidden.add(3)
    ids = [
        *model.predict_one(1, 3)[:2],
        model.explain(1, 3).item,
        *model.ratings_of(1),
        *model.items_of(1),
        *(event["item"] for event in model.events_of(1)),
        *model.titles,
        *model.hidden,
        model.ratings.summary()["busiest_item"],
    ]
    assert set(map(type, ids)) == {str}


def test_titles_are_found_by_text_ids(frame):
    assert fit_model(cast_ids(frame, pl.String)).titles["3"] == "Three"


def test_dtype_does_not_change_the_lists(frame):
    expected = cast_ids(md.Relevance().fit(frame).recommend(), pl.String).drop("because")
    assert md.Relevance().fit(cast_ids(frame, pl.String)).recommend().drop("because").equals(expected)


def test_pandas_result_merges_with_its_input(frame):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(cast_ids(frame, pl.String).to_dict(as_series=False))
    lists = pandas.DataFrame(fit_model(table).recommend("1").to_dict(as_series=False))
    assert len(lists.merge(table[["item"]].drop_duplicates(), on="item")) == 10


def test_parquet_file_keeps_text_ids(frame, tmp_path):
    cast_ids(frame, pl.String).write_parquet(tmp_path / "ratings.parquet")
    assert md.read_ratings(tmp_path / "ratings.parquet").events()["user"].dtype == pl.String


def test_unsigned_ids_beyond_int64_come_back_unsigned(frame):
    model = fit_model(cast_ids(frame, pl.UInt64).with_columns(pl.col("user") + pl.lit(2**63, pl.UInt64)))
    assert model.recommend(2**63 + 1, 1)["user"].to_list() == [2**63 + 1]


@pytest.mark.parametrize("item", ["007", "kelp", 2**40])
def test_id_that_the_dtype_cannot_represent_is_not_changed(frame, item):
    model = fit_model(cast_ids(frame, pl.Int32))
    model.recommend(1)
    model.rate([(2, item, 5)])
    assert item in model.recommend(1, 999)["item"].to_list()
