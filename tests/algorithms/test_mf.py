"""Bayesian matrix factorisation, against closed-form posteriors and planted factors."""

from types import SimpleNamespace

import numpy as np
import pytest

import mdistance as md
from mdistance.algorithms.mf import kernels
from mdistance.utils.arrays import build_csr
from tests.algorithms.helpers import assert_frames_close, match_approximately
from tests.reference import factors as reference


@pytest.fixture(scope="module")
def chains():
    """Many independent Gibbs chains for one row with seven ratings, after twelve sweeps."""
    chain_count = 20_000
    generator = np.random.default_rng(0)
    partner_factors = generator.normal(0, 0.7, (7, 3))
    ratings = generator.normal(0, 1, 7)
    hyperparameters = kernels.Hyperparameters(np.array([0.3, -0.2, 0]), np.array([2.0, 3, 4]), 1.5, 0.0, 1.0)
    partners = np.tile(np.arange(7, dtype=np.uint32), chain_count)
    rows = build_csr(np.full(chain_count, 7), partners, np.tile(ratings, chain_count))
    factors = np.zeros((chain_count, 3))
    mean_sums = np.zeros((chain_count, 3))
    squared_errors = np.zeros(chain_count)
    for _ in range(12):
        draws = generator.standard_normal(factors.shape)
        workspace = kernels.allocate_row_workspace(3, 7)
        kernels.sample_rows(
            rows,
            0,
            chain_count,
            partner_factors,
            np.ones(7, bool),
            hyperparameters,
            draws,
            factors,
            mean_sums,
            squared_errors,
            workspace,
        )
    return SimpleNamespace(
        ratings=ratings,
        partner_factors=partner_factors,
        hyperparameters=hyperparameters,
        factors=factors,
        squared_errors=squared_errors,
    )


def test_sample_rows_draws_from_conditional_distribution(chains):
    prior_means, prior_precisions, noise_precision, _, _ = chains.hyperparameters
    mean, covariance = reference.compute_conditional(
        chains.ratings, chains.partner_factors, 0, prior_means, prior_precisions, noise_precision
    )
    assert chains.factors.mean(axis=0) == pytest.approx(mean, abs=0.01)
    assert np.cov(chains.factors.T) == pytest.approx(covariance, abs=0.005)


def test_sample_rows_reports_squared_errors(chains):
    row_factors = chains.factors[0]
    predictions = chains.partner_factors[:, 0] + row_factors[0] + chains.partner_factors[:, 1:] @ row_factors[1:]
    assert chains.squared_errors[0] == match_approximately(np.square(chains.ratings - predictions).sum())


@pytest.fixture(scope="module")
def planted():
    """A matrix of rank 2 plus a constant, and noisy ratings of 40% of its cells."""
    generator = np.random.default_rng(1)
    matrix = 10 + generator.normal(0, 1, (150, 2)) @ generator.normal(0, 1, (2, 80))
    users, items = np.nonzero(generator.random(matrix.shape) < 0.4)
    values = matrix[users, items] + generator.normal(0, 0.3, len(users))
    ratings = md.read_ratings({"user": users, "item": items, "rating": values}, scale=(-9, 29))
    return SimpleNamespace(matrix=matrix, ratings=ratings)


def test_mf_prediction_equals_reference(planted):
    model = md.MF(rank=4).fit(planted.ratings)
    parameters = md.MF(rank=4).train_model(planted.ratings)
    for label in range(10):
        expected = reference.predict(parameters, model.ratings_of(label), label)
        assert model.predict_one(label, label).prediction == pytest.approx(expected, abs=0.02)


def test_mf_recovers_planted_matrix(planted):
    predictions = md.MF(rank=4).fit(planted.ratings).predict(*np.nonzero(planted.matrix))["prediction"].to_numpy()
    assert np.sqrt(np.square(predictions - planted.matrix.ravel()).mean()) < 0.2


def test_mf_folds_in_anonymous_user_like_stored_user(demo_subset):
    model = md.MF().fit(demo_subset, ranker="ridge")
    assert_frames_close(model.recommend_for(model.ratings_of(7)).drop("user"), model.recommend(7).drop("user"))
