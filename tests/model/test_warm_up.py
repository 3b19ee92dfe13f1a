"""Warming up the kernels of a service."""

import pytest

import mdistance as md
from mdistance.model.warm_up import warm_up_service


class UnfittableRanker(md.Ranker):
    name = "unfittable-ranker"

    def fit_parameters(self, data):
        pytest.fail("The plug-in was fitted on the warm-up data.")


class UnfittablePredictor(md.RatingPredictor):
    name = "unfittable-predictor"

    def fit_parameters(self, data):
        pytest.fail("The plug-in was fitted on the warm-up data.")


def test_warm_up_service_does_not_fit_plugins():
    warm_up_service(UnfittablePredictor(), UnfittableRanker())
