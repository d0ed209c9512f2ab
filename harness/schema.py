"""The types of what is stored and of what crosses layers. docs/formats.md describes the files.

A task adds keys of its own to `Results`, `RunProtocol` and `Record`, and states their types in its folder.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NotRequired, TypedDict, cast

from .errors import require_choice, require_whole

PERCENT = "%"
CLASS = "class."
"""Begins the key of a score that each class has, as in `class.iou`."""

Direction = Literal["higher", "lower"]
Prominence = Literal["primary", "secondary", "standard", "detail"]
_PROMINENCES: tuple[Prominence, ...] = ("primary", "secondary", "standard", "detail")


@dataclass(frozen=True)
class MetricInfo:
    """How a score is named, shown and judged."""

    label: str = ""
    """The name in tables. The default is the score's key."""
    unit: str = PERCENT
    """`%` is a fraction in [0, 1] that is shown in percent. A score with any other unit, or none, is a plain number."""
    direction: Direction = "higher"
    """Which way is better."""
    prominence: Prominence = "standard"
    """Where the score appears, each level including the later ones.

    `primary`: atop the report and in a sweep's table. `secondary`: in the short output of `compare`.
    `standard`: in a run's table on the terminal. `detail`: in the report and the files.
    """
    digits: int = 2
    """The decimals of a plain number."""

    def __post_init__(self) -> None:
        require_choice("MetricInfo.direction", self.direction, ["higher", "lower"])
        require_choice("MetricInfo.prominence", self.prominence, _PROMINENCES)
        require_whole("MetricInfo.digits", self.digits, least=0)

    @property
    def is_percent(self) -> bool:
        return self.unit == PERCENT

    @property
    def lower_is_better(self) -> bool:
        return self.direction == "lower"

    def is_at_least(self, prominence: Prominence) -> bool:
        return _PROMINENCES.index(self.prominence) <= _PROMINENCES.index(prominence)

    def labelled(self, key: str) -> "MetricInfo":
        return replace(self, label=self.label or key.removeprefix(CLASS).replace("_", " "))

    def describe(self) -> "StoredMetricInfo":
        return cast(StoredMetricInfo, asdict(self))


class StoredMetricInfo(TypedDict):
    label: str
    unit: str
    direction: Direction
    prominence: Prominence
    digits: int


def info_of(results: Mapping[str, Any], key: str) -> MetricInfo:
    """What a run's results say of one of its scores. Any other score is a percentage."""
    return MetricInfo(**results.get("metric_info", {}).get(key, {})).labelled(key)


@dataclass(frozen=True)
class RunWarning:
    code: str
    """What programs go by. The text is for people, and may change."""
    text: str


class FileRemark(TypedDict):
    """What a reader had to say of a file. The run's warnings sum these up."""

    code: str
    file: str
    text: str
    pixels: int


class Record(TypedDict):
    """What is kept of one image. Each metric adds its part under its own name; see `metric_part`."""

    id: str
    tags: dict[str, str]
    digests: dict[str, str]
    file_remarks: NotRequired[list[FileRemark]]


def metric_part(record: Record, metric_name: str) -> Any:
    return cast(dict[str, Any], record)[metric_name]


def with_metric_part(record: Record, metric_name: str, part: Any) -> Record:
    return cast(Record, {**record, metric_name: part})


class LabelDescription(TypedDict):
    """A `LabelSpace` as plain data."""

    names: list[str]
    values: list[int]
    colours: list[list[int]]
    ignored: list[int]
    exclude_from_mean: NotRequired[list[str]]
    class_map: NotRequired[list[list[str | None]]]


class InferenceDescription(TypedDict, total=False):
    mode: str
    window: int
    stride: int
    blend: str
    size: list[int]
    short_side: int
    max_side: int
    flip: bool
    scales: list[float]
    resize: bool
    encoding: str | list[int]
    scores: str
    background: int | list[int]
    binary: str


RatioTerm = str | int | list[str | int] | None
"""Keys or positions in a metric's part of a record, which are added up. None is 1 for each image."""


class CorruptionDescription(TypedDict):
    name: str
    severity: int
    seed: int
    strength: NotRequired[float]
    unit: NotRequired[str]
    """What a built-in corruption's strength measures."""
    own: NotRequired[dict[str, Any]]
    """A user's `_target_`, its arguments, and a digest of its `code`."""


class RunProtocol(TypedDict):
    """All that decides the scores, apart from the weights and the files."""

    task: str
    dataset: str
    split: str
    benchmark: bool
    published_rules: NotRequired[list[str]]
    """On a whole published split, a digest of each set of labels that makes `benchmark` true."""
    group: str | None
    reading: NotRequired[dict[str, Any]]
    labels: NotRequired[LabelDescription]
    corruption: NotRequired[CorruptionDescription]
    inference: NotRequired[InferenceDescription]
    model_settings: NotRequired[dict[str, Any]]
    truth_prompts: NotRequired[Literal["boxes", "points"]]
    """What the model was told of each labelled object."""
    outputs: NotRequired[list[str | None]]
    precision: NotRequired[str]
    tf32: NotRequired[bool]
    metrics: NotRequired[dict[str, Any]]
    """The settings of the metrics."""
    ratios: NotRequired[dict[str, dict[str, list[RatioTerm]]]]
    """For each of a user's metrics, the numerator and the denominator of each score that is a ratio of sums."""
    train_pixels: NotRequired[list[int] | None]
    object_size: NotRequired[str]


class Interval(TypedDict):
    low: float | None
    high: float | None
    method: NotRequired[str | None]
    reason: NotRequired[str]
    """Why there is none."""


Relation = Literal["in_domain", "partly_seen", "cross_domain"]
"""Of a scored domain to those that the model was trained on."""


class SliceScores(TypedDict):
    num_samples: int
    metrics: dict[str, float | None]
    intervals: NotRequired[dict[str, Interval]]
    label: NotRequired[str]
    relation: NotRequired[Relation]
    trained_on: NotRequired[list[str]]


ClassScores = dict[str, Any]
"""One class's scores by their keys, with `support`, `images`, `intervals` and `few_images`."""


class Groups(TypedDict):
    kind: str
    count: int


class ScoreResults(TypedDict):
    """The part of results.json that follows from the records and the protocol."""

    headline: str | None
    metrics: dict[str, float | None]
    per_class: dict[str, ClassScores]
    slices: dict[str, dict[str, SliceScores]]
    intervals: dict[str, Interval]
    metric_info: NotRequired[dict[str, StoredMetricInfo]]
    lower_is_better: NotRequired[list[str]]
    interval_level: NotRequired[float]
    groups: NotRequired[Groups]
    group_intervals: NotRequired[dict[str, Interval]]
    torchmetrics: NotRequired[dict[str, Any]]


class Leakage(TypedDict):
    """What the model had seen of the scored data."""

    known: bool
    datasets: list[str]
    zero_shot: bool
    seen_images: dict[str, int]
    seen_groups: dict[str, list[str]]


class TrainingSummary(TypedDict):
    recipe: str
    started_from: str | None
    steps: int
    global_batch_size: int
    train_images: int
    synthetic_images: int
    validation_images: int
    held_out: list[str] | None
    settings: dict[str, Any]
    step: NotRequired[int]
    selected_by: NotRequired[str]
    score: NotRequired[float | None]
    stopped_at: NotRequired[int]
    """The step after which a callback ended training, short of `steps`."""


CURVES_FILE = "curves.json"  # in a run's logs/


class TrainingCurves(TypedDict):
    first_loss: float | None
    train: list[dict[str, Any]]
    """`step`, `loss` and `lr`."""
    val: list[dict[str, Any]]
    """`step`, and the `score` that chooses the checkpoint."""


class Provenance(TypedDict, total=False):
    command: str
    seed: int
    sweep: dict[str, str]
    versions: dict[str, str]
    finished: str
    devices: Any
    batch_size: int
    num_workers: int
    compile: bool | str
    seconds: dict[str, float]
    model: str
    weights: str | None
    weights_revision: str | None
    weights_hash: str | None
    model_fingerprint: str | None
    model_arguments: dict[str, Any]
    dataset_root: str | None
    dataset_revision: str | None
    ground_truth_hash: str | None
    rescored_from: str
    rescore_command: str


class PublishedScores(TypedDict):
    """A paper's scores on the same split."""

    source: str
    note: str
    rows: dict[str, dict[str, float]]


class ModelCost(TypedDict):
    """What `metrics=cost` measured, per image. A number is None where it cannot be known."""

    parameters: int | None
    macs: int | None
    macs_as_run: NotRequired[int]
    """With the model's shortcuts, where `macs` are those of the published architecture."""
    latency_ms: float
    peak_memory: int | None
    """In bytes."""
    uncounted_operators: list[str]
    latency_range_ms: list[float]
    device: str
    accelerator: str
    threads: int
    precision: str
    batch_size: int
    images: list[str]
    sizes: list[list[int]]
    warmup: int
    repeats: int


class RunFacts(TypedDict):
    """The keys of results.json that stay when its records are scored again."""

    partial: bool
    exposure: NotRequired[Leakage]
    training: NotRequired[TrainingSummary]
    published: NotRequired[PublishedScores]
    cost: NotRequired[ModelCost]


class Results(ScoreResults, RunFacts):
    """results.json."""

    format_version: int
    num_samples: int
    protocol: RunProtocol
    provenance: Provenance
    warnings: list[str]
    warning_codes: NotRequired[list[str]]
    """One for each warning."""


def warnings_of(results: Results) -> list[RunWarning]:
    return [RunWarning(*pair) for pair in zip(results["warning_codes"], results["warnings"], strict=True)]


class SeenSplit(TypedDict):
    """A split that served for `training` or `selection`, or a dataset that the user `declared`."""

    dataset: str
    split: str | None
    role: str
    synthetic: NotRequired[bool]
    ids: list[str]
    images: list[str]
    """Their digests."""
    areas: NotRequired[dict[str, list[int]]]
    """By a scene's digest, the top, left, height and width of the box around the windows that were seen of it."""
    tags: dict[str, list[str]]


class TrainingHistory(TypedDict):
    complete: bool
    """Whether the weights are known to have seen nothing else."""
    seen: list[SeenSplit]


class Normalisation(TypedDict):
    mean: list[float]
    std: list[float]
    bgr: bool


class TrainedBands(TypedDict):
    """The bands that a checkpoint was trained on."""

    options: dict[str, Any]
    """The `dataset.*` keys that chose them, as they were given."""
    numbers: list[int]
    names: list[str | None]
    white_level: float
    """What the stored values were divided by."""


class CheckpointMetadata(TypedDict, total=False):
    """What a checkpoint of train.py says about itself. It is empty for any other weights."""

    format_version: int
    model: dict[str, Any] | None
    family: str | None
    classes: list[str | None]
    dataset: str
    inference: InferenceDescription
    history: TrainingHistory
    train_pixels: dict[str, int] | None
    class_map: str
    """The `dataset.class_map` that gave `classes`, as on the command line."""
    training: TrainingSummary
    normalisation: Normalisation
    bands: TrainedBands
    validation_due: bool
    """Whether SIGTERM came between a round's last step and the end of its validation."""
