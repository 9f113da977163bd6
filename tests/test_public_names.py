import importlib

import manyfit as mf
from manyfit_kernels import available_backends


def test_the_top_level_offers_what_the_packages_export():
    exported = [importlib.import_module(f"manyfit.{name}").__all__ for name in mf._PACKAGES]
    assert sorted(name for names in exported for name in names) == mf.__all__
    assert all(getattr(mf, name) is not None for name in mf.__all__)


def test_the_backends_have_the_same_kernels():
    names = [importlib.import_module(f"manyfit_kernels.{b}").__all__ for b in available_backends()]
    assert len({frozenset(each) - {"supported_isas", "use_isa"} for each in names}) == 1
