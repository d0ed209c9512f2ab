"""The tables of a semantic run."""

from typing import NotRequired, TypedDict

from ...render.table import Cell, Score, Table
from ...schema import ClassScores, Results
from ...scores.categories import CategoryScores
from ..tables import class_name, class_score, class_score_label, few_images_note

_SHORT_LABELS = {"precision": "prec.", "boundary_iou": "B-IoU"}


class FrequencyGroups(TypedDict):
    ranked_by: str
    head: list[str]
    middle: list[str]
    tail: list[str]


class Cover(TypedDict):
    truth: float | None
    predicted: float | None
    difference: float | None


class CalibrationBin(TypedDict):
    """`accuracy` and `confidence` are undefined for a bin without pixels."""

    low: float
    high: float
    pixels: int
    accuracy: float | None
    confidence: float | None


class CoverageCurve(TypedDict):
    threshold: list[float]
    coverage: list[float]
    accuracy: list[float]


class Calibration(TypedDict):
    bins: list[CalibrationBin]
    curve: CoverageCurve


class SemanticResults(Results):
    absent_classes: list[str]
    frequency_groups: FrequencyGroups
    confusion: list[list[int]]
    """A row for each true class, and a last column for predictions of the ignored value."""
    ignored_pixels: int
    cover: NotRequired[dict[str, Cover]]
    calibration: NotRequired[Calibration]
    per_category: NotRequired[dict[str, CategoryScores]]


def class_table(results: SemanticResults, brief: bool = False) -> Table:
    """`brief` fits a terminal, and keeps the dataset's order. The whole table begins with the commonest class."""
    classes = {name: scores for name, scores in results["per_class"].items() if name not in results["absent_classes"]}
    keys = ["iou", "precision", "recall", "boundary_iou" if "boundary_miou" in results["metrics"] else "dice"]
    if "iiou" in results["metrics"]:
        keys.insert(1, "iiou")
    with_interval = ["iou"] if brief else ["iou", "boundary_iou"]
    labels = [class_score_label(results, key) for key in keys]
    ranked_by = results["frequency_groups"]["ranked_by"]
    note = (
        f"Head, middle and tail are the most to least common thirds of the classes, by pixels in the {ranked_by}. "
        f"{few_images_note(results)}".strip()
    )

    def row_of(name: str, scores: ClassScores) -> list[Cell]:
        cells = [class_score(scores, key, key in with_interval) for key in keys]
        return [class_name(name, scores), scores["group"], *cells]

    if brief:
        header = ["class", "group", *(_SHORT_LABELS.get(key, label) for key, label in zip(keys, labels, strict=True))]
        return Table(header, [row_of(name, scores) for name, scores in classes.items()], note=note, left=2)

    commonest_first = sorted(classes.items(), key=lambda pair: -pair[1]["support"])
    pixels = sum(scores["support"] for scores in classes.values())
    rows = [
        [*row_of(name, scores), Score(scores["support"] / pixels, digits=2), scores["images"]]
        for name, scores in commonest_first
    ]
    label_space = results["protocol"]["labels"]
    colours = dict(zip(label_space["names"], label_space["colours"], strict=True))
    swatches = [colours[name] for name, _ in commonest_first]
    return Table(
        ["class", "group", *labels, "% of pixels", "images"], rows, note=note, left=2, bar=2, swatches=swatches
    )


def category_table(results: SemanticResults) -> Table:
    labels = {"iou": "IoU", "iiou": "iIoU"} if "iiou" in results["metrics"] else {"iou": "IoU"}
    rows: list[list[Cell]] = [
        [name, *(class_score(dict(scores), key, with_interval=False) for key in labels)]
        for name, scores in results["per_category"].items()
    ]
    return Table(["category", *labels.values()], rows)


def cover_table(results: SemanticResults) -> Table:
    rows = [
        (
            kind,
            Score(cover["truth"]),
            Score(cover["predicted"]),
            Score(cover["difference"], signed=True),
            Score.of(results, f"{kind}_cover_error_per_image"),
        )
        for kind, cover in results["cover"].items()
    ]
    return Table(["coral cover", "truth", "predicted", "difference", "error per image"], rows)
