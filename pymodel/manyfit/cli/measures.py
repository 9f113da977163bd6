"""The option --measure: a list of names, checked in the command line's own words."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from manyfit.base.text import listed

if TYPE_CHECKING:
    from manyfit.base.decisions import Decision


def measure_names(text: str | None) -> list[str]:
    names = (name.strip().lower().replace("-", "_") for name in (text or "").split(","))
    return list(dict.fromkeys(filter(None, names)))


def check_names(
    names: list[str], labels: list[str], decision: "Decision", positive: Hashable
) -> None:
    """`labels` are the classes; a regressor has none."""
    from manyfit.base.measures import MEASURES
    from manyfit.base.validation import check_option

    suitable = [n for n, each in MEASURES.items() if each.for_regression in (None, not labels)]
    for name in names:
        check_option("measure", name, suitable)
        if MEASURES[name].uses_costs and decision.costs is None:
            raise ValueError(f"--measure {name} needs --cost")
        if MEASURES[name].uses_positive and len(labels) > 2 and positive is None:
            raise ValueError(f"--measure {name} needs --positive, one of {listed(labels, 20)}")
