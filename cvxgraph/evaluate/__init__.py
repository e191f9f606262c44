"""Evaluation of estimators: simulation, metrics, comparisons, resampling and edge tests."""
