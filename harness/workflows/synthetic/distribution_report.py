"""What the distribution check writes and shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from ...errors import count
from ...files import plain, write_json
from ...render.figures import picture
from ...render.page import Block, Gallery, Page, Section, write_page
from ...render.table import Cell, PValue, Score, Table
from ...render.terminal import show
from ...results.distribution_file import FILE, FORMAT_VERSION
from ...schema import MetricInfo
from ...scores import image_sets
from ...tasks.image_sets.tables import NO_PREDICTOR
from .shift_tests import ALPHA
from .shifts import LEAST_EFFECT

Results = Mapping[str, Any]

_MOST_COPIES = 20
_METHOD = (
    "A gap is in standard deviations of the real images, and “beyond labels” is what remains between images with equal "
    f"class shares. A check fails if its permutation test has p of at most {ALPHA:g} and both gaps are at least "
    f"{LEAST_EFFECT:g}; for features, if both p-values are that low."
)


@dataclass(frozen=True)
class Example:
    check: str
    caption: str
    image: Image.Image
    is_photo: bool


def _fixed(value: float | None, digits: int = 2, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.{digits}f}"


def _groups(found: Results) -> dict[str, Results]:
    """Each domain, and the whole unless it is one of them."""
    domains = {name.title(): own for name, own in found["domains"].items()}
    return domains if found["all"] in domains.values() else {**domains, "All": found["all"]}


def _label_table(name: str, labels: Results) -> Table:
    ranked = sorted(labels["per_class"].items(), key=lambda entry: -(entry[1]["real"] or 0))
    rows = [
        (key, own["group"], *(Score(own[k]) for k in ("real", "synthetic", "mixed")), _fixed(own["times_seen"]))
        for key, own in ranked
    ]
    distance = {key: _fixed(value, 3) for key, value in labels["jensen_shannon"].items()}
    note = (
        f"Jensen-Shannon distance from the real shares: synthetic {distance['synthetic']}, mixed {distance['mixed']}."
    )
    if stick := labels["yardstick"]:
        note += (
            f"\nBetween sets of {stick['images']:,}: synthetic to real {_fixed(stick['generated'], 3)}, "
            f"real to real {_fixed(stick['real'], 3)}."
        )
    header = ["class", "group", "real %", "synthetic %", "mixed %", "times seen"]
    return Table(header, rows, f"{name}: labels", note, left=2)


def distance_info(found: Results) -> dict[str, MetricInfo]:
    return image_sets.metric_info(found["protocol"]["extractor"]["name"])


def _feature_table(name: str, own: Results, distances: Mapping[str, MetricInfo]) -> Table:
    images, keys = own["images"], {**distances, "precision": MetricInfo("precision"), "recall": MetricInfo("recall")}
    sizes = f"{own['num_synthetic']:,} and {own['num_real']:,}"
    rows: list[Sequence[Cell]] = [
        ("synthetic to real", sizes, *(Score.of(images, key, info=keys[key]) for key in keys))
    ]
    if stick := images["yardstick"]:
        sizes = "{0:,} and {0:,}".format(stick["images"])
        for side, title in [("generated", "synthetic to real"), ("real", "real to real (yardstick)")]:
            rows.append((title, sizes, *(Score(stick[side][key], info=keys[key]) for key in keys)))
    header = ["distance", "images", *(info.label for info in keys.values())]
    return Table(header, rows, f"{name}: images", "Only rows with sets of one size compare.", left=2)


def _check_table(name: str, own: Results) -> Table:
    def outcome(check: Results) -> list[Cell]:
        return [PValue(check.get("p_value")), {True: "FAILS", False: "passes", None: "too few"}[check["differs"]]]

    def gap(measure: Results, scale: int = 1, digits: int = 1) -> list[Cell]:
        means = [_fixed(value and scale * value, digits) for value in map(measure.get, ("synthetic", "real"))]
        return [*means, *(_fixed(measure.get(key), 1, "+") for key in ("gap", "gap_beyond_labels"))]

    blank: list[Cell] = [""] * 4
    rows = [["features", *blank, *outcome(own["images"])]]
    rows.append(["· beyond labels", *blank, PValue(own["images"]["p_value_beyond_labels"]), ""])
    rows.append(["colour", *blank, *outcome(own["colour"])])
    rows += [[f"· {key}", *gap(measure), "", ""] for key, measure in own["colour"]["measures"].items()]
    rows.append(["outline contrast", *gap(own["outlines"], digits=2), *outcome(own["outlines"])])
    if agreement := own["agreement"]:
        rows.append(["judge's accuracy", *gap(agreement, 100), *outcome(agreement)])
        rows.append(["· mIoU", *gap(agreement["miou"], 100)[:2], *blank])
    return Table(["check", "synthetic", "real", "gap", "beyond labels", "p", "outcome"], rows, f"{name}: checks")


def _tables(name: str, own: Results, found: Results) -> list[Table]:
    return [_label_table(name, own["labels"]), _feature_table(name, own, distance_info(found)), _check_table(name, own)]


def _copies(copies: Results) -> Iterator[Table | str]:
    searched = ", ".join(f"{number:,} {split}" for split, number in copies["searched"].items())
    ours, theirs = ("{median:.2f} (highest {highest:.2f})".format(**own) for own in copies["nearest"].values())
    yield (
        f"{count(len(copies['pairs']), 'near-duplicate')} at a similarity of {copies['threshold']:g} or more, among "
        f"{searched} images. The median similarity to the nearest real image is {ours} for synthetic images, and "
        f"{theirs} for real ones."
    )
    if pairs := copies["pairs"][:_MOST_COPIES]:
        rows = [(pair["id"], pair["split"], pair["of"], _fixed(pair["similarity"])) for pair in pairs]
        yield Table(["synthetic image", "split", "real image", "similarity"], rows, left=3)


def verdict(found: Results) -> str:
    if failed := list(dict.fromkeys(finding["check"] for finding in found["findings"])):
        return f"Unintended shifts were found: {', '.join(failed)}."
    return "No unintended shift was found." if found["passed"] else "No verdict: there are too few images to test."


def _notes(found: Results) -> list[str]:
    unjudged = ["Agreement was not checked. Give a model trained on real data with judge.weights=FILE."]
    return [_METHOD, NO_PREDICTOR, *unjudged * (found["all"]["agreement"] is None)]


def _page(found: Results, examples: Sequence[Example]) -> Page:
    def gallery(check: str, **options: Any) -> list[Block]:
        pictures = [picture(one.image, one.caption, one.is_photo) for one in examples if one.check == check]
        return [Gallery(pictures, columns=6, **options)] if pictures else []

    labels = found["protocol"]["labels"]
    sections = [Section(name, _tables(name, own, found)) for name, own in _groups(found).items()]
    sections.append(Section("Copies", [*_copies(found["copies"]), *gallery("copies")]))
    if worst := gallery("agreement", legend=list(zip(labels["names"], labels["colours"], strict=True))):
        sections.append(Section("Pairs that disagree most", worst))
    return Page(
        f"{count(found['all']['num_synthetic'], 'synthetic pair')} against {found['protocol']['dataset']}",
        sections,
        lead=[verdict(found), *(f"Intended. {sentence}" for sentence in found["intended"])],
        notes=_notes(found),
        warnings=[*(finding["text"] for finding in found["findings"]), *found["warnings"]],
        kind="distribution check",
    )


def write_distribution(folder: Path, content: Results, examples: Sequence[Example]) -> dict[str, Any]:
    """distribution.json comes last, since it marks the folder as finished."""
    found = plain({"format_version": FORMAT_VERSION, **content})
    write_page(folder / "report.html", _page(found, examples))
    write_json(folder / FILE, found)
    return found


def print_distribution(found: Results, folder: Path) -> None:
    parts: list[Table | str] = [table for name, own in _groups(found).items() for table in _tables(name, own, found)]
    parts += [*_copies(found["copies"]), " ".join(_notes(found))]
    sentences = [f"Intended. {sentence}" for sentence in found["intended"]]
    sentences += [f"Unintended. {finding['text']}" for finding in found["findings"]]
    show([*parts, "\n".join(sentences), verdict(found), f"Report: {folder / 'report.html'}"])
