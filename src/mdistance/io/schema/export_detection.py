"""Recognition of a well-known export by its header, and the lookup of its columns."""

from collections.abc import Sequence

from mdistance.data.known_exports import KNOWN_EXPORTS, KnownExport
from mdistance.io.schema.column_names import normalize_column_name


def find_known_export(header: Sequence[str] | None) -> KnownExport | None:
    """Return the first export whose whole signature is in `header`, or None."""
    exact_names = set(header or ())
    normalized_names = set(map(normalize_column_name, exact_names))

    def has_column(name: str) -> bool:
        return name in exact_names if name.isupper() else normalize_column_name(name) in normalized_names

    for export in KNOWN_EXPORTS:
        if all(any(map(has_column, names.split("|"))) for names in export.signature):
            return export
    return None


def list_export_columns(export: KnownExport, role: str, header: Sequence[str]) -> list[int]:
    """Return the indices of the columns of `header` that `export` names for `role`, best first."""
    if role not in export.columns:
        return []
    normalized_header = list(map(normalize_column_name, header))
    names = map(normalize_column_name, export.columns[role].split("|"))
    return list(dict.fromkeys(normalized_header.index(name) for name in names if name in normalized_header))
