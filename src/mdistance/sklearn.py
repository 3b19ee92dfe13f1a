"""A scikit-learn regressor whose X is two columns: user and item."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mdistance.algorithms import ALGORITHMS, DEFAULT, Algorithm
from mdistance.arrays import Floats
from mdistance.errors import DataError, quoted, require_extra
from mdistance.reading.columns.names import PAIRS, are_automatic, named_as
from mdistance.reading.options import Data, ReadOptions
from mdistance.reading.read import read_columns, read_ratings

require_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402


class Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Any algorithm as an estimator. Its settings are the parameters `algorithm__radius`, `algorithm__k` and so on.

    Declare `scale` so that every fold has the same one.
    """

    def __init__(self, algorithm: Algorithm | str = DEFAULT, scale: tuple[float, float] | None = None) -> None:
        self.algorithm = algorithm
        self.scale = scale

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        settings = ALGORITHMS.resolve(self.algorithm).settings if deep else {}
        return {**super().get_params(deep), **{f"algorithm__{name}": value for name, value in settings.items()}}

    def set_params(self, **params: Any) -> Self:
        nested = [name for name in params if name.startswith("algorithm__")]
        settings = {name.removeprefix("algorithm__"): params.pop(name) for name in nested}
        super().set_params(**params)
        if settings:
            self.algorithm = ALGORITHMS.resolve(self.algorithm).with_settings(**settings)
        return self

    def fit(self, X: Data, y: ArrayLike) -> Self:
        names = [str(name) for name in getattr(X, "columns", ())]
        is_named = any(named_as(role, names, ReadOptions()) for role in PAIRS)
        found = [named_as(role, names, ReadOptions()) for role in PAIRS] if is_named else [[0], [1]]
        if len(names) == len(PAIRS):  # If one is named, the other is the one that is left.
            found = [own or [1 - other[0]] for own, other in zip(found, reversed(found), strict=True)]
        if any(len(columns) != 1 for columns in found):
            raise DataError("X needs one column of users and one of items. Name them user and item.")
        self._columns = found[0][0], found[1][0]
        self.__dict__.pop("feature_names_in_", None)
        if names and all(isinstance(name, str) for name in X.columns):  # type: ignore[union-attr]
            self.feature_names_in_ = np.array(names, object)
        pairs, values = self._pairs(X), np.ravel(y)
        if len(values) != len(pairs):
            raise DataError(f"X has {len(pairs):,} rows but y has {len(values):,}.")
        self.model_ = ALGORITHMS.resolve(self.algorithm).fit(
            read_ratings({**pairs.to_dict(), "rating": values}, scale=self.scale)
        )
        self.n_features_in_ = len(names) or len(PAIRS)
        return self

    def predict(self, X: Data) -> Floats:
        check_is_fitted(self)
        pairs = self._pairs(X)
        return self.model_.predict(pairs["user"], pairs["item"])["prediction"].to_numpy(writable=True)

    def _pairs(self, table: Any) -> Any:
        """By the names that the columns had in `fit`; or, where either table has none, by their places."""
        names, places = [str(name) for name in getattr(table, "columns", ())], self._columns
        if hasattr(self, "feature_names_in_") and names and not are_automatic(names):
            wanted = [self.feature_names_in_[place] for place in places]
            if not set(wanted) <= set(names):
                raise DataError(f"X must have the columns {' and '.join(map(quoted, wanted))}, as it had in fit.")
            places = names.index(wanted[0]), names.index(wanted[1])
        elif all(usual := [named_as(role, names, ReadOptions()) for role in PAIRS]):
            places = usual[0][0], usual[1][0]
        table = table.reset_index(drop=True) if hasattr(table, "iloc") else table
        return read_columns(table, user_column=places[0] + 1, item_column=places[1] + 1)
