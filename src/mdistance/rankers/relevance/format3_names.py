"""The names that model files of format 3 do not store: a frozen record of the order in which they hold their weights.

It describes files that exist, so it must not change when a feature is added, removed or reordered. That is why it
refers to no registry.
"""

from mdistance.rankers.relevance.capabilities import DatasetCapabilities


def list_format3_names(capabilities: DatasetCapabilities) -> dict[str, tuple[str, ...]]:
    """Return the lists of names, under the keys that later formats store them with."""

    def select_names(condition: bool, *names: str) -> tuple[str, ...]:
        return names if condition else ()

    def add_suffixes(prefixes: tuple[str, ...], decays: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(prefix if decay == "uniform" else f"{prefix}, {decay}" for prefix in prefixes for decay in decays)

    has_order = capabilities.has_order
    has_times = capabilities.has_times
    has_ratings = capabilities.has_ratings
    channels = (
        "ridge",
        "audience",
        *select_names(not has_order, "walk"),
        *select_names(has_ratings, "taste"),
        *select_names(has_order, "next", "soon", "before"),
        *select_names(capabilities.has_baskets, "together"),
    )
    visit_decays = ("uniform", *select_names(has_order, "last visit", "last few visits", "fading"))
    history_decays = (*visit_decays, *select_names(has_ratings, "likes only"))
    repeat_decays = (*visit_decays, *select_names(has_times, "last weeks", "last months"))
    statistics = ("visits", *select_names(has_times, "this week", "this month"))
    features = (
        *add_suffixes((*channels, "attributes"), history_decays),
        "ridge, two hops",
        "audience, two hops",
        *select_names(has_order, "soon, two hops"),
        "likes",
        *select_names(has_ratings, "raters"),
        *statistics,
        "length of history",
        "popularity of history",
        *select_names(has_times, "idle days"),
        *add_suffixes(("own",), repeat_decays),
        "owned",
    )
    return {
        "feature_names": features,
        "channel_names": channels,
        "history_decay_names": history_decays,
        "repeat_decay_names": repeat_decays,
        "item_statistic_names": statistics,
    }
