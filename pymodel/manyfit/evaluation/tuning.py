"""Grids of settings: compared as one batch, or searched inside every replicate."""

from collections.abc import Iterator, Mapping
from typing import Any


def batches_of(models: Mapping[str, Any]) -> Iterator[tuple[list[str], Any, dict[str, Any]]]:
    for name, model in models.items():
        yield [name], model, {}
