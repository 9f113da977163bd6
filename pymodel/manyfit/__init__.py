"""Refit small classifiers thousands to millions of times, and say how sure the comparison is."""

import importlib
from importlib.util import find_spec
from typing import Any

__version__ = "0.1.0"

_PACKAGES = (
    "discriminant",
    "nonparametric",
    "evaluation",
    "neural",
    "patterns",
    "studies",
    "storage",
)


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line can answer --help without scikit-learn.
    if not name.startswith("_") and not find_spec(f"manyfit.{name}"):
        for package in _PACKAGES:
            if find_spec(f"manyfit.{package}"):
                module = importlib.import_module(f"manyfit.{package}")
                if name in getattr(module, "__all__", ()):
                    return getattr(module, name)
    raise AttributeError(f"module 'manyfit' has no attribute {name!r}")
