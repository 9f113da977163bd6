"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so that a relative link to the README or to an example
means the same in the site as it does in the repository.
"""

import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
import manyfit
from entries import DOCS, entries, public_methods

project, release = "manyfit", manyfit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build", "dist", "docs/templates"]
templates_path = [str(DOCS / "templates")]
default_role = "py:obj"
myst_heading_anchors = 4

html_theme = "furo"
html_title = f"manyfit {release}"
html_show_copyright = html_copy_source = False

autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"
autosummary_context = {"shown": {name: public_methods(each) for name, each in entries().items()}}
# Windows and macOS would take the pages of `Scan` and `scan` for one file.
autosummary_filename_map = {
    f"manyfit.{name}": f"manyfit.{name}-class"
    for name in manyfit.__all__
    if name != name.lower() and name.lower() in manyfit.__all__
}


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
