"""An audit as audit.json, as a page, and on the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import Image
from rich.console import RenderableType
from rich.text import Text

from ...errors import count
from ...files import write_json
from ...render.figures import picture, short
from ...render.formatting import printable
from ...render.page import Block, Card, Facts, Gallery, Page, Section, write_page
from ...render.table import Cell, Score, Table
from ...render.terminal import show
from .findings import ERRORS, TITLES

FORMAT_VERSION = 1
FILE, PAGE = "audit.json", "audit.html"
MARK = (255, 0, 200)
SAMPLES = "samples"
"""The kind of an example that shows no finding."""

Found = Mapping[str, Any]
_ON_TERMINAL = {"error": 50, "warning": 5}
_ON_PAGE = {"error": 200, "warning": 20}
_MOST_COLUMNS = 12
_MOST_CLASSES = 50
_MARKED = {"unknown_values": "unknown pixels"}
_MARKED |= dict.fromkeys(["duplicate_instance", "tiny_instance", "overlapping_instance"], "the object")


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


def _by_kind(found: Found) -> Iterator[tuple[str, list[Found]]]:
    return ((kind, list(own)) for kind, own in groupby(found["findings"], lambda finding: finding["kind"]))


def _verdict(found: Found) -> str:
    errors, warnings = (count(found[f"{noun}s"], noun) if found[f"{noun}s"] else f"no {noun}s" for noun in _ON_PAGE)
    return f"{errors.capitalize()} and {warnings}."


def _scope(found: Found) -> str:
    sizes = ", ".join(f"{name} ({count(own['num_samples'], 'image')})" for name, own in found["splits"].items())
    if list(found["splits"]) == ["all"]:
        sizes = count(found["splits"]["all"]["num_samples"], "image")
    absent = f" This copy has no {' or '.join(found['absent_splits'])} split." if found["absent_splits"] else ""
    return f"Read {'only the start of ' if found['partial'] else ''}{found['dataset']}: {sizes}.{absent}"


def _rest(findings: Sequence[Found], most: int) -> list[str]:
    return [f"{FILE} has {len(findings) - most:,} more."] if len(findings) > most else []


def _share(entry: Found) -> Cell:
    """A class that is absent must not look like a rare one."""
    return Score(entry["share"], digits=2) if entry["amount"] else None


def _share_table(found: Found, parts: Mapping[str, Found], title: str, detailed: bool = False) -> Table:
    # Pixels are too many to be worth listing.
    has_counts = found["amount_unit"] == "objects"

    def cells(entry: Found) -> list[Cell]:
        objects = [entry["amount"]] if has_counts else []
        return [_share(entry), *objects, entry["images"]] if detailed else [_share(entry)]

    more = []
    if detailed:
        more = ["objects", "images"] if has_counts else ["images"]
    header = ["class", *(text for name in parts for text in (short(name), *more))]
    names, colours = found["labels"]["names"], found["labels"]["colours"]
    rows = [[name, *(cell for own in parts.values() for cell in cells(own["classes"][name]))] for name in names]
    return Table(header, rows, title, swatches=colours)


def _labelled(found: Found) -> dict[str, Found]:
    return {name: own for name, own in found["splits"].items() if "classes" in own}


def _slice_tables(found: Found) -> Iterator[Table]:
    for split, own in _labelled(found).items():
        for kind, slices in own["slices"].items():
            values = list(slices) if len(slices) > 1 else []
            for start in range(0, len(values), _MOST_COLUMNS):
                parts = {value: slices[value] for value in values[start : start + _MOST_COLUMNS]}
                yield _share_table(found, parts, f"{split}, by {kind}".removeprefix("all, "))


def _gallery(examples: Sequence[Example], kind: str, **options: Any) -> list[Block]:
    pictures = [
        picture(e.view, f"{e.split}: {short(e.id, 60)}".removeprefix("all: "), photo=True)
        for e in examples
        if e.kind == kind
    ]
    return [Gallery(pictures, **options)] if pictures else []


def _finding_blocks(found: Found, examples: Sequence[Example], severity: str) -> Iterator[Block]:
    most = _ON_PAGE[severity]
    for kind, findings in _by_kind(found):
        if findings[0]["severity"] == severity:
            heading = Gallery([], f"{TITLES[kind]} ({len(findings):,})")
            listed = Facts([(f"{number}.", own["message"]) for number, own in enumerate(findings[:most], start=1)])
            yield heading
            yield listed
            yield from _rest(findings, most)
            yield from _gallery(examples, kind, legend=[(_MARKED[kind], MARK)] if kind in _MARKED else [])


def _sections(found: Found, examples: Sequence[Example]) -> Iterator[Section]:
    rows = [[TITLES[kind], own[0]["severity"], len(own)] for kind, own in _by_kind(found)]
    if rows:
        yield Section("Summary", [Table(["finding", "severity", "number"], rows, left=2)])
    for severity in (severity for severity in _ON_PAGE if found[f"{severity}s"]):
        yield Section(f"{severity.capitalize()}s", list(_finding_blocks(found, examples, severity)))
    if labelled := _labelled(found):
        shares = _share_table(found, labelled, "By split", detailed=True)
        note = f"Each class's share of the {found['amount_unit']} in %, and the number of images that hold it."
        yield Section("Class shares", [note, shares, *_slice_tables(found)])
    labels = found["labels"] or {"names": [], "colours": []}
    legend = list(zip(labels["names"], labels["colours"], strict=True))[:_MOST_CLASSES]
    if gallery := _gallery(examples, SAMPLES, columns=3, legend=legend):
        yield Section(
            "Samples", [*["No check sees labels that are drawn badly, so look at a few."] * bool(legend), *gallery]
        )


def write_audit(folder: Path, found: Found, examples: Sequence[Example]) -> None:
    """audit.json comes last, as it marks the audit as finished."""
    images = sum(own["num_samples"] for own in found["splits"].values())
    counts = {"Errors": found["errors"], "Warnings": found["warnings"], "Images": images}
    cards = [Card(name, _Count(number)) for name, number in counts.items()]
    notes = ["An error stops a run or makes its score wrong. What is warned of may be as intended."]
    page = Page(found["dataset"], list(_sections(found, examples)), cards, [_scope(found)], notes, kind="audit")
    write_page(folder / PAGE, page)
    write_json(folder / FILE, {"format_version": FORMAT_VERSION, **found})


def _parts(found: Found, page: Path) -> Iterator[RenderableType | Table]:
    if (labelled := _labelled(found)) and len(found["labels"]["names"]) <= _MOST_CLASSES:
        yield _share_table(found, labelled, f"Shares of the {found['amount_unit']}, in %")
    for kind, findings in sorted(_by_kind(found), key=lambda pair: pair[0] in ERRORS):
        severity = findings[0]["severity"]
        most, style = _ON_TERMINAL[severity], "bold red" if kind in ERRORS else "bold yellow"
        lines = [*(finding["message"] for finding in findings[:most]), *_rest(findings, most)]
        title = f"{severity.capitalize()}: {TITLES[kind]} ({len(findings):,})"
        yield Text.assemble((title, style), *(f"\n  {printable(line)}" for line in lines))
    yield Text.assemble((_verdict(found), "bold"), printable(f"\n{_scope(found)}\nPage: {page}"))


def print_audit(found: Found, page: Path) -> None:
    """The errors and the verdict come last, where the eye is when the command ends."""
    show(_parts(found, page))
