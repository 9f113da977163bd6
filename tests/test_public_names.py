import importlib

import manyfit as mf
from manyfit_kernels import available_backends


def test_the_top_level_offers_what_the_packages_export():
    modules = [importlib.import_module(f"manyfit.{name}") for name in mf._MODULES]
    assert {name for each in modules for name in getattr(each, "__all__", ())} <= set(mf.__all__)
    assert all(getattr(mf, name) is not None for name in mf.__all__)


def test_the_backends_have_the_same_kernels():
    names = [importlib.import_module(f"manyfit_kernels.{b}").__all__ for b in available_backends()]
    assert len({frozenset(each) - {"supported_isas", "use_isa"} for each in names}) == 1
