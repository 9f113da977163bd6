"""The JAX kernels: pure functions that follow their inputs' dtype and compose under jit."""

import importlib
import pkgutil

for _found in pkgutil.iter_modules(__path__):
    _module = importlib.import_module(f"{__name__}.{_found.name}")
    globals().update({name: getattr(_module, name) for name in getattr(_module, "__all__", ())})
