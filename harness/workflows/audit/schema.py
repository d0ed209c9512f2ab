"""The types of audit.json."""

from typing import Literal, NotRequired, TypedDict

from ...schema import LabelDescription

Severity = Literal["error", "warning"]


class SampleReference(TypedDict):
    split: str
    id: str


class StoredFinding(TypedDict):
    kind: str
    severity: Severity
    split: str | None
    id: str | None
    message: str
    other: NotRequired[SampleReference]
    """The second sample of a pair of duplicates."""
    box: NotRequired[tuple[int, ...]]
    """The x, y, width and height of an object."""


class ClassShare(TypedDict):
    amount: int
    """The class's pixels or objects; see `amount_unit`."""
    share: float | None
    """Its fraction of all scored pixels or objects. None if nothing is scored."""
    images: int
    """The number of images that contain the class."""


class ClassShares(TypedDict):
    """The class statistics of a split or a slice."""

    num_samples: int
    ignored: int
    classes: dict[str, ClassShare]


class LabelledSplit(ClassShares):
    slices: dict[str, dict[str, ClassShares]]
    """By tag name, then by tag value."""


class UnlabelledSplit(TypedDict):
    """A split without readable labels."""

    num_samples: int


class AuditResults(TypedDict):
    """audit.json, apart from its `format_version`."""

    dataset: str
    task: str
    amount_unit: str
    partial: bool
    errors: int
    warnings: int
    findings: list[StoredFinding]
    """Sorted by kind, with the errors first."""
    labels: LabelDescription | None
    splits: dict[str, LabelledSplit | UnlabelledSplit]
    absent_splits: list[str]
