"""Builders of input files, and other helpers for the tests of reading."""

import io
import tarfile
import zipfile

import xlsxwriter

import mdistance as md
from mdistance.io.readers import sources

ROWS = [(1, 10, 4.0), (1, 20, 3.5), (2, 10, 1.0)]
COLUMN_NAMES = ["user", "item", "rating"]
HEADERLESS_CSV = "1,10,4\n1,20,3.5\n2,10,1\n"
HEADER_CSV = "user,item,rating\n" + HEADERLESS_CSV
"""Both texts hold `ROWS`."""


def read_rows(data, **options):
    """Return the pairs of `data` as tuples without their times, in id order."""
    return md.read_ratings(data, **options).to_frame(time=False).rows()


def set_block_size(monkeypatch, size):
    """Read text in blocks of `size` bytes, so that a small file has many block boundaries."""
    monkeypatch.setattr(sources, "BLOCK_BYTES", size)


def build_zip(**contents_by_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents_by_name.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_tar(content):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        member = tarfile.TarInfo("data/export.txt")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def build_workbook(origin=(0, 0), **rows_by_sheet):
    """Return an Excel file. The rows of each sheet start at the (row, column) `origin`."""
    buffer = io.BytesIO()
    first_row, first_column = origin
    with xlsxwriter.Workbook(buffer, {"strings_to_formulas": False, "default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows, first_row):
                sheet.write_row(row_index, first_column, row)
    return buffer.getvalue()


def serialize_frame(frame, method):
    """Return the bytes that a Polars `frame` writes with `method`, such as "write_parquet"."""
    buffer = io.BytesIO()
    getattr(frame, method)(buffer)
    return buffer.getvalue()
