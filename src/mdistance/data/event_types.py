"""Event types, such as a view or a return, and their weights.

In implicit data, the *value* of an event is the weight of its type: above 0 for positive feedback (a "like"), below
0 for negative feedback (a "dislike"), and 0 for a return, which reverses earlier positive feedback.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mdistance.data.known_exports import KNOWN_EXPORTS
from mdistance.errors import DataError, make_setting_error, quote_value
from mdistance.messages import Option

PURCHASE, CART, WISH, VIEW = range(4)
"""Groups of event types. A return prefers an event of its own group, so a refund reverses a purchase, not a view."""
DISLIKE = "dislike"
RATING_EVENT_TYPES = ("rating", "rate", "rated", "review")
"""The types of an event whose value is a rating. They have no default weight."""

_MAX_WEIGHT = 1e6
_MAX_LISTED_TYPES = 12
_EXAMPLE_WEIGHTS = "view=0.2,purchase=1"


class _DefaultType(NamedTuple):
    weight: float
    group: int


_IMPRESSION = _DefaultType(0.0, VIEW)
"""The item was only displayed, which says nothing about the user, so the event is ignored."""
_SYNONYMS = {
    _DefaultType(0.2, VIEW): "view viewed pageview productview viewitem detailview pv click clicked productclick"
    " itemview viewproduct viewedproduct viewcontent productdetail detailpageview detail open opened tap visit",
    _DefaultType(0.5, CART): "cart addtocart addedtocart addcart cartadd addtobasket addtobag checkout startedcheckout"
    " startcheckout initiatecheckout productaddedtocart",
    _DefaultType(0.5, WISH): "wishlist wish addtowishlist addedtowishlist fav favorite favourite bookmark bookmarked"
    " save saved share follow comment collect addtolist watchlist",
    _DefaultType(1.0, PURCHASE): "purchase purchased buy bought order ordered sale transaction like liked"
    " orderedproduct placedorder purchasecomplete checkoutcompleted conversion watched play played listen listened"
    " stream download install subscribe love upvote thumbsup",
    _DefaultType(-1.0, PURCHASE): "dislike disliked downvote thumbsdown notinterested",
    _DefaultType(0.0, PURCHASE): "return returned refund refunded cancel canceled cancelled cancellation",
    _DefaultType(0.0, CART): "removefromcart removedfromcart cartremove removefrombasket productremovedfromcart",
    _DefaultType(0.0, WISH): "removefromwishlist removedfromwishlist unfavorite unfavourite unbookmark",
    _IMPRESSION: "impression impressions productimpression",
}


def normalize_event_type(value: object) -> str | None:
    """Return the normal form of an event type, such as `add_to_cart` for `Add to Cart`, or None if it is empty."""
    text = "" if value is None else str(value).strip().casefold()
    return re.sub(r"[\s_]+|(?<=\w)-", "_", text) or None


def _build_default_types() -> dict[str, _DefaultType]:
    """Return the standard types and those of `KNOWN_EXPORTS`, by normalized name without its underscores."""
    default_types = {name: default for default, names in _SYNONYMS.items() for name in names.split()}
    for export in KNOWN_EXPORTS:
        for standard_name, names in export.event_types.items():
            keys = re.sub("[ _]", "", names.casefold()).split("|")
            default_types |= dict.fromkeys(keys, default_types[standard_name.replace("_", "")])
    return default_types


_DEFAULT_TYPES = _build_default_types()


@dataclass(frozen=True)
class EventTypeWeights:
    """The default weight of each event type, with the user's `overrides`. Methods take normalized names."""

    overrides: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_option(cls, events: Mapping[Any, float] | str | EventTypeWeights | None) -> EventTypeWeights:
        """Parse the option `events`: text such as `view=0.2,purchase=1`, or the equivalent mapping."""
        if isinstance(events, EventTypeWeights):
            return events
        try:
            entries = [entry.rsplit("=", 1) for entry in events.split(",")] if isinstance(events, str) else events
            weights = dict(entries or {})
            overrides = {normalize_event_type(name) or "": float(weight) for name, weight in weights.items()}
        except (TypeError, ValueError):
            pass
        else:
            if "" not in overrides and all(abs(weight) <= _MAX_WEIGHT for weight in overrides.values()):
                return cls(overrides)
        raise make_setting_error(
            "events", f"must give each event type a weight, like {_EXAMPLE_WEIGHTS}; not {quote_value(events)}."
        )

    def is_ignored(self, name: str | None) -> bool:
        """Return whether events of this type are dropped. An override of 0 means that, and not a return."""
        if name is None:
            return False
        if name in self.overrides:
            return self.overrides[name] == 0
        return _DEFAULT_TYPES.get(name.replace("_", "")) == _IMPRESSION

    def has_weight(self, name: str) -> bool:
        return name in self.overrides or name.replace("_", "") in _DEFAULT_TYPES

    def get_weight(self, name: str | None) -> float:
        """Return the weight of an event type. An event without a type has the largest weight of all."""
        if name is None:
            purchase_weight = self.overrides.get("purchase") or 1.0
            return max(purchase_weight, *self.overrides.values(), 0.0) or 1.0
        if name in self.overrides:
            return self.overrides[name]
        return _DEFAULT_TYPES[name.replace("_", "")].weight

    def get_group(self, name: str | None) -> int:
        default = _DEFAULT_TYPES.get((name or "").replace("_", ""))
        return default.group if default else PURCHASE

    def require_weights(self, names: Iterable[str], location: str) -> None:
        """Raise an error that starts with `location` if any of `names` has neither a default nor an override."""
        all_names = list(names)
        for name in all_names:
            if self.has_weight(name):
                continue
            name_list = ", ".join(map(quote_value, all_names[:_MAX_LISTED_TYPES]))
            if len(all_names) > _MAX_LISTED_TYPES:
                name_list += ", ..."
            raise DataError(
                f"{location}: the event type {quote_value(name)} has no weight; the types found are {name_list}. ",
                "Give weights like ",
                Option("events", _EXAMPLE_WEIGHTS),
                ", where 0 ignores a type; or pass ",
                Option("event_column", "none"),
                ".",
                parameter="event",
            )

    def describe_weights(self, names: Iterable[str]) -> str:
        """Return the weights of `names` as `mdistance inspect` prints them."""
        return ", ".join(f"{name}={self._format_weight(name)}" for name in names)

    def _format_weight(self, name: str) -> str:
        if self.is_ignored(name):
            return "ignored"
        weight = self.get_weight(name)
        return "takes back" if weight == 0 else f"{weight:g}"


def apply_quantity(value: Any, group: Any, quantity: Any) -> tuple[Any, Any]:
    """Return an event's value after its quantity (NaN for none) is applied, and whether to keep the event.

    Positive feedback with a negative quantity is a return, so its value becomes 0. A purchase of 0 units is dropped.
    The arguments are all scalars or all arrays, so negation is written `1 - x`, which works on both.
    """
    is_positive = value > 0
    is_return = is_positive & (quantity < 0)
    is_empty_purchase = is_positive & (group == PURCHASE) & (quantity == 0)
    return value * (1 - is_return), (1 - is_empty_purchase) > 0
