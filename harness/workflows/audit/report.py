"""An audit as audit.json, as a page, and on the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, cast

from PIL import Image
from rich.console import RenderableType
from rich.text import Text

from ...errors import count
from ...files import write_json
from ...render.figures import picture, shorten_label
from ...render.formatting import image_name, printable
from ...render.page import Block, Card, Facts, Gallery, Page, Section, write_page
from ...render.table import Cell, Score, Table
from ...render.terminal import show
from .findings import ERRORS, TITLES
from .schema import AuditResults, ClassShare, ClassShares, LabelledSplit, Severity, StoredFinding

FORMAT_VERSION = 1
FILE, PAGE = "audit.json", "audit.html"
HIGHLIGHT = (255, 0, 200)
SAMPLES = "samples"
"""The kind of an example that shows no finding."""

_MAX_ON_TERMINAL = {"error": 50, "warning": 5}
_MAX_ON_PAGE = {"error": 200, "warning": 20}
_MAX_COLUMNS = 12
_MAX_CLASSES = 50
_HIGHLIGHTED = {
    "unknown_values": "unknown pixels",
    "duplicate_instance": "the object",
    "tiny_instance": "the object",
    "overlapping_instance": "the object",
}
"""What the highlight colour marks in the pictures of each kind of finding."""


@dataclass(frozen=True)
class Example:
    kind: str
    split: str
    id: str
    view: Image.Image


class _Count(Score):
    @property
    def number(self) -> str:
        return f"{self.value:,}"


def _findings_by_kind(results: AuditResults) -> list[tuple[str, list[StoredFinding]]]:
    return [(kind, list(findings)) for kind, findings in groupby(results["findings"], lambda finding: finding["kind"])]


def _verdict(results: AuditResults) -> str:
    errors = count(results["errors"], "error") if results["errors"] else "no errors"
    warnings = count(results["warnings"], "warning") if results["warnings"] else "no warnings"
    return f"{errors.capitalize()} and {warnings}."


def _scope(results: AuditResults) -> str:
    """Say which splits were read, and which are absent."""
    splits = results["splits"]
    if list(splits) == ["all"]:
        sizes = count(splits["all"]["num_samples"], "image")
    else:
        sizes = ", ".join(f"{name} ({count(split['num_samples'], 'image')})" for name, split in splits.items())
    extent = "only the start of " if results["partial"] else ""
    text = f"Read {extent}{results['dataset']}: {sizes}."
    if results["absent_splits"]:
        text += f" This copy has no {' or '.join(results['absent_splits'])} split."
    return text


def _omitted_note(findings: Sequence[StoredFinding], limit: int) -> list[str]:
    return [f"{FILE} has {len(findings) - limit:,} more."] if len(findings) > limit else []


def _share_table(
    results: AuditResults, columns: Mapping[str, ClassShares], title: str, detailed: bool = False
) -> Table:
    """A row for each class, and a column for each split or slice. `detailed` adds counts beside each share."""
    # Pixels are too many to be worth listing.
    with_objects = detailed and results["amount_unit"] == "objects"

    def cells(share: ClassShare) -> list[Cell]:
        # An absent class gets no number, so that it does not look like a rare one.
        row: list[Cell] = [Score(share["share"], digits=2) if share["amount"] else None]
        if with_objects:
            row.append(share["amount"])
        if detailed:
            row.append(share["images"])
        return row

    header = ["class"]
    for name in columns:
        header.append(shorten_label(name))
        if with_objects:
            header.append("objects")
        if detailed:
            header.append("images")
    labels = results["labels"]
    assert labels is not None
    rows = []
    for class_name in labels["names"]:
        row: list[Cell] = [class_name]
        for column in columns.values():
            row += cells(column["classes"][class_name])
        rows.append(row)
    return Table(header, rows, title, swatches=labels["colours"])


def _labelled_splits(results: AuditResults) -> dict[str, LabelledSplit]:
    return {name: cast(LabelledSplit, split) for name, split in results["splits"].items() if "classes" in split}


def _slice_tables(results: AuditResults) -> Iterator[Table]:
    for name, split in _labelled_splits(results).items():
        for tag, slices in split["slices"].items():
            if len(slices) < 2:
                continue
            values = list(slices)
            for start in range(0, len(values), _MAX_COLUMNS):
                columns = {value: slices[value] for value in values[start : start + _MAX_COLUMNS]}
                yield _share_table(results, columns, f"{name}, by {tag}".removeprefix("all, "))


def _gallery(examples: Sequence[Example], kind: str, **options: Any) -> list[Block]:
    pictures = []
    for example in examples:
        if example.kind == kind:
            caption = f"{example.split}: {image_name(shorten_label(example.id, 60))}".removeprefix("all: ")
            pictures.append(picture(example.view, caption, photo=True))
    return [Gallery(pictures, **options)] if pictures else []


def _finding_blocks(results: AuditResults, examples: Sequence[Example], severity: Severity) -> Iterator[Block]:
    limit = _MAX_ON_PAGE[severity]
    for kind, findings in _findings_by_kind(results):
        if findings[0]["severity"] != severity:
            continue
        # An empty gallery serves as a heading.
        yield Gallery([], f"{TITLES[kind]} ({len(findings):,})")
        yield Facts([(f"{number}.", finding["message"]) for number, finding in enumerate(findings[:limit], start=1)])
        yield from _omitted_note(findings, limit)
        legend = [(_HIGHLIGHTED[kind], HIGHLIGHT)] if kind in _HIGHLIGHTED else []
        yield from _gallery(examples, kind, legend=legend)


def _sections(results: AuditResults, examples: Sequence[Example]) -> Iterator[Section]:
    rows = [(TITLES[kind], findings[0]["severity"], len(findings)) for kind, findings in _findings_by_kind(results)]
    if rows:
        yield Section("Summary", [Table(["finding", "severity", "number"], rows, left=2)])
    if results["errors"]:
        yield Section("Errors", list(_finding_blocks(results, examples, "error")))
    if results["warnings"]:
        yield Section("Warnings", list(_finding_blocks(results, examples, "warning")))
    if splits := _labelled_splits(results):
        shares = _share_table(results, splits, "By split", detailed=True)
        note = f"Each class's share of the {results['amount_unit']} in %, and the number of images that hold it."
        yield Section("Class shares", [note, shares, *_slice_tables(results)])
    labels = results["labels"]
    legend = list(zip(labels["names"], labels["colours"], strict=True))[:_MAX_CLASSES] if labels else []
    if blocks := _gallery(examples, SAMPLES, columns=3, legend=legend):
        if legend:
            blocks.insert(0, "No check can detect badly drawn labels, so look at a few.")
        yield Section("Samples", blocks)


def write_audit(folder: Path, results: AuditResults, examples: Sequence[Example]) -> None:
    """Write the page, then audit.json, which marks the audit as finished."""
    images = sum(split["num_samples"] for split in results["splits"].values())
    counts = {"Errors": results["errors"], "Warnings": results["warnings"], "Images": images}
    cards = [Card(name, _Count(number)) for name, number in counts.items()]
    notes = ["An error stops a run or makes its score wrong. A warning may be about something that is intended."]
    page = Page(results["dataset"], list(_sections(results, examples)), cards, [_scope(results)], notes, kind="audit")
    write_page(folder / PAGE, page)
    write_json(folder / FILE, {"format_version": FORMAT_VERSION, **results})


def _terminal_blocks(results: AuditResults, page: Path) -> Iterator[RenderableType | Table]:
    splits, labels = _labelled_splits(results), results["labels"]
    if splits and labels and len(labels["names"]) <= _MAX_CLASSES:
        yield _share_table(results, splits, f"Shares of the {results['amount_unit']}, in %")
    warnings_first = sorted(_findings_by_kind(results), key=lambda group: group[0] in ERRORS)
    for kind, findings in warnings_first:
        severity = findings[0]["severity"]
        limit = _MAX_ON_TERMINAL[severity]
        style = "bold red" if severity == "error" else "bold yellow"
        lines = [finding["message"] for finding in findings[:limit]] + _omitted_note(findings, limit)
        title = f"{severity.capitalize()}: {TITLES[kind]} ({len(findings):,})"
        yield Text.assemble((title, style), *(f"\n  {printable(line)}" for line in lines))
    yield Text.assemble((_verdict(results), "bold"), printable(f"\n{_scope(results)}\nPage: {page}"))


def print_audit(results: AuditResults, page: Path) -> None:
    """Print the audit. The errors and the verdict come last, so that they stay on screen."""
    show(_terminal_blocks(results, page))
