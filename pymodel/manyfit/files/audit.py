"""What was read, and what became of every column."""

from dataclasses import dataclass
from typing import Any

from manyfit.base.text import counted, listed


@dataclass(frozen=True)
class Column:
    name: str
    role: str  # "numeric", "categorical", "target", "groups", "by", "identifier" or "unused"
    remark: str = ""
    missing: int = 0
    categories: tuple[str, ...] = ()

    @property
    def is_feature(self) -> bool:
        return self.role in ("numeric", "categorical")


@dataclass(frozen=True)
class Audit:
    source: str
    rows: int
    classes: dict[str, int]  # empty if the target is a measurement
    columns: list[Column]
    features: int  # after encoding
    notes: list[str]

    def named(self, *roles: str) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    def entries(self, most: int = 20) -> list[tuple[str, str]]:
        """The audit as headings and sentences, with long lists cut to `most` items."""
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
        columns = [{key: v for key, v in vars(column).items() if v} for column in self.columns]
        return {**vars(self), "columns": columns}

    def __str__(self) -> str:
        return "\n".join(f"{heading:8} {text}" for heading, text in self.entries())


def _levels(column: Column) -> str:
    levels = ", ".join(column.categories)
    return levels if len(levels) <= 24 else counted(len(column.categories), "level")
