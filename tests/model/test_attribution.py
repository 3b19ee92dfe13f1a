"""`why`."""

import pytest

import mdistance as md


def test_why_rejects_unknown_item():
    with pytest.raises(md.DataError, match="no event and no catalogue") as error:
        md.Relevance().fit([(1, 1, 5), (1, 2, 4)]).why(1, 9)
    assert error.value.parameter == "item"


def test_why_returns_score_as_only_contribution_of_ranker_without_features(model):
    item, score = model.recommend(1).select("item", "score").row(0)
    assert model.why(1, item).select("signal", "contribution").rows() == [("ridge", pytest.approx(score))]
