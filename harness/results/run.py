"""A finished run."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from ..errors import count
from ..render.table import Score
from ..schema import ClassScores, Interval, MetricInfo, Record, Results, SliceScores
from .folder import RunFolder


class Run:
    """The scores of one evaluation. `results` is the content of results.json, and `path` its folder, if it has one."""

    def __init__(
        self, results: Results, path: Path | None = None, records: list[Record] | None = None, name: str = ""
    ) -> None:
        self.results, self.path, self._records = results, path, records
        self.name = name or str(path or "")

    @classmethod
    def load(cls, path: Path) -> "Run":
        path = path.parent if path.name == "results.json" else path
        return cls(RunFolder(path).results(), path)

    @cached_property
    def records(self) -> list[Record]:
        """One for each image."""
        if self._records is None and self.path:
            return RunFolder(self.path).records()
        return self._records or []

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.results["metrics"]

    @property
    def intervals(self) -> dict[str, Interval]:
        return self.results["intervals"]

    @property
    def per_class(self) -> dict[str, ClassScores]:
        return self.results["per_class"]

    @property
    def slices(self) -> dict[str, dict[str, SliceScores]]:
        return self.results["slices"]

    def __repr__(self) -> str:
        headline = self.results["headline"]
        score = "no scores"
        if headline is not None:
            # Release 0.1 stored no `metric_info`. Its scores that are not percentages are those in `score_names`.
            is_plain_number = headline in cast(Mapping[str, Any], self.results).get("score_names", ())
            info = MetricInfo(unit="") if is_plain_number else None
            score = f"{headline} {Score.of(self.results, headline, info=info)}"
        return f"<Run {self.name or 'in memory'}: {score}, {count(self.results['num_samples'], 'image')}>"
