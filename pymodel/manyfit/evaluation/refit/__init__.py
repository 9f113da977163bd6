"""Refitting any estimator: manyfit's own, a Pipeline, or another library's."""
