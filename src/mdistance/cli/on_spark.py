"""The commands `evaluate`, `predict` and `recommend` with --spark."""

import inspect
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

# This import comes before PySpark's: if the extra is missing, it raises an error with the install command.
from mdistance.spark import api

# isort: split
from pyspark.errors import AnalysisException, PySparkException, PythonException
from pyspark.sql import DataFrame, SparkSession

from mdistance.algorithms import Algorithm
from mdistance.cli.evaluation_output import show_accuracy, show_ranking
from mdistance.cli.inputs import Options
from mdistance.cli.output import Output
from mdistance.errors import DataError, MissingExtraError, SettingError, StorageError, quote_value
from mdistance.evaluation.options import EvaluationOptions
from mdistance.messages import Option
from mdistance.spark.frames import to_polars


def run_evaluate(
    master: str, data: str, algorithms: list[Algorithm], options: EvaluationOptions, predictions_path: str | None,
    output: Output, reading: Options,
) -> None:  # fmt: skip
    """Evaluate `algorithms`. The caller has rejected those of `options` that Spark does not support."""
    arguments: Options = {
        "latest": options.latest,
        "after": options.after,
        "last": options.last,
        "top": options.top,
        "rank_by": options.rank_by,
        "repeats": options.repeats,
        "liked": options.liked,
    }
    if predictions_path:
        if any(value is not None for value in arguments.values()):
            raise SettingError("With --spark, --predictions goes only with leave-one-out.")
        _check_destination(Output(predictions_path), is_small=False)
        if len(algorithms) > 1:
            raise SettingError("With --spark, --predictions takes one model and one value for each setting.")
    output.protect_inputs([data])
    keywords = _to_spark_keywords(api.evaluate, reading)
    with _open_session(master) as session:
        table = api.evaluate(_read_parquet(session, data), algorithms, **arguments, **keywords)
        if predictions_path:
            predictions = api.leave_one_out(_read_parquet(session, data), algorithms[0], **keywords)
            _write_result(predictions, Output(predictions_path))
    show_table = show_accuracy if options.top is None else show_ranking
    show_table(table, f"{data} on Spark", output)


def run_predict(master: str, data: str, algorithm: Algorithm, pairs: Any, output: Output, reading: Options) -> None:
    """`pairs` is one (user, item) tuple, or the path of a Parquet table."""
    is_single_pair = isinstance(pairs, tuple)
    _check_destination(output, is_small=is_single_pair)
    keywords = _to_spark_keywords(api.predict, reading)
    with _open_session(master) as session:
        if is_single_pair:
            pair_frame = session.createDataFrame([pairs], [keywords.get(role, role) for role in ("user", "item")])
        else:
            pair_frame = _read_parquet(session, pairs)
        _write_result(api.predict(_read_parquet(session, data), algorithm, pair_frame, **keywords), output)


def run_recommend(
    master: str, data: str, algorithm: Algorithm, output: Output, reading: Options, **options: Any
) -> None:
    """`options` are keywords of `spark.recommend`, and include `users`."""
    _check_destination(output, is_small=options["users"] is not None)
    keywords = _to_spark_keywords(api.recommend, reading)
    with _open_session(master) as session:
        _write_result(api.recommend(_read_parquet(session, data), algorithm, **options, **keywords), output)


def _to_spark_keywords(function: Callable[..., Any], reading: Options) -> Options:
    """Return the reading options under the keywords of a Spark function, which has `user` for `user_column`."""
    if "ordered" in reading:
        raise SettingError(
            "Rows have no order on Spark, so --ordered cannot apply. Give the data a time column.", parameter="ordered"
        )
    parameters = inspect.signature(function).parameters
    keywords = {}
    for name, value in reading.items():
        keyword = name.removesuffix("_column")
        if keyword not in parameters:
            raise SettingError(Option(name), " is not available with --spark.", parameter=name)
        keywords[keyword] = value
    return keywords


@contextmanager
def _open_session(master: str) -> Iterator[SparkSession]:
    """Yield a session, and turn Spark's exceptions into one-line errors."""
    session = _start_session(master)
    try:
        yield session
    except AnalysisException as error:  # Unlike `str`, `getMessage` omits the query plan.
        raise StorageError(error.getMessage() or str(error)) from error
    except PythonException as error:
        # A worker's exception reaches the driver only as the text of a traceback, whose last line is the exception.
        raise DataError(f"Spark failed: {str(error).strip().splitlines()[-1]}") from error
    except PySparkException as error:
        raise DataError(f"Spark failed: {error.getMessage() or error}") from error
    finally:
        session.stop()


def _start_session(master: str) -> SparkSession:
    if not (shutil.which("java") or Path(os.environ.get("JAVA_HOME", ""), "bin", "java").is_file()):
        raise MissingExtraError(
            "Spark needs Java 17 or later. Install it (on Debian: apt install default-jre-headless), or set JAVA_HOME."
        )
    builder = SparkSession.builder.appName("mdistance").master(master).config("spark.log.level", "ERROR")
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        # No other machine connects to a local run, so it listens on loopback only, and has no web UI.
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config("spark.ui.enabled", "false")
    logging.getLogger("DataFrameQueryContextLogger").disabled = True  # It would log each error again, as JSON.
    try:
        return builder.getOrCreate()
    except Exception as error:  # Py4J's errors share no base class with PySpark's.
        raise SettingError(
            f"Cannot start Spark on {quote_value(master)}; check the master's URL, and that Java is 17 or later.",
            parameter="spark",
        ) from error


def _read_parquet(session: SparkSession, path: str) -> DataFrame:
    try:
        return session.read.parquet(os.path.expanduser(path))  # noqa: PTH111  It may be a URL.
    except Exception as error:
        raise DataError(
            f"Cannot read {path} as Parquet, which --spark needs. To convert a file: mdistance export DATA -o x.parquet"
        ) from error


def _check_destination(output: Output, is_small: bool) -> None:
    """Require a new directory for the result. Only a result that `is_small` may go to standard output instead."""
    if not output.path:
        if not is_small:
            raise SettingError("With --spark the result is written as Parquet. Add -o DIRECTORY.")
        return
    path = Path(output.path)
    if path.exists():
        raise StorageError(
            f"{output.path} exists, and Spark writes a new directory of Parquet files. Choose another name."
        )
    has_default_format = output.format == "csv" and not path.suffix
    if output.format != "parquet" and not has_default_format:
        raise SettingError("With --spark, -o names a directory of Parquet files.")


def _write_result(result: DataFrame, output: Output) -> None:
    if output.path:
        result.write.parquet(output.path)
    else:
        output.write_frames([to_polars(result).sort(pl.col("^(user|rank)$"))])
