"""Refit small classifiers thousands to millions of times, and say how sure the comparison is.

Start with ``evaluate`` for one model, or ``compare`` for several. Both take manyfit's own models,
such as ``LinearDiscriminant`` and ``LogisticClassifier``, and any of scikit-learn's.
"""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi load on first use, so that --help need not import scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
