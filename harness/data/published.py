"""What has been published for a benchmark. None of it needs torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..schema import PublishedScores


@dataclass(frozen=True)
class Paper:
    """A paper's table for one split."""

    source: str
    metrics: tuple[str, ...]
    rows: Mapping[str, tuple[float, ...]]
    """Each model's scores in percent, as printed."""
    note: str = ""

    def describe(self) -> PublishedScores:
        rows = {
            name: {key: round(value / 100, 6) for key, value in zip(self.metrics, values, strict=True)}
            for name, values in self.rows.items()
        }
        return {"source": self.source, "note": self.note, "rows": rows}


@dataclass(frozen=True)
class PublishedModel:
    """The defaults for one kind of model. A value that the user gives always wins."""

    weights: Mapping[str, str] = field(default_factory=dict)
    """For each `model.size`."""
    inference: Mapping[str, Any] = field(default_factory=dict)
    recipe: str | None = None


@dataclass(frozen=True)
class Published:
    papers: Mapping[str, Paper] = field(default_factory=dict)
    """By split."""
    models: Mapping[str, PublishedModel] = field(default_factory=dict)
    """By the model's config name, or else its family."""
    recipe: str | None = None
    """For the models that have none of their own."""
    inference: Mapping[str, Any] = field(default_factory=dict)
    """The usual protocol, for the models that are not listed."""

    def model(self, *names: str | None) -> PublishedModel:
        """The defaults for the first of these names that has any."""
        listed = (self.models[name] for name in names if name and name in self.models)
        return next(listed, PublishedModel(inference=self.inference))
