"""`Model.hidden`."""

import threading

import pytest

from mdistance.model import hidden_items
from tests.model.helpers import get_items


def test_hidden_item_is_not_recommended(model):
    top_item = model.recommend(1)["item"][0]
    model.hidden.add(top_item)
    assert top_item not in model.recommend(n=50)["item"]


def test_hidden_item_is_not_listed_as_similar(model):
    first_item, second_item = model.recommend(1, 2)["item"]
    model.hidden.add(first_item)
    assert first_item not in model.similar(second_item, 500)["item"]


def test_hidden_ids_are_looked_up_only_once(model, monkeypatch):
    first_item, second_item = model.recommend(1, 2)["item"]
    model.hidden |= {str(first_item), *range(1000, 11_000)}
    model.recommend(1)
    monkeypatch.setattr(hidden_items, "normalize_id", None)
    assert get_items(model.recommend(1, 1)) == [second_item]


def test_hidden_applies_to_items_that_are_added_later(model):
    model.hidden |= {"hidden item", *range(1000, 11_000)}
    model.recommend(1)
    model.rate([(2, "visible item", 5)])
    assert "visible item" in model.recommend(1, 999)["item"]
    model.rate([(2, "hidden item", 5)])
    assert "hidden item" not in model.recommend(1, 999)["item"]


@pytest.mark.parametrize("unhide", [lambda hidden, item: hidden.clear(), lambda hidden, item: hidden.discard(item)])
def test_unhidden_item_is_listed_again(model, unhide):
    top_item = model.recommend(1)["item"][0]
    model.hidden |= {top_item, "unknown"}
    model.recommend(1)
    unhide(model.hidden, top_item)
    assert get_items(model.recommend(1, 1)) == [top_item]


def test_hidden_can_be_modified_during_reads(model):
    def add_items():
        for item in range(30_000):
            model.hidden.add(-item)

    top_item = model.recommend(1)["item"][0]
    model.hidden.add(top_item)
    thread = threading.Thread(target=add_items)
    thread.start()
    while thread.is_alive():
        assert top_item not in model.recommend(1)["item"]


@pytest.mark.parametrize(("added", "removed"), [(7, "7"), ("7", 7), (" 7", 7.0)])
@pytest.mark.parametrize(
    "remove_id",
    [
        lambda hidden, item: hidden.discard(item),
        lambda hidden, item: hidden.remove(item),
        lambda hidden, item: hidden.difference_update([item]),
        lambda hidden, item: hidden.__isub__({item}),
        lambda hidden, item: hidden.__ixor__({item}),
    ],
)
def test_spellings_of_an_id_are_one_element(added, removed, remove_id):
    hidden = hidden_items.HiddenItems()
    hidden.add(added)
    assert removed in hidden
    remove_id(hidden, removed)
    assert not hidden


def test_difference_normalizes_ids():
    assert hidden_items.HiddenItems([7, 8]) - {"7"} == {8}


def test_invalid_id_is_not_an_element():
    assert None not in hidden_items.HiddenItems([7])
