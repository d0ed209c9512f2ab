"""A finished run."""

from functools import cached_property
from pathlib import Path

from ..errors import count
from ..render.fragment import render_fragment
from ..render.table import Score
from ..schema import ClassScores, Interval, Record, Results, SliceScores
from .folder import RunFolder
from .notebook import score_info, summary_blocks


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
            score = f"{headline} {Score.of(self.results, headline, info=score_info(self.results, headline))}"
        return f"<Run {self.name or 'in memory'}: {score}, {count(self.results['num_samples'], 'image')}>"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        return render_fragment(self.name or "A run in memory", summary_blocks(self.results), self.results["warnings"])
