"""The C kernels, through cffi. They take and return NumPy arrays, and release the GIL."""

import importlib
import pkgutil

for _found in pkgutil.iter_modules(__path__):
    _module = importlib.import_module(f"{__name__}.{_found.name}")
    globals().update({name: getattr(_module, name) for name in getattr(_module, "__all__", ())})
