"""Features of the user's own events with the candidate, which predict repeat consumption."""

import numpy as np

from mdistance.rankers.reasons import BUY_AGAIN
from mdistance.rankers.relevance.features.base import (
    Candidates,
    Feature,
    FeatureColumn,
    FeatureContext,
    FeatureExtractor,
    FeatureParameters,
    QueryHistories,
    RetrievalConfig,
)
from mdistance.utils.arrays import Float64Array

_NO_REPEATS_WEIGHT = -20.0
"""Ranks consumed items last in a model whose training examples, from many users, had no repeat."""


class RepeatFeatures(Feature):
    """A decayed count of the user's events for each repeat decay, and then whether the user has consumed the item."""

    name = "repeats"

    def get_columns(self, config: RetrievalConfig) -> list[FeatureColumn]:
        decays = config.repeat_decays
        counts = [FeatureColumn(decay.format_feature_name("own"), BUY_AGAIN, 3.0 / len(decays)) for decay in decays]
        return [*counts, FeatureColumn("owned", BUY_AGAIN, constant_weight=_NO_REPEATS_WEIGHT)]

    def build_extractor(self, context: FeatureContext, parameters: FeatureParameters) -> FeatureExtractor:
        return _RepeatExtractor()


class _RepeatExtractor(FeatureExtractor):
    def compute_features(self, queries: QueryHistories, candidates: Candidates, out: Float64Array) -> None:
        if np.count_nonzero(candidates.history_entry):
            repeat_counts = candidates.history.repeat_counts
            decay_count = repeat_counts.shape[1]
            out[:decay_count] = repeat_counts.take(candidates.history_entry, axis=0).T
            out[decay_count] = candidates.is_consumed
