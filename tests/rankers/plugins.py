"""Plug-in rankers with reference formulas, which the contract tests run in addition to the built-in rankers."""

import numpy as np

import mdistance as md
from tests.reference.algorithms import get_user_ratings
from tests.reference.rankers import DAY, list_items


class UserOverlap(md.Ranker):
    """Each training user votes for their likes, weighted by the overlap with the query. Everything is sparse."""

    name = "user-overlap"
    power: int = md.parameter(1, help="The exponent of the overlap.", minimum=1, maximum=3)

    def fit_parameters(self, data):
        return {"interactions": data.interactions}

    def score_items(self, parameters, queries):
        interactions = parameters["interactions"]
        return (queries.history @ interactions.T).power(self.power) @ interactions


def build_user_overlap_scorer(dataset, power):
    def get_likes(user):
        return {
            item: dataset.get_strength(value) for item, value in get_user_ratings(dataset.pair_values, user).items()
        }

    def score_user(user):
        history = get_likes(user)
        scores = dict.fromkeys(list_items(dataset), 0)
        for neighbor in {neighbor for neighbor, _ in dataset.pair_values}:
            likes = get_likes(neighbor)
            overlap = sum(weight * history.get(item, 0) for item, weight in likes.items())
            for item, weight in likes.items():
                scores[item] += overlap**power * weight
        return {item: score for item, score in scores.items() if score}, None

    return score_user


class RecentEvents(md.Ranker):
    """The query's own events, decayed from its latest one, plus a multiple of popularity. Everything is dense."""

    name = "recent-events"
    prior: float = md.parameter(0.5, help="The weight of popularity.", minimum=0)

    def fit_parameters(self, data):
        events = data.events
        return {"counts": np.bincount(events.item, events.weight, len(data.item_ids))}

    def score_items(self, parameters, queries):
        events = queries.events
        ages = np.nan_to_num(events.time[events.offsets[events.user + 1] - 1] - events.time)
        scores = np.tile(self.prior * parameters["counts"], (len(queries), 1))
        np.add.at(scores, (events.user, events.item), events.weight * 0.5 ** (ages / DAY))
        return scores


def build_recent_events_scorer(dataset, prior):
    items = list_items(dataset)
    events = [event for event in dataset.session_events if event[1] in items]

    def score_user(user):
        latest_time = max((time for event_user, _, _, time, _ in events if event_user == user), default=0)
        scores = dict.fromkeys(items, 0)
        for event_user, item, value, time, _ in events:
            decay = 0.5 ** ((latest_time - time) / DAY) if event_user == user else 0
            scores[item] += dataset.get_strength(value) * (prior + decay)
        return scores if any(scores.values()) else {}, None

    return score_user


PLUGIN_CLASSES = {UserOverlap.name: UserOverlap, RecentEvents.name: RecentEvents}
PLUGIN_FORMULAS = {UserOverlap.name: build_user_overlap_scorer, RecentEvents.name: build_recent_events_scorer}
