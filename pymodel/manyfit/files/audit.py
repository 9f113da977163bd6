"""What was read, and what became of every column."""

from dataclasses import dataclass
from typing import Any

from manyfit.base.text import counted, listed


@dataclass(frozen=True)
class Column:
    """What `read_table` made of one column of a file.

    Attributes
    ----------
    name : str
        The column's name.
    role : str
        "numeric", "categorical", "target", "groups", "by", "identifier" or "unused".
    remark : str
        Any detail, such as why the column is unused.
    missing : int
        The number of missing cells.
    categories : tuple of str
        The levels of a categorical column.
    is_feature : bool
        Whether the column is among the model's inputs.

    Examples
    --------
    >>> from manyfit.files import read_table
    >>> column = read_table("wine").audit.columns[0]
    >>> column.name, column.role, column.missing
    ('alcohol', 'numeric', 0)
    """

    name: str
    role: str
    remark: str = ""
    missing: int = 0
    categories: tuple[str, ...] = ()

    @property
    def is_feature(self) -> bool:
        return self.role in ("numeric", "categorical")


@dataclass(frozen=True)
class Audit:
    """An account of how a file was read. Print it to check that nothing was misunderstood.

    Attributes
    ----------
    source : str
        The file, or the name of the built-in table.
    rows : int
        The number of rows in use.
    classes : dict
        The number of rows in each class. It is empty for a numeric target.
    columns : list of Column
        What became of each column of the file.
    features : int
        The number of features once the categories are encoded.
    notes : list of str
        Anything unusual, such as lines that were skipped.

    Examples
    --------
    >>> from manyfit.files import read_table
    >>> print(read_table("iris").audit)
    Table    iris: 150 rows, 4 features
    Classes  class: setosa (50), versicolor (50), virginica (50)
    Numeric  sepal length (cm), sepal width (cm), petal length (cm), petal width (cm)
    """

    source: str
    rows: int
    classes: dict[str, int]
    columns: list[Column]
    features: int
    notes: list[str]

    def named(self, *roles: str) -> list[Column]:
        """Select columns by their role.

        Parameters
        ----------
        *roles : str
            Roles such as "numeric" or "unused". `Column` lists them.

        Returns
        -------
        list of Column
            The columns that have one of those roles.
        """
        return [column for column in self.columns if column.role in roles]

    def entries(self, most: int = 20) -> list[tuple[str, str]]:
        """Give the lines that the audit prints.

        Parameters
        ----------
        most : int, default=20
            The number of items after which a list is cut short.

        Returns
        -------
        list of (str, str)
            Each line's heading and text.
        """
        numeric, encoded = self.named("numeric"), self.named("categorical")
        unused, gaps = self.named("identifier", "unused"), [c for c in self.columns if c.missing]
        classes = listed((f"{label} ({rows:,})" for label, rows in self.classes.items()), most)
        size = f"{counted(self.rows, 'row')}, {counted(self.features, 'feature')}"
        items = {
            "Sets": [f"{c.name} ({c.remark})" for c in self.named("by")],
            "Groups": [f"{c.name} ({c.remark})" for c in self.named("groups")],
            "Numeric": [c.name + (f" ({c.remark})" if c.remark else "") for c in numeric],
            "Encoded": [f"{c.name} ({_levels(c)})" for c in encoded],
            "Imputed": [f"{c.name} ({counted(c.missing, 'cell')})" for c in gaps],
            "Unused": [f"{c.name} ({c.remark})" for c in unused],
        }
        entries = [("Table", f"{self.source}: {size}")]
        target = self.named("target")[0].name
        entries.append(("Classes", f"{target}: {classes}") if classes else ("Target", target))
        entries += [(heading, listed(parts, most)) for heading, parts in items.items() if parts]
        return entries + [("Note", note) for note in self.notes]

    def to_dict(self) -> dict[str, Any]:
        """Give the audit as plain data.

        Returns
        -------
        dict
            The attributes, in a form that ``json.dumps`` accepts.
        """
        columns = [{key: v for key, v in vars(column).items() if v} for column in self.columns]
        return {**vars(self), "columns": columns}

    def __str__(self) -> str:
        return "\n".join(f"{heading:8} {text}" for heading, text in self.entries())


def _levels(column: Column) -> str:
    levels = ", ".join(column.categories)
    return levels if len(levels) <= 24 else counted(len(column.categories), "level")
