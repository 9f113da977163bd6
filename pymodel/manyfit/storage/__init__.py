"""Saved models and results: a versioned zip of JSON and arrays, with no pickle in it."""

from manyfit.storage.archive import load, save

__all__ = ["load", "save"]
