"""The LaTeX and Markdown tables of a study."""

import pytest

import mdistance as md
from tests.evaluation.helpers import GLOBAL_MEAN, drop_cold_start_rows


@pytest.fixture(scope="module")
def study(demo):
    model_with_markup = md.External(r"a_b & $\x$ |", predict=GLOBAL_MEAN.predict)
    return md.compare(demo, ["baseline", "fused", model_with_markup], reference="baseline", folds=2)


@pytest.fixture
def fused_rmse(study):
    return f"{study.table['rmse'][1]:.4f}"


def test_to_latex_marks_the_best_value_and_its_significance(study, fused_rmse):
    assert rf"fused & \textbf{{{fused_rmse}}}\rlap{{{{*}}{{*}}}}" in study.to_latex()


def test_to_latex_escapes_model_names(study):
    assert r"a\_b \& \$\textbackslash{}x\$ \textbar{} &" in study.to_latex()


def test_to_latex_names_the_reference(study):
    assert "against baseline" in study.to_latex()


def test_to_markdown_marks_the_best_value_and_its_significance(study, fused_rmse):
    assert rf"| fused | **{fused_rmse}** \*\* |" in study.to_markdown("rmse")


def test_to_markdown_shows_only_the_requested_metrics(study):
    assert "MAE" not in study.to_markdown("rmse")


def test_report_escapes_model_names(study):
    assert r"a_b &amp; $\x$ |" in md.report(study).html


@pytest.fixture(scope="module")
def tuned_study(demo):
    models = ["baseline", md.MBR(by="item", fallback="baseline"), "popularity", md.ItemKNN(k=7, shrink=10)]
    return md.compare(demo, models, last=1, top=5, liked=4, validation=True, tune_by="recall")


def test_tuned_ranker_row_shows_its_chosen_settings(tuned_study):
    chosen = tuned_study.ranking.filter(ranker="popularity")["chosen"].item()
    assert f"popularity ({chosen}) &".replace("_", r"\_") in tuned_study.to_latex()


def test_tuned_algorithm_row_shows_its_chosen_settings(tuned_study):
    assert f"| mbr ({tuned_study.table['chosen'][1]}) |" in tuned_study.to_markdown("rmse")


@pytest.mark.parametrize(
    ("metric", "sentence"),
    [
        ("ndcg", "Tuned by validation Recall@5, with the chosen settings shown: popularity, "),
        ("ndcg", "Not tuned: item-knn k=7"),
        ("ndcg", "A like is a rating of at least 4."),
        ("rmse", "Tuned by validation RMSE, with the chosen settings shown: mbr. Not tuned: baseline."),
        ("rmse", "Users in the data: 600."),
    ],
)
def test_caption_states_the_conditions(tuned_study, metric, sentence):
    assert sentence in tuned_study.to_markdown(metric).replace("\\", "")


def test_caption_counts_a_user_once_over_folds(demo):
    options = {"folds": 2, "top": 5}
    user_count = drop_cold_start_rows(md.evaluate(demo, "popularity", per_user=True, **options))["user"].n_unique()
    caption = f"Users evaluated: {user_count}. A like is a rating of at least 3.8."
    assert caption in md.compare(demo, "popularity", **options).to_latex("ndcg")


def test_report_names_the_untuned_rows(tuned_study):
    assert "Not tuned: baseline." in md.report(tuned_study).html
