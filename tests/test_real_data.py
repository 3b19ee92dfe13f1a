"""Figures on public data sets, from independent implementations. Skipped without MDISTANCE_TEST_DATA."""

import csv
from functools import cache

import numpy as np
import pytest

import mdistance as md
from benchmarks import lists
from benchmarks.data import ORDERS_FILE, RATING_FILES, read_gowalla, read_reference_split

COUNTS = {
    "ml-100k/movielens-943u1682m.txt": (100_000, 943, 1682, 1, 5),
    "ml-100k/u.data": (100_000, 943, 1682, 1, 5),
    "ml-100k/u1.base": (80_000, 943, 1650, 1, 5),
    "ml-100k/u1.test": (20_000, 459, 1410, 1, 5),
    "ml-1m/ratings.dat": (1_000_209, 6040, 3706, 1, 5),
    "ml-latest-small/ratings.csv": (100_836, 610, 9724, 0.5, 5),
    "epinions/ratings_data.txt": (664_824, 40_163, 139_738, 1, 5),
    "epinions/ratings_data.txt.bz2": (664_824, 40_163, 139_738, 1, 5),
    "filmtrust/ratings.txt": (35_494, 1508, 2071, 0.5, 4),
    "movietweetings/ratings.dat": (100_000, 16_554, 10_506, 0, 10),
    "netflix-layout/training_set": (252, 228, 7, 1, 5),
    "netflix-layout/netflix-user-ratings-10k.csv": (10_000, 9687, 3451, 1, 5),
}
# The best of Surprise's and LensKit's untuned models, and the RMSE that fused must not exceed.
RMSE = {
    "ml-100k": (0.9101, 0.885),
    "ml-1m": (0.8538, 0.838),
    "ml-latest-small": (0.8490, 0.8284),
    "filmtrust": (0.7888, 0.7811),
    "movietweetings": (1.5730, 1.5358),
    "epinions": (1.0451, 1.0350),
}
read_cached = cache(md.read_ratings)


@pytest.mark.parametrize("name", COUNTS)
def test_every_file_loads(real_data, name):
    ratings = read_cached(real_data / name)
    assert (len(ratings), ratings.n_users, ratings.n_items, *ratings.scale) == COUNTS[name]


@pytest.mark.parametrize(
    ("directory", "item", "title"),
    [
        ("ml-100k", 543, "Misérables, Les (1995)"),
        ("ml-1m", 73, "Misérables, Les (1995)"),
        ("ml-latest-small", 73, "Misérables, Les (1995)"),
        ("movietweetings", "0004936", "The Bank (1915)"),
    ],
)
def test_directory_provides_titles(real_data, directory, item, title):
    assert md.read_ratings(real_data / directory).titles[item] == title


def iter_reference_rows(real_data):
    with (real_data.parent / "reference.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            column_types = {"by": str, "radius": float, "clusters": int, "k": int}
            (algorithm,) = md.sweep(
                row["model"], **{name: convert(row[name]) for name, convert in column_types.items() if row[name]}
            )
            yield (
                row,
                algorithm,
                [pytest.approx(float(row[name]), abs=1e-6) for name in ("mae", "rmse", "n", "no_neighbors")],
            )


def test_leave_one_out_equals_the_reference_figures(real_data):
    checked_count = 0
    for row, algorithm, expected in iter_reference_rows(real_data):
        ratings = read_cached(real_data / RATING_FILES[row["data"]])
        if row["users_kept"] != "all":
            ratings = ratings.filter_users(*map(int, row["users_kept"].split("..")))
        assert list(md.evaluate(ratings, algorithm).select("mae", "rmse", "n", "no_neighbors").row(0)) == expected, row
        checked_count += 1
    assert checked_count >= 44


@pytest.mark.parametrize("name", RMSE)
def test_fused_beats_the_peers(real_data, name):
    train, test = read_reference_split(real_data, name)
    assert md.evaluate(train, md.Fused(), test=test)["rmse"][0] < min(RMSE[name])


@pytest.mark.parametrize("name", RMSE)
def test_relevance_beats_popularity_and_matches_ridge(real_data, name):
    train, test = read_reference_split(real_data, name)
    relevance, popularity = md.evaluate(train, [], test=test, top=10)["ndcg"][:2]
    assert relevance > max(popularity, md.evaluate(train, "ridge", test=test, top=10)["ndcg"][0] - 0.003)


@pytest.mark.parametrize("task", ["beauty+", "ml-1m", "retail"])
def test_relevance_reaches_its_minimum_figures(real_data, task):
    assert np.greater_equal(lists.evaluate_task(real_data, task, "relevance"), lists.MINIMUM_FIGURES[task]).all()


def test_stack_reaches_its_maximum_rmse(real_data):
    train, test = (read_cached(real_data / f"ml-100k/u1.{part}") for part in ("base", "test"))
    assert md.evaluate(train, "stack", test=test)["rmse"][0] < 0.885
    assert md.evaluate(train.to_frame(time=False), "stack", test=test)["rmse"][0] < 0.8886


@pytest.mark.parametrize(("name", "expected"), [("ml-100k", 0.381), ("ml-1m", 0.372)])
def test_ease_has_its_reference_figure(real_data, name, expected):
    train, test = read_reference_split(real_data, name)
    assert md.evaluate(train, test=test, top=10, rank_by="ease")["ndcg"][0] == pytest.approx(expected, abs=0.002)


def test_rp3beta_is_near_its_published_figure(real_data):
    train, test = read_gowalla(real_data)
    table = md.evaluate(train, test=test, top=20, rank_by="rp3beta")
    assert table.select("recall", "ndcg").row(0) == pytest.approx((0.183, 0.152), abs=0.005)


def test_real_order_log_is_split_by_events_with_no_options(real_data):
    table = md.evaluate(real_data / ORDERS_FILE, latest="28d", top=10, repeats="never,allow")
    ndcg = {(ranker, repeats): value for ranker, repeats, value in table.select("ranker", "repeats", "ndcg").rows()}
    # The reference ignores returns and guests, so these are near it and not equal. Cutting pairs would give about 0.2.
    assert ndcg["relevance", "never"] == pytest.approx(0.153, abs=0.015)
    assert ndcg["trending", "allow"] == pytest.approx(0.143, abs=0.01)
    assert ndcg["relevance", "allow"] > ndcg["own", "allow"] > ndcg["popularity", "allow"]


@pytest.mark.slow
@pytest.mark.parametrize(("combine", "peer"), [("weighted", "KNNBasic"), ("centered", "KNNWithMeans")])
@pytest.mark.parametrize("by", ["item", "user"])
def test_knn_agrees_with_surprise_where_untied(combine, peer, by):
    surprise = pytest.importorskip("surprise", reason="install the extra 'peers' to compare with Surprise")
    random = np.random.default_rng(0)
    rows = [(user, item, random.uniform(1, 5)) for user in range(40) for item in range(30) if random.random() < 0.4]
    data = surprise.Dataset(surprise.Reader(rating_scale=(1, 5))).construct_trainset([(*row, None) for row in rows])
    peer_model = getattr(surprise, peer)(
        k=5, sim_options={"name": "msd", "user_based": by == "user"}, verbose=False
    ).fit(data)
    model = md.KNN(metric="msd", combine=combine, by=by).fit(md.read_ratings(rows, scale=(1, 5)))
    unseen = sorted({(user, item) for user in range(40) for item in range(30)} - {row[:2] for row in rows})
    expected = [peer_model.predict(*pair).est for pair in unseen]
    assert model.predict(*zip(*unseen, strict=True))["prediction"].to_list() == pytest.approx(expected, abs=1e-9)
