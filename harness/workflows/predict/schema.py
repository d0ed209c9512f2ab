"""What a prediction adds to results.json and to the records. docs/predict.md describes it."""

from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict, cast

from ...files import check_version
from ...results.folder import RunFolder
from ...schema import Record, Results

if TYPE_CHECKING:
    from ...tasks.tally import Counts

FORMAT_VERSION = 1


class ImageRecord(Record):
    file: str
    """Its path within the input."""
    size: list[int]
    no_data: int
    """Pixels."""
    counts: "Counts"
    seconds: NotRequired[float]
    """When a frame is shown in its video."""


class FromLabels(TypedDict):
    value: float | None
    low: float | None
    high: float | None


class Estimate(TypedDict):
    """A share, or objects per image. Without labels there is only `model`."""

    model: float | None
    corrected: float | None
    low: float | None
    high: float | None
    labels_alone: FromLabels | None
    model_weight: float | None
    few_images: bool | None
    total: int
    """The pixels, or the objects, that the model found."""
    square_metres: NotRequired[float]


class Totals(TypedDict):
    """The model's own figures for some of the images."""

    num_samples: int
    unreadable: int
    estimates: dict[str, float | None]
    cover: dict[str, float | None]
    totals: dict[str, int]
    square_metres: NotRequired[dict[str, float]]


class Unreadable(TypedDict):
    id: str | None
    """None for a file that could not even be divided into frames or windows."""
    tags: dict[str, str]
    error: str


class Shown(TypedDict):
    id: str
    confidence: float | None
    file: str
    """In `examples/`."""


class Labelled(TypedDict):
    path: str
    amounts: dict[str, list[int]]
    """The true pixels, or objects, of each class, by the image's id."""
    as_listed: bool
    """Whether the images are the first of the seeded random order."""
    population: int
    """How many images they stand for, which are those with data."""


class Prediction(TypedDict):
    format_version: int
    input: str
    unit: Literal["share", "objects"]
    settings: dict[str, Any]
    unreadable: list[Unreadable]
    seed: int
    to_label: list[str]
    labelled: Labelled | None
    gallery: list[Shown]
    least_confident: list[Shown]


class PredictResults(Results):
    predict: Prediction
    estimates: dict[str, Estimate]
    cover: NotRequired[dict[str, Estimate]]
    totals: dict[str, dict[str, Totals]]
    """By the kind of tag, and then its value."""


def is_prediction(folder: RunFolder) -> bool:
    return "predict" in folder.results()


def read_prediction(folder: RunFolder) -> PredictResults:
    results = cast(PredictResults, folder.results())
    check_version(results["predict"].get("format_version"), FORMAT_VERSION, folder.results_file)
    return results
