"""Reads the result of the user's SQL query through SQLAlchemy, an optional dependency that is imported on use."""

from __future__ import annotations

import os
import re
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import polars as pl

from mdistance.errors import DataError, MissingExtraError, SettingError, require_extra
from mdistance.io.options import ReadOptions
from mdistance.io.readers.columnar import read_named_columns
from mdistance.io.schema.column_names import Roles
from mdistance.io.series import to_series
from mdistance.io.table import Table
from mdistance.messages import Option
from mdistance.sanitizing import escape_url_password, redact_secrets
from mdistance.utils.files import match_url, to_local_path

if TYPE_CHECKING:
    from sqlalchemy import URL

_BATCH_SIZE = 1 << 16
_READ_ONLY_STATEMENTS = {
    "sqlite": "PRAGMA query_only = ON",
    # A setting of the session would outlive the connection behind a transaction pooler.
    **dict.fromkeys(("postgresql", "cockroachdb", "redshift"), "SET TRANSACTION READ ONLY"),
    # DDL commits the transaction before it runs, so the setting must be the session's.
    **dict.fromkeys(("mysql", "mariadb"), "SET SESSION TRANSACTION READ ONLY"),
}
"""By SQLAlchemy backend. Any other database accepts only a query that `_SELECT_PATTERN` matches."""
_QUOTED_TEXT_PATTERN = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]""", re.DOTALL)
_SELECT_PATTERN = re.compile(
    r"[\s(]*(?:select|with)\b(?!.*(?:;|\b(?:insert|update|delete|merge|into|drop|alter|create|commit|exec)\b))",
    re.IGNORECASE | re.DOTALL,
)
_PACKAGES_BY_DRIVER = {
    "mysqldb": "mysqlclient",
    "mysqlconnector": "mysql-connector-python",
    "mariadbconnector": "mariadb",
    "psycopg": "'psycopg[binary]'",
    "psycopg2": "psycopg2-binary",
    **{driver: driver for driver in ("pymysql", "pg8000", "pyodbc", "pymssql", "oracledb", "cx_oracle")},
}


def read_query(database: Any, roles: Roles, options: ReadOptions) -> Table:
    """Run `options.sql` on `database`, which is a URL or the path of an SQLite file."""
    require_extra("sql", "sqlalchemy")
    url = _parse_database_url(database)
    # The name is shown and stored, so it omits the credentials and the query string, which may hold some.
    name = url._replace(username=None, password=None).set(query={}).render_as_string()
    query = str(options.sql).strip().rstrip(";")
    has_read_only_mode = url.get_backend_name() in _READ_ONLY_STATEMENTS
    if not has_read_only_mode and not _SELECT_PATTERN.match(_QUOTED_TEXT_PATTERN.sub(" ", query)):
        raise SettingError(
            f"{name} has no read-only mode, so ", Option("sql"), " must be one SELECT that changes nothing.",
            parameter="sql",
        )  # fmt: skip
    header, batches = _execute_query(url, name, query)
    if not batches:
        raise DataError(f"The query on {name} gave no rows.")

    def load_column(column: int, row_limit: int | None) -> pl.Series:
        chunks = [batch[column].to_frame("cell") for batch in (batches[:1] if row_limit else batches)]
        # A chunk that is all null has no meaningful type, so it takes that of the first chunk with a value.
        dtype = next((chunk["cell"].dtype for chunk in chunks if chunk["cell"].count()), pl.String)
        typed_chunks = [chunk if chunk["cell"].count() else chunk.cast(dtype) for chunk in chunks]
        return pl.concat(typed_chunks, how="vertical_relaxed")["cell"][:row_limit]

    return read_named_columns(name, "database", header, load_column, roles, options)


def _parse_database_url(database: Any) -> URL:
    from sqlalchemy import URL, exc, make_url

    if not isinstance(database, str | os.PathLike):
        raise SettingError(
            "With ", Option("sql"), ", the data must be a database's URL, or the path of an SQLite file.",
            parameter="data",
        )  # fmt: skip
    try:
        location = os.fspath(database)
        if match_url(location):
            url = make_url(escape_url_password(location))
        else:
            url = URL.create("sqlite", database=str(to_local_path(location)))
    except (exc.ArgumentError, ValueError):
        raise SettingError(
            "That is no database's URL. Write it like postgresql://user:password@host/name.", parameter="data"
        ) from None
    if url.get_backend_name() == "sqlite" and not to_local_path(url.database or "").is_file():
        raise DataError(f"There is no file {url.database!r}.")
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


def _execute_query(url: URL, name: str, query: str) -> tuple[list[str], list[list[pl.Series]]]:
    """Return the column names, and the columns of each batch of rows. The connection is read-only."""
    from sqlalchemy import create_engine, exc, pool

    if url.get_backend_name() == "sqlite":
        file_uri = to_local_path(url.database or "").resolve().as_uri()
        url = url.set(database=file_uri).update_query_dict({"mode": "ro", "uri": "true"})
    try:
        with create_engine(url, poolclass=pool.NullPool).connect() as connection:
            if read_only_statement := _READ_ONLY_STATEMENTS.get(url.get_backend_name()):
                connection.exec_driver_sql(read_only_statement)
            # With `no_parameters`, the driver takes `%` and `:` in the query literally.
            streaming_connection = connection.execution_options(stream_results=True, no_parameters=True)
            result = streaming_connection.exec_driver_sql(query)
            header = list(result.keys())
            batches = [list(map(_build_column, zip(*rows, strict=True))) for rows in result.partitions(_BATCH_SIZE)]
    except ImportError as error:
        package = _PACKAGES_BY_DRIVER.get(url.get_driver_name())
        remedy = f"pip install {package}" if package else f"install the package that has the module {error.name}"
        raise MissingExtraError(f"This database needs a driver: {remedy}") from None
    except exc.SQLAlchemyError as error:
        reason = str(getattr(error, "orig", None) or error).strip().splitlines()[0]
        for secret in _list_secrets(url):  # A driver may quote one in a form that `redact_secrets` cannot recognise.
            reason = reason.replace(secret, "***")
        raise DataError(f"Cannot query {name}: {reason}") from None
    return header, batches


def _list_secrets(url: URL) -> list[str]:
    """Return the password of `url`, and the values of its query parameters that `redact_secrets` would mask."""
    secrets = [url.password or ""]
    for name, values in url.normalized_query.items():
        secrets += [value for value in values if redact_secrets(f"?{name}=x") != f"?{name}=x"]
    return list(filter(None, secrets))


def _build_column(values: tuple[Any, ...]) -> pl.Series:
    first_value = next((value for value in values if value is not None), None)
    if isinstance(first_value, Decimal):
        values = tuple(None if value is None else _convert_decimal(value) for value in values)
    return to_series(values)


def _convert_decimal(number: Decimal) -> int | float:
    """An integral value keeps every digit, because it may be an id."""
    return int(number) if number.is_finite() and number == number.to_integral_value() else float(number)
