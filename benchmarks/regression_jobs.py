"""The worker of the `regression` suite: python -m benchmarks.regression_jobs GROUP DATA_DIRECTORY WORK_DIRECTORY

It prints the group's job names as JSON. It then reads a job's name from each line of standard input, and prints that
job's seconds. It imports only documented interfaces of mdistance, so it runs with any released version.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import polars as pl

import mdistance as md
from benchmarks import load

RADII = [0.2, 0.3, 0.4, 0.5]
ORDERS_FILE = "online-retail/orders.csv.gz"


def time_job(job, call_count=1):
    """Return the seconds of one call. A short job is repeated, and gives its median."""

    def time_once():
        start_time = time.perf_counter()
        job()
        return (time.perf_counter() - start_time) / call_count

    first_seconds = time_once()
    return first_seconds if first_seconds * call_count > 0.3 else statistics.median(time_once() for _ in range(5))


def time_calls(function, calls):
    return time_job(lambda: [function(*arguments) for arguments in calls], len(calls))


def run_command(*arguments, **options):
    command = [sys.executable, "-m", "mdistance", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, **options)


def to_timers(jobs):
    return {name: partial(time_job, job) for name, job in jobs.items()}


@contextmanager
def prepare_reading(data_directory, work_directory):
    names = ["clean.csv", "colons.dat", "text.csv", "netflix-10m.parquet"]
    yield to_timers({f"read {name}, 10M": partial(md.read_ratings, work_directory / name) for name in names})


@contextmanager
def prepare_ratings(data_directory, work_directory):
    ratings = md.read_ratings(data_directory / "ml-1m/ratings.dat")
    frame = ratings.to_frame().sample(fraction=1, shuffle=True, seed=0)
    train = md.read_ratings(frame[:800_000])
    test = frame[800_000:]
    epinions = md.read_ratings(data_directory / "epinions/ratings_data.txt")
    large = md.read_ratings(work_directory / "uniform-10000000.parquet")
    model = md.Fused().fit(train)
    live_model = md.Fused().fit(train)
    mbr = md.sweep("mbr", radius=RADII)

    def fit_and_predict(algorithm):
        return algorithm.fit(train).predict(test["user"], test["item"])

    def rate_and_predict(user, item, rating):
        live_model.rate([(user, item, rating)])
        live_model.predict_one(user, item)

    small_file = data_directory / "ml-100k/movielens-943u1682m.txt"
    yield to_timers(
        {
            "mbr from a frame, ml-1m": partial(md.evaluate, frame, mbr),
            "mbr by user, ml-1m": partial(md.evaluate, ratings, md.sweep("mbr", radius=RADII, by="user")),
            "mbr, epinions": partial(md.evaluate, epinions, mbr),
            "five folds of mbr, 10M": partial(md.evaluate, large, "mbr", folds=5),
            "knn, ml-1m": partial(md.evaluate, ratings, "knn"),
            "cknn, clusters 2..10, ml-1m": partial(md.evaluate, ratings, md.sweep("cknn", clusters=range(2, 11))),
            "fused, leave-one-out, ml-1m": partial(md.evaluate, ratings, "fused"),
            "fused, fit and predict": partial(fit_and_predict, md.Fused()),
            "mf, fit and predict": partial(fit_and_predict, md.MF()),
            "stack, fit and predict": partial(fit_and_predict, md.Stack()),
            "the command evaluate, mbr, ml-100k": partial(run_command, "evaluate", small_file, "--model", "mbr"),
        }
    ) | {
        "predict_one": partial(time_calls, model.predict_one, test[:5000].select("user", "item").rows()),
        "rate, then predict_one": partial(time_calls, rate_and_predict, test[:500].rows()),
    }


@contextmanager
def prepare_lists(data_directory, work_directory):
    train, test = (
        md.read_ratings(data_directory / f"gowalla/{name}.txt", layout="lists") for name in ("train", "test")
    )
    movies = md.read_ratings(data_directory / "ml-1m/ratings.dat")
    users = [(user,) for user in range(1, 6000, 20)]
    ridge = md.Ridge().fit(movies)
    relevance = md.Relevance().fit(movies)
    lists = md.Ridge().fit(train).recommend(n=20).select("user", "rank", "item")

    def recommend_all(ranker, ratings):
        return ranker.fit(ratings).recommend(n=20, predictions=False)

    yield to_timers(
        {
            "relevance, fit and list, gowalla": partial(recommend_all, md.Relevance(), train),
            "relevance, fit and list, ml-1m": partial(recommend_all, md.Relevance(), movies),
            "ridge, fit and list, gowalla": partial(recommend_all, md.Ridge(), train),
            "rp3beta, fit and list, gowalla": partial(recommend_all, md.RP3Beta(), train),
            "item-knn, build, gowalla": lambda: md.ItemKNN().fit(train).refresh(),
            "ridge, all lists with predictions, ml-1m": ridge.recommend,
            "score_lists, gowalla": partial(md.score_lists, lists, test, 20, train),
        }
    ) | {
        "one list by ridge, ml-1m": partial(time_calls, ridge.recommend, users),
        "one list by relevance, ml-1m": partial(time_calls, relevance.recommend, users),
    }


@contextmanager
def prepare_orders(data_directory, work_directory):
    path = data_directory / ORDERS_FILE
    log = md.read_ratings(path)
    model = md.Relevance().fit(log)
    live_model = md.Relevance().fit(log)
    live_model.refresh()
    pairs = log.events().drop_nulls("user").select("user", "item").sample(300, seed=0).rows()
    with tempfile.TemporaryDirectory(dir=work_directory) as directory:
        model_path = Path(directory, "model.mdist")
        yield to_timers(
            {
                "read the order log": partial(md.read_ratings, path),
                "evaluate four rankers": partial(md.evaluate, log, latest="28d", top=10, repeats="never,allow"),
                "save and load": lambda: (model.save(model_path), md.load(model_path)),
                "the command recommend": partial(run_command, "recommend", path, "--user", 17850, "--repeats", "only"),
            }
        ) | {
            "one customer's list": partial(time_calls, lambda user, _: model.recommend(user), pairs),
            "rate a purchase": partial(time_calls, lambda *pair: live_model.rate([pair]), pairs),
        }


@contextmanager
def start_server(*arguments):
    """Yield the port of a service that is ready."""
    command = [sys.executable, "-m", "mdistance", "serve", "--port", "0", "--refresh-seconds", "9999"]
    with subprocess.Popen([*command, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as server:
        try:
            records = (json.loads(line) for line in server.stderr if line.startswith("{"))
            url = next(record["url"] for record in records if record["event"] == "start")
            yield int(url.rpartition(":")[2])
        finally:
            server.terminate()


@contextmanager
def prepare_service(data_directory, work_directory):
    source = data_directory / "ml-1m/ratings.dat"
    users = range(1, 6000, 12)
    list_requests = [load.build_request("GET", f"/recommendations?user={user}") for user in users]
    prediction_requests = [load.build_request("GET", f"/prediction?user={user}&item=1193") for user in users]
    writes = [load.build_request("POST", "/ratings", [{"user": user, "item": 1, "rating": 3}]) for user in users]

    def time_requests(port, requests):
        return 1 / load.measure_load(port, requests, 0.25)[0]

    def time_start(*arguments):
        start_time = time.perf_counter()
        with start_server(*arguments):
            return time.perf_counter() - start_time

    def time_first_start():
        with tempfile.TemporaryDirectory(dir=work_directory) as empty_directory:
            return time_start(source, "--store", Path(empty_directory, "new.db"))

    with tempfile.TemporaryDirectory(dir=work_directory) as directory, ExitStack() as servers:
        purchases = Path(directory, "purchases.parquet")
        pl.read_parquet(work_directory / "uniform-10000000.parquet").drop("rating").write_parquet(purchases)
        shop_store = Path(directory, "shop.db")
        shop_port = servers.enter_context(start_server(purchases, "--implicit", "--store", shop_store))
        ridge_options = ["--implicit", "--rank-by", "ridge", "--store", Path(directory, "ridge.db")]
        ridge_port = servers.enter_context(start_server(purchases, *ridge_options))
        ratings_options = ["--rank-by", "ridge", "--store", Path(directory, "ratings.db")]
        ratings_port = servers.enter_context(start_server(source, *ratings_options))
        yield {
            "HTTP list by relevance, 10M": partial(time_requests, shop_port, list_requests),
            "HTTP list by ridge, 10M": partial(time_requests, ridge_port, list_requests),
            "HTTP list with predictions, ml-1m": partial(time_requests, ratings_port, list_requests),
            "HTTP prediction, ml-1m": partial(time_requests, ratings_port, prediction_requests),
            "HTTP write, ml-1m": partial(time_requests, ratings_port, writes),
            "first start, ml-1m": time_first_start,
            "restart, 10M": partial(time_start, "--store", shop_store),
        }


@contextmanager
def prepare_compiling(data_directory, work_directory):
    def run_first_commands():
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            run_command("evaluate", "demo", env=environment)
            run_command("recommend", "demo", "--user", 1, env=environment)

    yield to_timers({"the first evaluate demo and recommend demo": run_first_commands})


@contextmanager
def prepare_spark(data_directory, work_directory):
    from mdistance import spark

    with start_spark_session() as session:
        ratings = session.read.parquet(str(work_directory / "uniform-10000000.parquet"))

        def recommend_all(ranker):
            lists = spark.recommend(ratings.drop("rating"), ranker, implicit=True, memory="1g")
            lists.write.format("noop").mode("overwrite").save()

        yield to_timers(
            {
                "Spark, mbr, 10M": partial(spark.evaluate, ratings, md.sweep("mbr", radius=RADII)),
                "Spark, ridge, 10M": partial(recommend_all, "ridge"),
                "Spark, relevance, 10M": partial(recommend_all, "relevance"),
            }
        )


@contextmanager
def start_spark_session():
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {"spark.driver.memory": "8g", "spark.log.level": "ERROR"}
    settings |= dict.fromkeys(("spark.ui.enabled", "spark.ui.showConsoleProgress"), False)
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    try:
        yield session
    finally:
        session.stop()


GROUPS = {
    "reading": prepare_reading,
    "ratings": prepare_ratings,
    "lists": prepare_lists,
    "orders": prepare_orders,
    "service": prepare_service,
    "compiling": prepare_compiling,
    "spark": prepare_spark,
}


def main(group, data_directory, work_directory):
    with GROUPS[group](Path(data_directory), Path(work_directory)) as timers:
        print(json.dumps(list(timers)), flush=True)
        for line in sys.stdin:
            print(timers[line.strip()](), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
