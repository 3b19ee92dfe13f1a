"""The public functions. Their keywords for reading a DataFrame are documented under `evaluate`."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any

import polars as pl
from pyspark.sql import DataFrame

from mdistance.algorithms import ALGORITHMS, DEFAULT_ALGORITHM, Algorithm, resolve_algorithms
from mdistance.data.conditions import AtMost, Where
from mdistance.data.ids import Id
from mdistance.errors import Arguments, MDistanceError, Result, SettingError, require_count, validate_keywords
from mdistance.evaluation.clustering import build_cluster_table
from mdistance.evaluation.model_specs import Models, Rankers, classify_models
from mdistance.evaluation.options import Cutoffs, EvaluationOptions, RepeatModes
from mdistance.evaluation.splitters import After, Latest, Splitter
from mdistance.io.options import COLUMN_ROLES, ReadOptions
from mdistance.io.options import ColumnSelector as Column
from mdistance.model import Model
from mdistance.model.model import restore_model
from mdistance.model.related_items import SIMILAR_ITEMS_KEY
from mdistance.model.request import ItemIds, build_list_request
from mdistance.rankers import DEFAULT_RANKER, RANKERS, ByPrediction, Ranker
from mdistance.rankers.base import Repeats
from mdistance.spark.columns import read_pairs
from mdistance.spark.evaluation import evaluate_rankings, evaluate_ratings
from mdistance.spark.frames import from_polars
from mdistance.spark.job import SparkJob
from mdistance.spark.memory import Memory
from mdistance.spark.similar_items import build_similar_items_frame, compute_similar_items
from mdistance.storage.output import check_output
from mdistance.utils.files import PathLike

Scale = tuple[float, float] | str | None
Missing = str | float | None
Weights = Mapping[str, float] | str | None

_SAVED_SIMILAR_ITEM_COUNT = 100
_KEYWORD_BY_COLUMN_OPTION = {f"{role}_column": role for role in COLUMN_ROLES}


def _use_spark_keywords(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a public function so that its errors name its own keywords: `user`, and not `user_column`."""
    validated_function = validate_keywords(function)

    @wraps(function)
    def call_function(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return validated_function(*arguments, **keywords)
        except MDistanceError as error:
            renamed_error = error.with_keywords(_KEYWORD_BY_COLUMN_OPTION)
            raise renamed_error.with_traceback(error.__traceback__) from error.__cause__

    return call_function


@_use_spark_keywords
def evaluate(
    df: DataFrame, algorithms: Models = None, *, latest: Latest = None, after: After = None, last: int | None = None,
    top: Cutoffs = None, rank_by: Rankers = None, repeats: RepeatModes = None,
    basket: Column = None, event: Column = None, quantity: Column = None, events: Weights = None,
    liked: float | None = None, catalog: Any = None, titles: Any = None,
    user: Column = None, item: Column = None, rating: Column = None, time: Column = None, scale: Scale = None,
    missing: Missing = None, implicit: bool = False, memory: Memory = None,
) -> pl.DataFrame:  # fmt: skip
    """Return the table of `mdistance.evaluate`, by exact leave-one-out or on a temporal split. `top` evaluates lists.

    These keywords mean the same in every function of this module:
        user, item, rating, time, basket, event, quantity: the names of the columns.
        scale, missing, implicit, events, catalog, titles: as in `read_ratings`. The last two may be DataFrames.
        memory: what each Python worker may use, such as '2g'. It determines the size of the blocks.
    """
    splitter = Splitter(latest=latest, after=after, last=last)
    selection = classify_models(algorithms, rank_by)
    options = EvaluationOptions(top=top, liked=liked, rank_by=selection.rankers or None, repeats=repeats)
    options.check_dependencies()
    if selection.all_external_models:
        raise SettingError("External models do not run on Spark.", parameter="algorithms")
    read_options = ReadOptions(
        user_column=user, item_column=item, rating_column=rating, time_column=time, scale=scale, missing=missing,
        implicit=implicit, basket_column=basket, event_column=event, quantity_column=quantity, events=events,
        catalog=catalog, titles=titles,
    )  # fmt: skip
    with SparkJob(df, read_options, memory, liked) as job:
        if top is None:
            return evaluate_ratings(job, resolve_algorithms(selection.algorithms), splitter)
        return evaluate_rankings(job, selection, splitter, options)


@_use_spark_keywords
def leave_one_out(
    df: DataFrame, algorithm: Algorithm | str = DEFAULT_ALGORITHM, *,
    user: Column = None, item: Column = None, rating: Column = None, time: Column = None, scale: Scale = None,
    missing: Missing = None, implicit: bool = False, memory: Memory = None,
) -> DataFrame:  # fmt: skip
    """Predict each rating from all the others. Return user, item, rating, prediction and neighbors."""
    read_options = ReadOptions(
        user_column=user, item_column=item, rating_column=rating, time_column=time, scale=scale, missing=missing,
        implicit=implicit,
    )  # fmt: skip
    with SparkJob(df, read_options, memory) as job:
        algorithm = ALGORITHMS.resolve_settings(algorithm)
        return job.bind_cache_to(job.build_predictor(algorithm).predict_leave_one_out(algorithm))


@_use_spark_keywords
def predict(
    df: DataFrame, algorithm: Algorithm | str, pairs: DataFrame, *,
    user: Column = None, item: Column = None, rating: Column = None, time: Column = None, scale: Scale = None,
    missing: Missing = None, implicit: bool = False, memory: Memory = None,
) -> DataFrame:  # fmt: skip
    """Return user, item, prediction, neighbors and fallback for each row of `pairs`, which has the id columns of df."""
    read_options = ReadOptions(
        user_column=user, item_column=item, rating_column=rating, time_column=time, scale=scale, missing=missing,
        implicit=implicit,
    )  # fmt: skip
    with SparkJob(df, read_options, memory) as job:
        algorithm = ALGORITHMS.resolve_settings(algorithm)
        pairs = read_pairs(pairs, job.events, read_options)
        return job.bind_cache_to(job.predict_pairs(algorithm, pairs))


@_use_spark_keywords
def recommend(
    df: DataFrame, algorithm: Algorithm | Ranker | str = DEFAULT_ALGORITHM, n: int = 10, *,
    users: Iterable[Id] | Id | None = None, candidates: ItemIds = None, exclude: ItemIds = None, min_ratings: int = 1,
    where: Where = None, at_most: AtMost = None, offset: int = 0, rank_by: Ranker | str | None = None,
    repeats: Repeats = "never", predictions: bool = True,
    basket: Column = None, event: Column = None, quantity: Column = None, events: Weights = None,
    liked: float | None = None, catalog: Any = None, titles: Any = None,
    user: Column = None, item: Column = None, rating: Column = None, time: Column = None, scale: Scale = None,
    missing: Missing = None, implicit: bool = False, memory: Memory = None,
) -> DataFrame:  # fmt: skip
    """Return the top `n` items of every user, or of `users`, as `Model.recommend` does. `algorithm` may be a ranker."""
    algorithm, ranker = _resolve_algorithm_and_ranker(algorithm, rank_by)
    request = build_list_request(
        n=n, offset=offset, candidates=candidates, exclude=exclude, min_ratings=min_ratings, where=where,
        at_most=at_most, repeats=repeats, predictions=predictions,
    )  # fmt: skip
    read_options = ReadOptions(
        user_column=user, item_column=item, rating_column=rating, time_column=time, scale=scale, missing=missing,
        implicit=implicit, basket_column=basket, event_column=event, quantity_column=quantity, events=events,
        catalog=catalog, titles=titles,
    )  # fmt: skip
    with SparkJob(df, read_options, memory, liked) as job:
        job.prepare_ranker(algorithm, ranker)
        if predictions and not job.implicit:
            job.check_algorithm(algorithm)
        return job.bind_cache_to(job.fit_recommender(algorithm, ranker).recommend(users, request))


def _resolve_algorithm_and_ranker(
    model: Algorithm | Ranker | str, rank_by: Ranker | str | None
) -> tuple[Algorithm, Ranker]:
    if isinstance(model, Ranker) or RANKERS.has_name(model):
        if rank_by is not None:
            raise SettingError(
                "Give the ranker either as the second argument or as rank_by, not both.", parameter="rank_by"
            )
        return ALGORITHMS.resolve_settings(DEFAULT_ALGORITHM), RANKERS.resolve_settings(model)
    algorithm = ALGORITHMS.resolve_settings(model)
    return algorithm, RANKERS.resolve_settings(DEFAULT_RANKER if rank_by is None else rank_by)


@_use_spark_keywords
def similar(
    df: DataFrame, n: int = 10, *,
    basket: Column = None, event: Column = None, quantity: Column = None, events: Weights = None,
    liked: float | None = None, catalog: Any = None, titles: Any = None,
    user: Column = None, item: Column = None, rating: Column = None, time: Column = None, scale: Scale = None,
    missing: Missing = None, implicit: bool = False, memory: Memory = None,
) -> DataFrame:  # fmt: skip
    """Return the `n` most similar items of every item: similar_to, and the columns of `Model.similar`."""
    read_options = ReadOptions(
        user_column=user, item_column=item, rating_column=rating, time_column=time, scale=scale, missing=missing,
        implicit=implicit, basket_column=basket, event_column=event, quantity_column=quantity, events=events,
        catalog=catalog, titles=titles,
    )  # fmt: skip
    with SparkJob(df, read_options, memory, liked) as job:
        n = require_count("n", n)
        table = build_similar_items_frame(compute_similar_items(job.dataset, n), job.dataset.template)
    return from_polars(df.sparkSession, table)


@_use_spark_keywords
def fit(
    df: DataFrame, ranker: Ranker | str = DEFAULT_RANKER, path: PathLike | None = None, *,
    basket: Column = None, event: Column = None, quantity: Column = None, events: Weights = None,
    liked: float | None = None, catalog: Any = None, titles: Any = None,
    user: Column = None, item: Column = None, rating: Column = None, time: Column = None, scale: Scale = None,
    missing: Missing = None, implicit: bool = False, memory: Memory = None,
) -> Model:  # fmt: skip
    """Return a model with the ranker's fitted parameters and no events. With `path`, also save it on the driver.

    On one machine it answers `recommend_for`, a `basket`, `similar` and `together`, and `mdistance serve` accepts it.
    """
    algorithm = ALGORITHMS.resolve_settings(DEFAULT_ALGORITHM)
    ranker = RANKERS.resolve_settings(ranker)
    if isinstance(ranker, ByPrediction):
        raise SettingError("prediction has no parameters to save: it needs the ratings themselves.", parameter="ranker")
    if path is not None:
        check_output(path)
    read_options = ReadOptions(
        user_column=user, item_column=item, rating_column=rating, time_column=time, scale=scale, missing=missing,
        implicit=implicit, basket_column=basket, event_column=event, quantity_column=quantity, events=events,
        catalog=catalog, titles=titles,
    )  # fmt: skip
    with SparkJob(df, read_options, memory, liked) as job:
        job.prepare_ranker(algorithm, ranker)
        artifact = job.fit_recommender(algorithm, ranker).artifact
        similar_items = compute_similar_items(job.dataset, _SAVED_SIMILAR_ITEM_COUNT)
    parameters = {**(artifact.ranker_parameters or {}), SIMILAR_ITEMS_KEY: similar_items}
    model = restore_model(artifact._replace(ranker_parameters=parameters))
    if path is not None:
        model.save(path)
    return model


@_use_spark_keywords
def cluster(
    df: DataFrame, clusters: int = 5, *,
    user: Column = None, item: Column = None, rating: Column = None, time: Column = None, scale: Scale = None,
    missing: Missing = None, implicit: bool = False, memory: Memory = None,
) -> pl.DataFrame:  # fmt: skip
    """Return the table of `mdistance.cluster`: item, mean, count and cluster."""
    read_options = ReadOptions(
        user_column=user, item_column=item, rating_column=rating, time_column=time, scale=scale, missing=missing,
        implicit=implicit,
    )  # fmt: skip
    with SparkJob(df, read_options, memory) as job:
        items = job.blocks.item_totals
        return build_cluster_table("item", items.labels, items.counts, items.totals, job.blocks.scale, clusters)
