"""The types of distribution.json. An undefined number is NaN while it is computed, and None once it is stored."""

from typing import Any, NotRequired, TypedDict

from ...schema import Interval


class ClassShares(TypedDict):
    """One class's share of the pixels in the real images, the synthetic ones, and both together."""

    group: str
    """`head`, `middle` or `tail`, by the real images."""
    real: float | None
    synthetic: float | None
    mixed: float | None
    times_seen: float | None
    """The mixed share over the real one."""


class LabelYardstick(TypedDict):
    """The Jensen-Shannon distances to real images, of equally large sets of synthetic and of other real images."""

    images: int
    generated: float | None
    real: float | None


class LabelComparison(TypedDict):
    per_class: dict[str, ClassShares]
    jensen_shannon: dict[str, float | None]
    """From the real shares to the `synthetic` and the `mixed` ones."""
    yardstick: LabelYardstick | None


class Outcome(TypedDict):
    """The result of a permutation test."""

    p_value: float | None
    differs: bool | None
    """Whether the shift is both significant and large. None if there are too few images to tell."""


class FeatureYardstick(TypedDict):
    """The feature scores against real images, of equally large sets of synthetic and of other real images."""

    images: int
    generated: dict[str, float | None]
    real: dict[str, float | None]


class FeatureComparison(Outcome):
    metrics: dict[str, float | None]
    """`fid`, `kid`, `precision` and `recall`."""
    intervals: dict[str, Interval]
    kid: NotRequired[dict[str, float]]
    yardstick: FeatureYardstick | None
    p_value_beyond_labels: float | None


class Gap(TypedDict):
    """The two sets' means of one per-image measure, and their gap in standard deviations of the real images."""

    synthetic: float | None
    real: float | None
    real_sd: float | None
    gap: float | None
    gap_beyond_labels: float | None
    """What remains of the gap between images with equal class shares."""
    large: bool


class TestedGap(Gap, Outcome):
    pass


class ColourComparison(Outcome):
    measures: dict[str, Gap]


class PairAccuracy(TypedDict):
    id: str
    pixel_accuracy: float


class Agreement(TypedDict):
    """The judge's pixel accuracy on the synthetic pairs. With held-out real images, it has all keys of `TestedGap`."""

    miou: dict[str, float | None]
    """On the `synthetic` and the `real` images."""
    held_out_images: int
    worst: list[PairAccuracy]
    synthetic: float | None
    real: NotRequired[float | None]
    real_sd: NotRequired[float | None]
    gap: NotRequired[float | None]
    gap_beyond_labels: NotRequired[float | None]
    large: NotRequired[bool]
    p_value: NotRequired[float | None]
    differs: bool | None


class SetComparison(TypedDict):
    """Synthetic against real pairs, in one domain or in all."""

    num_real: int
    num_synthetic: int
    labels: LabelComparison
    images: FeatureComparison
    colour: ColourComparison
    outlines: TestedGap
    agreement: Agreement | None
    """None without a judge."""


class DuplicatePair(TypedDict):
    """The synthetic image `id` is a near-duplicate of the real image `of`, which is in `split`."""

    id: str
    split: str
    of: str
    similarity: float


class SimilaritySummary(TypedDict):
    median: float
    highest: float


class DuplicateSearch(TypedDict):
    threshold: float
    searched: dict[str, int]
    """The number of real images in each split."""
    nearest: dict[str, SimilaritySummary]
    """The similarity to the nearest real image, of the `synthetic` and of the `real` images."""
    pairs: list[DuplicatePair]


class FailedCheck(TypedDict):
    check: str
    domain: str | None
    text: str


class DistributionAnalysis(TypedDict):
    """The keys of distribution.json that follow from the images."""

    passed: bool | None
    """None if no check failed, but there were too few images for some."""
    too_few_to_test: list[str]
    intended: list[str]
    findings: list[FailedCheck]
    all: SetComparison
    domains: dict[str, SetComparison]
    copies: DuplicateSearch


class DistributionResults(DistributionAnalysis):
    """distribution.json."""

    format_version: int
    score_names: dict[str, str]
    protocol: dict[str, Any]
    """The `dataset`, its `labels`, and what the `extractor` and the `judge` say of themselves."""
    provenance: dict[str, Any]
    warnings: list[str]
    warning_codes: list[str]
