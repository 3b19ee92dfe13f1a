"""Offline evaluation: splitters, metrics, evaluators, significance tests, tuning and external models.

`api` holds the public functions. Each builds an `EvaluationOptions`, from which `Comparison` resolves the models and
the `Splitter`. `rating_evaluator` then measures prediction errors, and `ranking_evaluator` measures top-N lists.
"""
