"""The report of a robustness run, made from its folder alone, and its summary on the terminal."""

from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from ...render.figures import Picture, open_thumbnail, picture
from ...render.formatting import printable
from ...render.page import Block, Card, Gallery, Page, Section, write_page
from ...render.table import Score
from ...render.terminal import show
from ...results.folder import RunFolder
from ...results.robustness_file import CLEAN, Cell, strip_file
from ...scores.robustness import Estimate
from ...tasks.condition_notes import condition_notes
from ...tasks.tables import slice_tables
from ..cost_tables import run_cost_tables
from ..report import provenance_section, report_title
from . import tables
from .curves import Curve, curves_plot
from .run import Robustness

_MAX_LEGEND_CLASSES = 40


def robustness_curves(robustness: Robustness) -> Picture:
    summary = robustness.results
    clean_score = Score.of(robustness.run.results, summary["metric"])
    clean: Estimate = {"value": clean_score.value, "low": clean_score.low, "high": clean_score.high}
    panels: dict[str, dict[str, Curve]] = {}
    for name in tables.worst_first(summary):
        corrupted = {int(severity): cell["score"] for severity, cell in summary["cells"][name].items()}
        panels[name] = {"": {0: clean, **corrupted}}
    return curves_plot(panels, tables.info_of_metric(summary))


def _strips(robustness: Robustness, folder: RunFolder, number: int) -> Iterator[Block]:
    summary, labels = robustness.results, robustness.run.results["protocol"].get("labels")
    legend = list(zip(labels["names"], labels["colours"], strict=True)) if labels else []
    if len(legend) > _MAX_LEGEND_CLASSES:
        legend = []
    for name in tables.worst_first(summary):
        cells = [CLEAN, *(Cell(name, int(severity)) for severity in summary["by_severity"])]
        files = {cell: strip_file(folder, number, cell) for cell in cells}
        pictures = [
            picture(open_thumbnail(folder.examples, file.name), _caption(cell), photo=True)
            for cell, file in files.items()
            if file.is_file()
        ]
        if pictures:
            yield Gallery(pictures, name, columns=6, legend=legend)
            legend = []


def _caption(cell: Cell) -> str:
    return "clean" if cell == CLEAN else f"severity {cell.severity}"


def _sections(robustness: Robustness, folder: RunFolder) -> Iterator[Section]:
    summary, results = robustness.results, robustness.run.results
    yield Section("Corruptions", [robustness_curves(robustness), tables.score_table(summary)])
    yield Section("Drops", [tables.drop_table(summary)])
    if summary["classes"]:
        yield Section("Classes", [tables.class_table(summary, results)])
    for number, sample_id in enumerate(summary["examples"]):
        if strips := list(_strips(robustness, folder, number)):
            lead = f"The image {sample_id} as the model saw it, above its prediction."
            yield Section(f"Example {number + 1}" if len(summary["examples"]) > 1 else "Example", [lead, *strips])
    slices: list[Block] = [*condition_notes(results), *slice_tables(results)]
    if slices:
        yield Section("Slices of the clean images", slices)
    for table in run_cost_tables(results):
        yield Section("Cost", [table])
    yield provenance_section(results)


def write_robustness_report(folder: RunFolder) -> Path:
    robustness = Robustness.load(folder.path)
    summary, results = robustness.results, robustness.run.results
    info, overall = tables.info_of_metric(summary), summary["overall"]
    page = Page(
        f"{report_title(results)}, under corruption",
        list(_sections(robustness, folder)),
        cards=[
            Card("mPC (partial)" if summary["partial"] else "mPC", tables.as_score(overall["score"], info)),
            Card("rPC", tables.as_score(overall["kept"])),
            Card(f"clean {info.label}", Score.of(results, summary["metric"])),
        ],
        lead=tables.protocol_sentences(summary, results),
        notes=[" ".join(tables.interval_sentences(summary, results))],
        warnings=results["warnings"],
        kind="robustness",
    )
    return write_page(folder.report_file, page)


def print_robustness(robustness: Robustness) -> None:
    summary, results = robustness.results, robustness.run.results
    headline = Text(printable(tables.headline_sentence(summary, results)), style="bold")
    of_clean_images = [f"Of the clean images: {sentence}" for sentence in condition_notes(results)]
    show([*run_cost_tables(results), *tables.terminal_blocks(summary, results), *of_clean_images, headline])
