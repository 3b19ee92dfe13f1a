"""The features of one model, and the mapping from their columns to the model's inputs by name."""

import pkgutil
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from mdistance.errors import ObsoleteParametersError, SettingError, quote_value
from mdistance.rankers.reasons import REASONS
from mdistance.rankers.relevance import features as registry
from mdistance.rankers.relevance.features.base import Feature, FeatureColumn
from mdistance.rankers.relevance.item_statistics import ItemStatistic
from mdistance.rankers.relevance.retrieval.config import RetrievalConfig
from mdistance.rankers.relevance.retrieval.retriever import list_prior_statistics
from mdistance.utils.arrays import Float64Array


def require_registered(component: str, saved_names: Iterable[str], registered_names: Iterable[str]) -> None:
    """Raise `ObsoleteParametersError` if a saved name is not registered. `component` is a noun, such as "feature"."""
    missing_names = sorted(set(saved_names).difference(registered_names))
    if missing_names:
        noun = component if len(missing_names) == 1 else f"{component}s"
        raise ObsoleteParametersError(
            f"The saved relevance ranker uses the {noun} {', '.join(map(quote_value, missing_names))}, which this "
            "version of mdistance does not have. The model must be fitted again."
        )


def _require_unique(component: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SettingError(f"{count} {component} of relevance have the name {name!r}. Each needs its own name.")


class FeatureSchema:
    """Extractors write consecutive rows of one matrix, in registry order. The model reads those rows by name.

    features: those that compute at least one of the model's columns.
    row_ranges: the rows that each of `features` writes, of `row_count` in all.
    columns: the model's inputs, in the order of its weights.
    statistics: the item statistics that `features` and retrieval read.
    """

    def __init__(self, config: RetrievalConfig, column_names: Sequence[str] | None = None) -> None:
        """`column_names` are those of a saved model. None selects every registered column that applies to `config`."""
        self.config = config
        registered = _load_registered_features(config)
        column_by_name = {column.name: column for _, columns in registered for column in columns}
        if column_names is None:
            column_names = list(column_by_name)
        require_registered("feature", column_names, column_by_name)
        self.columns = [column_by_name[name] for name in column_names]

        self.features: list[Feature] = []
        self.row_ranges: list[slice] = []
        row_names: list[str] = []
        for feature, columns in registered:
            names = [column.name for column in columns]
            if not set(names).isdisjoint(column_names):
                self.features.append(feature)
                self.row_ranges.append(slice(len(row_names), len(row_names) + len(names)))
                row_names += names
        self.row_count = len(row_names)
        self._model_rows = None
        if row_names != list(column_names):
            self._model_rows = np.array([row_names.index(name) for name in column_names])

        statistics = [statistic for feature in self.features for statistic in feature.get_item_statistics(config)]
        self.statistics: list[ItemStatistic] = list(dict.fromkeys([*statistics, *list_prior_statistics(config)]))
        _require_unique("item statistics", (statistic.name for statistic in self.statistics))

    def select_model_rows(self, matrix: Float64Array) -> Float64Array:
        """Return the rows of the extractors' `matrix` that the model has weights for, in the order of `columns`."""
        return matrix if self._model_rows is None else matrix[self._model_rows]


def _load_registered_features(config: RetrievalConfig) -> list[tuple[Feature, Sequence[FeatureColumn]]]:
    """Instantiate every registered feature, and check its columns for `config`."""
    features: list[Feature] = [pkgutil.resolve_name(path)() for path in registry.FEATURES]
    registered = [(feature, feature.get_columns(config)) for feature in features]
    all_columns = [column for _, columns in registered for column in columns]
    _require_unique("features", (feature.name for feature in features))
    _require_unique("feature columns", (column.name for column in all_columns))
    for feature in features:
        if ":" in feature.name:
            raise SettingError(f"The feature name {feature.name!r} must not contain a colon.")
    for column in all_columns:
        if column.reason is not None and column.reason not in REASONS:
            raise SettingError(
                f"The feature {column.name!r} has the reason {column.reason!r}. "
                f"Use None or one of: {', '.join(REASONS)}."
            )
    return registered
