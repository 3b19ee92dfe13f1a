"""A predicted rating decomposed into its base and the contributions of its neighbours."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mdistance.algorithms.engine import PredictionExplanation
from mdistance.data.id_map import IdMap
from mdistance.data.ids import Id
from mdistance.io.schema.time_parsing import TimeLike, parse_time_option
from mdistance.model.columns import build_title_column
from mdistance.model.prediction import predict_pair
from mdistance.model.state import ModelState
from mdistance.utils.fork_safety import require_polars_threads

_TIE_DECIMALS = 9
"""Weights and similarities that agree to this many decimals are ties, so rounding errors do not decide the order."""


@dataclass(frozen=True, eq=False)
class Explanation:
    """`base` plus the neighbours' contributions is `unclipped`. Clipped to the scale, that is `prediction`."""

    user: Id
    item: Id
    prediction: float
    fallback: str | None
    base: float
    base_terms: dict[str, float]
    """The terms of `base`, if it has any: those of the baseline, or the share of each member of the stack."""
    neighbors: pl.DataFrame
    """item (or user), [title], distance or similarity, weight, rating and contribution, by descending weight."""

    @property
    def unclipped(self) -> float:
        return self.base + float(self.neighbors["contribution"].sum())

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"unclipped": self.unclipped, "neighbors": self.neighbors.to_dicts()}

    def headline(self) -> str:
        """Return a one-line summary: the prediction as the sum of its base and its neighbours."""
        formula = f"base {self.base:.3f}"
        if self.base_terms:
            terms = ", ".join(f"{name} {value:.3f}" for name, value in self.base_terms.items())
            formula += f" ({terms})"
        if len(self.neighbors):
            formula += f" {self.unclipped - self.base:+.3f} from {len(self.neighbors)} neighbours"
        notes = [self.fallback] if self.fallback else []
        if abs(self.unclipped - self.prediction) > 1e-9:
            notes.append("clipped to the scale")
        return f"User {self.user}, item {self.item}: {self.prediction:.3f} = " + "; ".join([formula, *notes])

    def __repr__(self) -> str:
        return f"{self.headline()}\n{self.neighbors}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.headline())}</p>{self.neighbors._repr_html_()}"


def explain_prediction(state: ModelState, user: Id, item: Id, at: TimeLike) -> Explanation:
    require_polars_threads()
    prediction = predict_pair(state, user, item, at)
    predictor = state.predictor.get_value()
    users = state.matrix.users.ids
    items = state.matrix.items.ids
    time = None if at is None else parse_time_option("at", at)
    details = predictor.explain(users.get_index(user), items.get_index(item), time)

    role, ids = ("user", users) if predictor.is_user_based else ("item", items)
    order = _sort_neighbors(details, ids)
    neighbors = details.neighbors[order]
    columns: dict[str, Any] = {role: ids.gather_ids(neighbors)}
    if state.source.titles and role == "item":
        columns["title"] = build_title_column(ids, state.source.titles, neighbors).to_series()
    numeric_columns = {
        **details.score_columns,
        "weight": details.weights,
        "rating": details.ratings,
        "contribution": details.contributions,
    }
    columns |= {name: values[order] for name, values in numeric_columns.items()}
    return Explanation(
        user=prediction.user,
        item=prediction.item,
        prediction=prediction.prediction,
        fallback=prediction.fallback,
        base=details.base,
        base_terms=details.base_terms or {},
        neighbors=pl.DataFrame(columns),
    )


def _sort_neighbors(details: PredictionExplanation, ids: IdMap) -> np.ndarray:
    """Return the order of the neighbours: by descending weight, then nearest first, then by id."""
    distances: list[Any] = [
        (values if name == "distance" else -values).round(_TIE_DECIMALS)
        for name, values in details.score_columns.items()
    ]
    return np.lexsort((ids.sort_ranks[details.neighbors], *distances, -details.weights.round(_TIE_DECIMALS)))
