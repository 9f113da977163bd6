"""What every layer shares: tables and batches, the estimator bases, decisions and measures."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["BatchedClassifier", "BatchedModel"]

if TYPE_CHECKING:
    from manyfit.base.estimators import BatchedClassifier, BatchedModel
else:
    # The bases import scikit-learn, which the command line does not need to answer --help.
    def __getattr__(name: str) -> type:
        if name not in __all__:
            raise AttributeError(f"module 'manyfit.base' has no attribute {name!r}")
        return getattr(importlib.import_module("manyfit.base.estimators"), name)
