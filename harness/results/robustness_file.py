"""What a robustness run adds to the folder of its clean run: robustness.json, each cell's records, and the strips.

A cell is one corruption at one severity.
"""

from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict, cast

from ..errors import UserError
from ..schema import CorruptionDescription, Record, StoredMetricInfo
from ..scores.robustness import Estimate
from .folder import RunFolder
from .journal import load_records
from .versioned_json import read_versioned_json

FILE = "robustness.json"
FORMAT_VERSION = 1
NAME_PATTERN = r"\w[\w.-]*"
"""A corruption's name is part of a file's."""


class Cell(NamedTuple):
    name: str
    severity: int

    def __str__(self) -> str:
        return f"{self.name}-{self.severity}"


CLEAN = Cell("clean", 0)


class Degraded(TypedDict):
    """The mean of some cells."""

    score: Estimate
    drop: Estimate
    """The clean score minus `score`."""
    kept: Estimate
    """`score` over the clean score."""


class CellScores(Degraded):
    corruption: CorruptionDescription
    metrics: dict[str, float | None]


class ClassRobustness(Degraded):
    clean: float
    by_severity: dict[str, float | None]
    fails_at: int | None
    """The lowest severity at which some corruption takes over half of the class's clean score."""
    fails_under: list[str]
    """The corruptions that do so at that severity, the worst first."""


class RobustnessResults(TypedDict):
    """robustness.json. Severities are keys as text, as JSON has no others."""

    format_version: int
    metric: str
    metric_info: StoredMetricInfo
    num_samples: int
    partial: bool
    clean: float | None
    mpc: float | None
    rpc: float | None
    corruptions: dict[str, dict[str, float | None]]
    overall: Degraded
    """Of all the cells: mPC is its `score`, and rPC its `kept`."""
    by_corruption: dict[str, Degraded]
    by_severity: dict[str, Degraded]
    cells: dict[str, dict[str, CellScores]]
    class_metric: NotRequired[str]
    classes: dict[str, ClassRobustness]
    """Those that fail first come first."""
    examples: list[str]
    """The ids of the images that have strips."""


def is_robustness_run(path: Path) -> bool:
    return (path / FILE).is_file() and RunFolder(path).finished


def read_robustness(path: Path) -> RobustnessResults:
    if not (path / FILE).is_file():
        raise UserError(f"{path} has no {FILE}. Give the output_dir of a finished robustness run.")
    return cast(RobustnessResults, read_versioned_json(path / FILE, FORMAT_VERSION))


def records_file(folder: RunFolder, cell: Cell) -> Path:
    # The folder may be someone else's, so a name is kept from leading out of it.
    return folder.path / "corruptions" / Path(f"{cell}.jsonl").name


def cell_records(folder: RunFolder, cell: Cell, ids: list[str]) -> list[Record]:
    """In the order of `ids`."""
    path = records_file(folder, cell)
    by_id = {record["id"]: record for record in load_records(path)}
    if missing := set(ids) - by_id.keys():
        raise UserError(f"{path} lacks {len(missing):,} of the run's {len(ids):,} records. Copy it again.")
    return [by_id[sample_id] for sample_id in ids]


def strip_file(folder: RunFolder, number: int, cell: Cell) -> Path:
    """One image above its prediction."""
    return folder.examples / f"strip{number}-{cell}.jpg"
