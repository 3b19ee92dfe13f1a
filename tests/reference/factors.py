"""Matrix factorisation by linear algebra on full vectors. The kernels update one factor at a time."""

import numpy as np


def compute_conditional(ratings, partner_factors, variance_sums, prior_means, prior_precisions, noise_precision):
    """Return the mean and covariance of one row's bias and factors. `partner_factors` has a row for each rating."""
    design = np.column_stack([np.ones(len(ratings)), partner_factors[:, 1:]])
    precision = np.diag(prior_precisions + noise_precision * variance_sums) + noise_precision * design.T @ design
    covariance = np.linalg.inv(precision)
    data_term = noise_precision * design.T @ (ratings - partner_factors[:, 0])
    return covariance @ (prior_precisions * prior_means + data_term), covariance


def predict(parameters, user_ratings, item):
    """Predict `item` for a user with `user_ratings`, `{item: rating}`. Items are rows of `parameters.item_table`."""
    noise_precision, rating_mean, rating_deviation = parameters.arrays["ratings"]
    priors = parameters.arrays["priors"]
    factor_blocks = parameters.item_table[:, 1:].reshape(len(parameters.item_table), len(priors) + 1, -1)
    variances, *segments = factor_blocks.swapaxes(0, 1)
    rated_items = list(user_ratings)
    ratings = (np.array(list(user_ratings.values())) - rating_mean) / rating_deviation
    variance_sums = np.append(0, variances[rated_items, 1:].sum(axis=0))
    predictions = []
    for item_factors, (user_prior, _) in zip(segments, priors, strict=True):
        user_factors, _ = compute_conditional(
            ratings, item_factors[rated_items], variance_sums, *user_prior, noise_precision
        )
        predictions.append(user_factors[0] + item_factors[item, 0] + user_factors[1:] @ item_factors[item, 1:])
    return rating_mean + rating_deviation * np.mean(predictions)
