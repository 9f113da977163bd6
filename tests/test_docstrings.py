"""Every public name is in the reference, with a complete docstring and an example that runs."""

import dataclasses
import doctest
import importlib
import inspect
import os
from unittest import mock

import matplotlib
import pytest
from matplotlib import pyplot
from numpydoc import docscrape, validate

from entries import entries, public_methods
from manyfit_kernels import available_backends

MODULES = ["manyfit", "manyfit_kernels"]
MODULES += [f"manyfit.{name}" for name in ("base", "embedding", "files", "report")]
PUBLIC = {
    f"{module.__name__}.{name}"
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
    if callable(getattr(module, name))
}
ENTRIES = {name: entry for name, entry in entries().items() if callable(entry)}

# An inherited method is checked once.
METHODS = {
    f"{method.__module__}.{method.__qualname__}": method
    for entry in ENTRIES.values()
    for method in (getattr(entry, name) for name in public_methods(entry))
}
DOCUMENTED = ENTRIES | METHODS

# numpydoc's codes for a docstring that is missing or malformed, and for a summary, a parameter or
# a result that is not described.
FAULTS = {"GL06", "GL07", "GL08", "SS01", "PR01", "PR02", "PR04", "PR07", "PR10", "RT01", "RT03"}


def test_the_reference_lists_every_public_name():
    assert PUBLIC - set(ENTRIES) == set()


def test_every_public_name_has_an_example():
    assert [name for name in sorted(PUBLIC) if ">>> " not in (ENTRIES[name].__doc__ or "")] == []


def described(thing, *sections):
    """The names under some sections of a docstring. One line may give several."""
    parsed = docscrape.NumpyDocString(inspect.getdoc(thing) or "")
    lines = [line for section in sections for line in parsed[section]]
    return {name for line in lines for name in (line.name or line.type).split(", ")}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_docstring_is_complete(name):
    thing = DOCUMENTED[name]
    faults = {code: text for code, text in validate.validate(name)["errors"] if code in FAULTS}
    if inspect.isclass(thing) and not described(thing, "Parameters"):
        # Users do not construct it, so its fields are described as attributes.
        faults.pop("PR01", None)
        if dataclasses.is_dataclass(thing) or hasattr(thing, "_fields"):
            assert set(inspect.signature(thing).parameters) <= described(thing, "Attributes")
    assert faults == {}


@pytest.mark.skipif("c" not in available_backends(), reason="JAX would compile for every example")
@pytest.mark.parametrize(
    "name", [name for name, thing in DOCUMENTED.items() if ">>> " in (thing.__doc__ or "")]
)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    example = doctest.DocTestParser().get_doctest(
        DOCUMENTED[name].__doc__, {"__name__": "example"}, name, None, None
    )
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    )
    report = []
    with mock.patch.dict(os.environ):
        outcome = runner.run(example, out=report.append)
    pyplot.close("all")
    assert not outcome.failed, "".join(report)
