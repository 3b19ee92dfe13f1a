"""The time of each event, from a table's time column and any columns with the time of day and the time zone."""

import zoneinfo

import polars as pl

from mdistance.errors import DataError, quote_value
from mdistance.io.schema.export_detection import find_known_export
from mdistance.io.schema.time_parsing import parse_times
from mdistance.io.schema.type_inference import CLOCK_PATTERN
from mdistance.io.table import Table
from mdistance.messages import Option
from mdistance.utils.durations import SECONDS_PER_DAY

_ZONES_BY_DISPLAY_NAME = {
    "Eastern Time (US & Canada)": "America/New_York",
    "Central Time (US & Canada)": "America/Chicago",
    "Mountain Time (US & Canada)": "America/Denver",
    "Pacific Time (US & Canada)": "America/Los_Angeles",
    "Atlantic Time (Canada)": "America/Halifax",
    "Indiana (East)": "America/Indiana/Indianapolis",
    "Edinburgh": "Europe/London",
    "Osaka": "Asia/Tokyo",
    "Sapporo": "Asia/Tokyo",
}
"""The names that Square writes, other than those that are the last segment of an IANA name, such as `London`."""
_SECONDS_PER_HOUR = 3600


def load_event_times(table: Table) -> pl.Series:
    """Remove the columns "time", "clock" and "time zone" from `table`, and return seconds since 1970."""
    columns = {role: table.columns.pop(role)() for role in ("time", "clock", "time zone") if role in table.columns}
    if table.is_validated:
        return columns["time"]
    export = find_known_export(table.header)
    seconds = parse_times(columns["time"], table.locate_row, month_first=bool(export and export.is_month_first))
    if "clock" in columns:
        seconds += _parse_clock_times(columns["clock"], table).fill_null(0)
    if "time zone" in columns:
        zone_names = columns["time zone"].cast(pl.String).str.strip_chars()
        for zone_name in zone_names.drop_nulls().unique(maintain_order=True):
            if zone := _find_time_zone(zone_name):
                seconds = _convert_to_utc(seconds, zone).zip_with(zone_names.eq_missing(zone_name), seconds)
            elif zone_name:
                table.report.notes.append(f"{table.name}: unknown time zone {quote_value(zone_name)}. Taking UTC.")
    return seconds


def _parse_clock_times(column: pl.Series, table: Table) -> pl.Series:
    """Return the seconds since midnight of times such as `14:05`, `2:05:30 PM`, with null for an empty cell."""
    text = column.cast(pl.String).str.strip_chars().replace("", None)
    fields = text.str.extract_groups(f"^{CLOCK_PATTERN}$").struct.unnest()
    hour, minute, second = (pl.col(name).cast(pl.Float64) for name in ("hour", "minute", "second"))
    is_afternoon = pl.col("half").str.to_lowercase() == "p"
    hour = pl.coalesce(hour % 12 + 12 * is_afternoon, hour)
    seconds = fields.select(hour * _SECONDS_PER_HOUR + minute * 60 + second.fill_null(0)).to_series()
    is_invalid = text.is_not_null() & ~(seconds <= SECONDS_PER_DAY).fill_null(False)
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        raise DataError(
            f"{table.locate_row(row)}: cannot read the time of day {quote_value(text[row])}. ",
            "Write it like 14:05:00, or pass ",
            Option("time_column", "none"),
            ".",
            parameter="time",
        )
    return seconds


def _find_time_zone(name: str) -> str | None:
    """Return the IANA name for `name`, which may also be a display name or a city."""
    if name in _ZONES_BY_DISPLAY_NAME:
        return _ZONES_BY_DISPLAY_NAME[name]
    suffix = "/" + name.replace(" ", "_")
    return min((zone for zone in zoneinfo.available_timezones() if f"/{zone}".endswith(suffix)), default=None)


def _convert_to_utc(local_seconds: pl.Series, zone: str) -> pl.Series:
    """A local time that a change to daylight saving time skips is taken with the offset before the change."""

    def convert_seconds(seconds: pl.Series) -> pl.Series:
        datetimes = (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
        return datetimes.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").dt.epoch("us") / 1e6

    fallback_seconds = convert_seconds(local_seconds - _SECONDS_PER_HOUR) + _SECONDS_PER_HOUR
    return convert_seconds(local_seconds).fill_null(fallback_seconds)
