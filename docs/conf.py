"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so that a relative link to the README or to an example
means the same in the site as it does in the repository.
"""

import re
import sys
from pathlib import Path

from numpydoc.docscrape_sphinx import SphinxClassDoc, SphinxDocString

sys.path.insert(0, str(Path(__file__).parent))
import manyfit
from entries import DOCS, entries, public_methods

ENTRIES = entries()

project, release = "manyfit", manyfit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build", "dist", "docs/templates"]
templates_path = [str(DOCS / "templates")]
default_role = "py:obj"
myst_heading_anchors = 4
smartquotes = False  # The quotes around a setting such as "auto" are Python's.

html_theme = "furo"
html_title = f"manyfit {release}"
html_show_copyright = html_copy_source = False

autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"
autosummary_context = {"shown": {name: public_methods(each) for name, each in ENTRIES.items()}}
# Windows and macOS would take the pages of `Scan` and `scan` for one file.
autosummary_filename_map = {
    f"manyfit.{name}": f"manyfit.{name}-class"
    for name in manyfit.__all__
    if name != name.lower() and name.lower() in manyfit.__all__
}


# numpydoc would replace a class's description of a property with the property's own one-line
# summary, and has no setting to prevent that.
SphinxClassDoc._str_param_list = lambda self, name, **_: SphinxDocString._str_param_list(self, name)


def _link_result_types(app, what, name, thing, options, lines):
    """A line that only names a class, as under Returns, links to that class's entry."""
    links = {full.rpartition(".")[2]: f":class:`~{full}`" for full in ENTRIES}
    lines[:] = [links.get(line, line) if line[:1].isupper() else line for line in lines]


def _hide_constructor(app, what, name, thing, options, signature, annotation):
    """A class that describes no parameters, such as a result, is not for users to construct."""
    return ("", None) if what == "class" and "Parameters" not in thing.__doc__ else None


def _link_to_entries(app, page, source):
    """In the site, a link to `reference.md#manyfit.evaluate` leads to that name's own page."""
    source[0] = re.sub(r"\]\([./a-z]*reference\.md#(manyfit\w*\.)", r"](#\1", source[0])


def _add_sidebar(app, page, source):
    """The sidebar lists the pages that the index links to, under the index's own headings."""
    if page != root_doc:
        return
    listed = set()
    for section in re.split(r"^## ", source[0], flags=re.MULTILINE)[1:]:
        links = dict.fromkeys(re.findall(r"\]\(([\w./-]+)\.md\)", section))
        if pages := "\n".join(link for link in links if link not in listed):
            heading = section.partition("\n")[0]
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {heading}\n\n{pages}\n```\n"
        listed.update(links)


def setup(app):
    app.connect("source-read", _link_to_entries)
    app.connect("source-read", _add_sidebar)
    app.connect("autodoc-process-docstring", _link_result_types, priority=400)  # before numpydoc
    app.connect("autodoc-process-signature", _hide_constructor, priority=400)
