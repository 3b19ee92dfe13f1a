"""`tune`, and the selection of settings by `validation`."""

import pytest

import mdistance as md


def test_tune_selects_the_lowest_error(demo):
    radii = [0.05, 0.5, 3]
    best_index = md.evaluate(demo, md.sweep("mbr", radius=radii))["rmse"].arg_min()
    assert md.tune(demo, md.MBR(), {"radius": radii}).radius == radii[best_index]


def test_tune_keeps_explicit_settings(demo):
    assert md.tune(demo, md.KNN(metric="cosine")).metric == "cosine"


def test_tune_improves_on_the_default_settings(demo):
    model = md.KNN(metric="cosine")
    assert md.evaluate(demo, [md.tune(demo, model), model])["rmse"].arg_min() == 0


def test_validation_selects_an_algorithm_inside_each_fold(demo):
    candidates = md.sweep("mbr", radius=[0.05, 0.55, 0.6, 3])
    absolute_error_sum = 0
    descriptions = set()
    for validated_fold, fold in zip(md.split(demo, 3, validation=True), md.split(demo, 3), strict=True):
        _, (train, validation), test = validated_fold
        best = candidates[md.evaluate(train, candidates, test=validation)["mae"].arg_min()]
        absolute_error_sum += md.evaluate(fold.train, best, test=test)["mae"][0] * len(test)
        descriptions.add(f"radius={best.radius}")
    (row,) = md.evaluate(demo, candidates, folds=3, validation=True, tune_by="mae").to_dicts()
    assert row["mae"] == pytest.approx(absolute_error_sum / len(demo))
    assert set(row["chosen"].split("; ")) == descriptions


def test_validation_set_follows_the_training_set_in_time(shop):
    ((_, (train, validation), _),) = md.split(shop, latest="28d", validation=True)
    assert train.events()["time"].max() < validation.events()["time"].min()


def test_validation_selects_a_ranker_on_the_training_set(shop):
    candidates = md.sweep("item-knn", k=[1, 5, 50])
    ((_, (train, validation), _),) = md.split(shop, latest="28d", validation=True)
    best = candidates[md.evaluate(train, candidates, test=validation, top=5)["mrr"][:3].arg_max()]
    expected_mrr = md.evaluate(shop, best, latest="28d", top=5)["mrr"][0]
    table = md.evaluate(shop, candidates, latest="28d", top=5, validation=True, tune_by="mrr")
    assert table.select("ranker", "chosen", "mrr").row(0) == ("item-knn", f"k={best.k}", expected_mrr)


def test_validated_fold_has_the_complete_training_set(shop):
    (validated_fold,) = md.split(shop, last=1, validation=True)
    (fold,) = md.split(shop, last=1)
    assert validated_fold.train.events().equals(fold.train.events())


def test_validation_gives_each_seed_of_an_algorithm_its_own_row(demo):
    table = md.evaluate(demo, md.sweep("mf", seed=[0, 1], rank=[2, 3], sweeps=4), folds=2, validation=True)
    assert table["seed"].to_list() == [0, 1]
    assert table["chosen"].str.contains(r"^rank=\d(; rank=\d)?$").all()


@pytest.mark.slow
def test_validation_gives_each_seed_of_a_ranker_its_own_row(shop):
    table = md.evaluate(shop, md.sweep("relevance", seed=[0, 1]), last=1, top=5, validation=True)
    assert table.select("ranker", "chosen").rows()[:2] == [("relevance seed=0", None), ("relevance seed=1", None)]


def test_tune_rejects_several_seeds(demo):
    with pytest.raises(md.SettingError, match="never tuned"):
        md.tune(demo, "mf", {"seed": [0, 1]})
