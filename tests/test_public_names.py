import importlib

from embedding.processes import python

import manyfit as mf
from manyfit_kernels import available_backends


def test_the_top_level_offers_what_the_packages_export():
    packages = {getattr(getattr(mf, name), "__module__", "manyfit") for name in mf.__all__}
    packages |= {name.rpartition(".")[0] for name in packages} - {"", "manyfit"}
    exported = [getattr(importlib.import_module(name), "__all__", ()) for name in packages]
    assert set().union(*exported) == set(mf.__all__)


def test_the_pictures_and_files_need_no_import_of_their_own():
    python("-c", "import manyfit as mf; mf.report.plot_errors, mf.files.read_table")


def test_the_backends_have_the_same_kernels():
    names = [importlib.import_module(f"manyfit_kernels.{b}").__all__ for b in available_backends()]
    assert len({frozenset(each) - {"supported_isas", "use_isa"} for each in names}) == 1
