"""The types of study.json. An undefined number is NaN here, and null in the file."""

from pathlib import Path
from typing import TypedDict, cast

from ...files import check_version, read_json
from ...tasks.semantic.tables import FrequencyGroups
from .distribution_schema import FailedCheck, FeatureComparison

FILE, FORMAT_VERSION = "study.json", 1


class StoredSpread(TypedDict):
    """A `Spread` over seeds as plain data."""

    runs: int
    mean: float
    sd: float
    lowest: float
    highest: float


class StoredArm(TypedDict):
    runs: list[str]
    metrics: dict[str, StoredSpread]
    per_class: dict[str, dict[str, StoredSpread]]
    """By class name, then by metric."""


class StoredDifference(TypedDict):
    """`arm` minus `baseline` in one score, with an interval over images and one over seeds."""

    arm: str
    baseline: str
    family: str
    metric: str
    name: str | None
    """The class, for a per-class score."""
    delta: float
    low: float
    high: float
    p_holm: float
    seed_low: float
    seed_high: float
    holds: bool


class DistributionSummary(TypedDict):
    """What a study repeats of distribution.json."""

    images: FeatureComparison
    score_names: dict[str, str]
    passed: bool | None
    findings: list[FailedCheck]


class StoredCase(TypedDict):
    scenario: str
    variant: str
    num_samples: int
    frequency_groups: FrequencyGroups
    arms: dict[str, StoredArm]
    differences: list[StoredDifference]
    distribution: DistributionSummary | None


class StudyResults(TypedDict):
    """study.json."""

    format_version: int
    cases: list[StoredCase]
    warnings: list[str]


def is_study(folder: Path) -> bool:
    return (folder / FILE).is_file()


def read_study(folder: Path) -> StudyResults:
    study = cast(StudyResults, read_json(folder / FILE))
    check_version(study.get("format_version"), FORMAT_VERSION, folder / FILE)
    return study
