"""What the distribution check writes and shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from ...errors import count
from ...files import write_json
from ...render.figures import picture
from ...render.page import Block, Gallery, Page, Section, write_page
from ...render.table import Cell, PValue, Score, Table
from ...render.terminal import show
from ...results.distribution_file import FILE
from ...schema import MetricInfo
from ...scores import image_sets
from ...tasks.image_sets.tables import DISTANCE_CAVEAT
from .distribution_schema import (
    Agreement,
    DistributionResults,
    DuplicateSearch,
    Gap,
    LabelComparison,
    Outcome,
    SetComparison,
    SimilaritySummary,
)
from .shift_tests import ALPHA
from .shifts import MIN_EFFECT

_MAX_DUPLICATES = 20
_OUTCOME_WORDS = {True: "FAILS", False: "passes", None: "too few"}
_METHOD = (
    "A gap is in standard deviations of the real images, and “beyond labels” is what remains between images with equal "
    f"class shares. A check fails if its permutation test has p of at most {ALPHA:g} and both gaps are at least "
    f"{MIN_EFFECT:g}; for features, if both p-values are that low."
)


@dataclass(frozen=True)
class Example:
    check: str
    caption: str
    image: Image.Image
    is_photo: bool


def _number(value: float | None, digits: int = 2, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.{digits}f}"


def _comparisons(results: DistributionResults) -> dict[str, SetComparison]:
    """By title: each domain, and the whole unless it equals one of them."""
    by_title = {name.title(): comparison for name, comparison in results["domains"].items()}
    if results["all"] not in by_title.values():
        by_title["All"] = results["all"]
    return by_title


def _label_table(title: str, labels: LabelComparison) -> Table:
    per_class = labels["per_class"]
    rows: list[Sequence[Cell]] = []
    for name in sorted(per_class, key=lambda name: -(per_class[name]["real"] or 0)):
        shares = per_class[name]
        percentages = [Score(shares["real"]), Score(shares["synthetic"]), Score(shares["mixed"])]
        rows.append((name, shares["group"], *percentages, _number(shares["times_seen"])))
    distance = {key: _number(value, 3) for key, value in labels["jensen_shannon"].items()}
    note = (
        f"Jensen-Shannon distance from the real shares: synthetic {distance['synthetic']}, mixed {distance['mixed']}."
    )
    if yardstick := labels["yardstick"]:
        note += (
            f"\nBetween sets of {yardstick['images']:,}: synthetic to real {_number(yardstick['generated'], 3)}, "
            f"real to real {_number(yardstick['real'], 3)}."
        )
    header = ["class", "group", "real %", "synthetic %", "mixed %", "times seen"]
    return Table(header, rows, f"{title}: labels", note, left=2)


def distance_info(results: DistributionResults) -> dict[str, MetricInfo]:
    """How to name and show `fid` and `kid`, which depends on the feature extractor."""
    return image_sets.metric_info(results["protocol"]["extractor"]["name"])


def _feature_table(title: str, comparison: SetComparison, distances: Mapping[str, MetricInfo]) -> Table:
    features = comparison["images"]
    metrics = {**distances, "precision": MetricInfo("precision"), "recall": MetricInfo("recall")}
    sizes = f"{comparison['num_synthetic']:,} and {comparison['num_real']:,}"
    scores = [Score.of(features, key, info=info) for key, info in metrics.items()]
    rows: list[Sequence[Cell]] = [("synthetic to real", sizes, *scores)]
    if yardstick := features["yardstick"]:
        sizes = f"{yardstick['images']:,} and {yardstick['images']:,}"
        at_equal_sizes = {"synthetic to real": yardstick["generated"], "real to real (baseline)": yardstick["real"]}
        for name, values in at_equal_sizes.items():
            rows.append((name, sizes, *(Score(values[key], info=info) for key, info in metrics.items())))
    header = ["distance", "images", *(info.label for info in metrics.values())]
    return Table(header, rows, f"{title}: images", "Only rows with sets of equal size are comparable.", left=2)


def _outcome_cells(check: Outcome | Agreement) -> list[Cell]:
    return [PValue(check.get("p_value")), _OUTCOME_WORDS[check["differs"]]]


def _mean_cells(synthetic: float | None, real: float | None, scale: int, digits: int) -> list[Cell]:
    return [_number(None if mean is None else scale * mean, digits) for mean in (synthetic, real)]


def _gap_cells(measure: Gap | Agreement, scale: int = 1, digits: int = 1) -> list[Cell]:
    means = _mean_cells(measure["synthetic"], measure.get("real"), scale, digits)
    return [*means, _number(measure.get("gap"), 1, "+"), _number(measure.get("gap_beyond_labels"), 1, "+")]


def _check_table(title: str, comparison: SetComparison) -> Table:
    features, colour, outlines = comparison["images"], comparison["colour"], comparison["outlines"]
    blank: list[Cell] = [""] * 4
    rows: list[list[Cell]] = [
        ["features", *blank, *_outcome_cells(features)],
        ["· beyond labels", *blank, PValue(features["p_value_beyond_labels"]), ""],
        ["colour", *blank, *_outcome_cells(colour)],
    ]
    for name, measure in colour["measures"].items():
        rows.append([f"· {name}", *_gap_cells(measure), "", ""])
    rows.append(["outline contrast", *_gap_cells(outlines, digits=2), *_outcome_cells(outlines)])
    if agreement := comparison["agreement"]:
        miou = agreement["miou"]
        rows.append(["judge's accuracy", *_gap_cells(agreement, scale=100), *_outcome_cells(agreement)])
        rows.append(["· mIoU", *_mean_cells(miou["synthetic"], miou["real"], scale=100, digits=1), *blank])
    return Table(["check", "synthetic", "real", "gap", "beyond labels", "p", "outcome"], rows, f"{title}: checks")


def _tables(title: str, comparison: SetComparison, results: DistributionResults) -> list[Table]:
    return [
        _label_table(title, comparison["labels"]),
        _feature_table(title, comparison, distance_info(results)),
        _check_table(title, comparison),
    ]


def _similarity_text(summary: SimilaritySummary) -> str:
    return f"{summary['median']:.2f} (highest {summary['highest']:.2f})"


def _duplicate_blocks(search: DuplicateSearch) -> Iterator[Table | str]:
    searched = ", ".join(f"{number:,} {split}" for split, number in search["searched"].items())
    synthetic = _similarity_text(search["nearest"]["synthetic"])
    real = _similarity_text(search["nearest"]["real"])
    yield (
        f"{count(len(search['pairs']), 'near-duplicate')} at a similarity of {search['threshold']:g} or more, among "
        f"{searched} images. The median similarity to the nearest real image is {synthetic} for synthetic images, and "
        f"{real} for real ones."
    )
    if pairs := search["pairs"][:_MAX_DUPLICATES]:
        rows = [(pair["id"], pair["split"], pair["of"], _number(pair["similarity"])) for pair in pairs]
        yield Table(["synthetic image", "split", "real image", "similarity"], rows, left=3)


def _verdict(results: DistributionResults) -> str:
    failed = dict.fromkeys(finding["check"] for finding in results["findings"])
    if failed:
        return f"Unintended shifts were found: {', '.join(failed)}."
    return "No unintended shift was found." if results["passed"] else "No verdict: there are too few images to test."


def shift_sentences(results: DistributionResults) -> list[str]:
    """A sentence for each intended shift, then one for each unintended shift."""
    intended = [f"Intended. {sentence}" for sentence in results["intended"]]
    return intended + [f"Unintended. {finding['text']}" for finding in results["findings"]]


def _notes(results: DistributionResults) -> list[str]:
    notes = [_METHOD, DISTANCE_CAVEAT]
    if results["all"]["agreement"] is None:
        notes.append("Agreement was not checked. Give a model trained on real data with judge.weights=FILE.")
    return notes


def _page(results: DistributionResults, examples: Sequence[Example]) -> Page:
    def gallery(check: str, **options: Any) -> list[Block]:
        chosen = [example for example in examples if example.check == check]
        pictures = [picture(example.image, example.caption, example.is_photo) for example in chosen]
        return [Gallery(pictures, columns=6, **options)] if pictures else []

    sections = []
    for title, comparison in _comparisons(results).items():
        sections.append(Section(title, _tables(title, comparison, results)))
    sections.append(Section("Copies", [*_duplicate_blocks(results["copies"]), *gallery("copies")]))
    labels = results["protocol"]["labels"]
    legend = list(zip(labels["names"], labels["colours"], strict=True))
    if worst := gallery("agreement", legend=legend):
        sections.append(Section("Pairs that disagree most", worst))
    return Page(
        f"{count(results['all']['num_synthetic'], 'synthetic pair')} against {results['protocol']['dataset']}",
        sections,
        lead=[_verdict(results), *(f"Intended. {sentence}" for sentence in results["intended"])],
        notes=_notes(results),
        warnings=[*(finding["text"] for finding in results["findings"]), *results["warnings"]],
        kind="distribution check",
    )


def write_distribution(folder: Path, results: DistributionResults, examples: Sequence[Example]) -> None:
    """Write the page, then distribution.json, which marks the folder as finished."""
    write_page(folder / "report.html", _page(results, examples))
    write_json(folder / FILE, results)


def print_distribution(results: DistributionResults, folder: Path) -> None:
    blocks: list[Table | str] = []
    for title, comparison in _comparisons(results).items():
        blocks += _tables(title, comparison, results)
    blocks += _duplicate_blocks(results["copies"])
    blocks.append(" ".join(_notes(results)))
    blocks.append("\n".join(shift_sentences(results)))
    show([*blocks, _verdict(results), f"Report: {folder / 'report.html'}"])
