"""A finished robustness run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...errors import count
from ...render.fragment import render_fragment
from ...results.folder import RunFolder
from ...results.robustness_file import Cell, RobustnessResults, cell_records, read_robustness
from ...results.run import Run
from ...schema import CorruptionDescription, Record
from .tables import headline_sentence, terminal_blocks


@dataclass(frozen=True, repr=False)
class Robustness:
    """A model's scores under corruption. `results` is the content of robustness.json, and `run` the clean run."""

    results: RobustnessResults
    run: Run
    _records: Mapping[Cell, list[Record]] | None = None
    """Of a run that has no folder."""

    @classmethod
    def load(cls, path: Path) -> "Robustness":
        return cls(read_robustness(path), Run.load(path))

    def in_memory(self) -> "Robustness":
        """A copy that no longer needs the folder."""
        run = Run(self.run.results, None, self.run.records)
        return Robustness(self.results, run, {cell: self.records(cell) for cell in self.cells()})

    @property
    def clean(self) -> float | None:
        return self.results["clean"]

    @property
    def mpc(self) -> float | None:
        """The mean performance under corruption: the mean of the cells."""
        return self.results["mpc"]

    @property
    def rpc(self) -> float | None:
        """The relative performance under corruption: `mpc` over `clean`."""
        return self.results["rpc"]

    @property
    def corruptions(self) -> dict[str, dict[int, float | None]]:
        """Each cell's score, by name and severity."""
        return {
            name: {int(severity): score for severity, score in scores.items()}
            for name, scores in self.results["corruptions"].items()
        }

    def cells(self) -> dict[Cell, CorruptionDescription]:
        return {
            Cell(name, int(severity)): scores["corruption"]
            for name, by_severity in self.results["cells"].items()
            for severity, scores in by_severity.items()
        }

    def records(self, cell: Cell) -> list[Record]:
        """One for each image, in the clean run's order."""
        if self._records is not None:
            return self._records[cell]
        assert self.run.path is not None
        return cell_records(RunFolder(self.run.path), cell, [record["id"] for record in self.run.records])

    def __repr__(self) -> str:
        size = f"{count(len(self.cells()), 'cell')}, {count(self.results['num_samples'], 'image')}"
        scores = headline_sentence(self.results, self.run.results)
        return f"<Robustness {self.run.name or 'in memory'}: {scores}; {size}>"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        blocks = [*terminal_blocks(self.results, self.run.results), headline_sentence(self.results, self.run.results)]
        return render_fragment(self.run.name or "A robustness run in memory", blocks, self.run.results["warnings"])
