"""report.html: one page about a run, made from its folder alone."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import plural
from ..render.page import Card, Facts, Page, Section, write_page
from ..render.table import Score
from ..results.folder import RunFolder
from ..schema import Results, info_of
from ..tasks.condition_notes import condition_notes
from ..tasks.registry import view_of
from ..tasks.scoring import upgrade_results
from ..tasks.tables import interval_notes, scores_at_least, training_notes
from .cost_tables import run_cost_tables
from .published import published_rows, published_table
from .training_curves import training_sections

_MODEL_TITLES = {"predictions": "Saved predictions", "checkpoint": "A trained model", None: "A model"}
_PROVENANCE_KEYS = (
    *("command", "model", "weights", "weights_hash", "ground_truth_hash"),
    *("devices", "seed", "finished", "versions"),
)


def write_report(folder: RunFolder) -> Path:
    results = upgrade_results(folder.results())
    view = view_of(results["protocol"]["task"])
    lead = [view.protocol_sentence(results)]
    sections = []
    if results["headline"] is None:
        lead.append("There are no scores, as the split has no labels.")
    else:
        if published := published_table({"this run": results}):
            sections.append(Section("Published scores", [published]))
        sections += view.page_sections(results, folder)
    sections += [Section("Cost", [table]) for table in run_cost_tables(results)]
    page = Page(
        report_title(results),
        [*sections, *training_sections(results, folder), provenance_section(results)],
        cards=list(_cards(results)),
        lead=[*lead, *training_notes(results), *condition_notes(results)],
        notes=[" ".join(interval_notes(results))],
        warnings=results["warnings"],
    )
    return write_page(folder.report_file, page)


def report_title(results: Results) -> str:
    model = results["provenance"].get("model")
    return f"{_MODEL_TITLES.get(model, model)} on {results['protocol']['dataset']}"


def _cards(results: Results) -> Iterator[Card]:
    if results["headline"] is None:
        return
    headline, *other_keys = scores_at_least(results, "primary")
    over_groups = Score.of(results, headline, over="group_intervals")
    note = f"{over_groups.interval} over {plural(results['groups']['kind'])}" if over_groups.has_interval else ""
    partial = " (partial)" if results["partial"] else ""
    yield Card(_card_name(results, headline) + partial, Score.of(results, headline, digits=2), note)
    # A score has the same digits here as where the terminal sets it beside a published one.
    published = {key for row in published_rows(results) for key in row["metrics"]}
    for key in other_keys:
        if results["metrics"][key] is not None:
            yield Card(_card_name(results, key), Score.of(results, key, digits=2 if key in published else 1))


def _card_name(results: Results, key: str) -> str:
    info = info_of(results, key)
    return f"{info.label}, {info.unit}" if info.unit and not info.is_percent else info.label


def _is_empty(value: Any) -> bool:
    return value in (None, {}, [])


def _in_words(value: Any) -> str:
    """Nested plain data as one line of text."""
    if isinstance(value, Mapping):
        return "; ".join(f"{key} {_in_words(inner)}" for key, inner in value.items() if not _is_empty(inner))
    if isinstance(value, list):
        return ", ".join(map(_in_words, value))
    return str(value)


def provenance_section(results: Results) -> Section:
    protocol = results["protocol"]
    facts = {key: results["provenance"].get(key) for key in _PROVENANCE_KEYS}
    facts |= {key: protocol.get(key) for key in ("corruption", "inference", "metrics")}
    if "labels" in protocol:
        facts["ignored values"] = protocol["labels"]["ignored"]
    if interval := results["intervals"].get(str(results["headline"])):
        facts["intervals"] = interval.get("method")
    entries = [(key.replace("_", " "), _in_words(value)) for key, value in facts.items() if not _is_empty(value)]
    return Section("Provenance", [Facts(entries)])
