"""Checks that a second table, such as a test set, uses the ids of the training data, and not `u17` for `17`."""

import polars as pl

from mdistance.data.id_map import IdMap
from mdistance.errors import DataError, quote_value

_FORMAT_REPLACEMENTS = ((r"^0\d+$", "0#"), (r"\p{Ll}+", "a"), (r"\p{Lu}+", "A"), (r"\d+", "9"))


def build_id_mismatch_error(name: str, role: str, labels: pl.Series, id_map: IdMap) -> DataError:
    """Return the error for the table `name`, none of whose `labels` is in `id_map`."""
    example = f"it has {quote_value(labels[0])}" if len(labels) else "it is empty"
    return DataError(
        f"{name}: none of its {role}s is in the data; {example}, where the data has {quote_value(id_map.labels[0])}. "
        "Spell the ids the same way in both, and check which column is which.",
        parameter=role,
    )


def check_pairs_match(name: str, users: pl.Series, items: pl.Series, user_map: IdMap, item_map: IdMap) -> None:
    """Raise an error if the `users` or the `items` of the table `name` appear to be from another data set.

    A single unknown pair is accepted. So are all-new users, or all-new items, in the same format as the known ones.
    """
    unmatched_roles = {
        role: (labels, id_map)
        for role, labels, id_map in (("user", users.drop_nulls(), user_map), ("item", items, item_map))
        if len(labels) and len(id_map) and (id_map.get_indices(labels) == id_map.unknown_index).all()
    }
    has_several_pairs = len(users) > 1 or len(items) > 1
    for role, (labels, id_map) in unmatched_roles.items():
        if len(unmatched_roles) == 2 and has_several_pairs:
            raise build_id_mismatch_error(name, role, labels, id_map)
        if labels.n_unique() > 1 and _get_id_formats(labels).isdisjoint(_get_id_formats(id_map.labels)):
            raise build_id_mismatch_error(name, role, labels, id_map)


def _get_id_formats(labels: pl.Series) -> set[str]:
    """Reduce ids to their character classes: `17` gives `9`, `017` gives `9#`, `u17` gives `a9`, `U17` gives `A9`."""
    formats = labels.unique().drop_nulls().cast(pl.String)
    for pattern, replacement in _FORMAT_REPLACEMENTS:
        formats = formats.str.replace_all(pattern, replacement)
    return set(formats.unique())
