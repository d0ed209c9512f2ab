"""report.html: one page about a run, made from its folder alone."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import plural
from ..render.formatting import protocol_sentence, score_name
from ..render.page import Card, Facts, Page, Section, write_page
from ..render.table import Score
from ..results.folder import RunFolder
from ..scores.statistic import UNBOUNDED
from ..tasks.tables import interval_notes, score_table, training_notes
from .published import published_table

Results = Mapping[str, Any]

# After the headline, those of these that the run has.
_CARDS = ("pixel_accuracy", "miou_tail", "precision", "recall", "ap", "fid", "kid")
_MODELS = {"predictions": "Saved predictions", "checkpoint": "A trained model", None: "A model"}
_PROVENANCE = ("command", "model", "weights", "weights_hash", "ground_truth_hash", "devices", "seed", "finished")


def _cards(results: Results) -> Iterator[Card]:
    if (headline := results["headline"]) is None:
        return
    groups = Score.of(results, headline, over="group_intervals")
    note = f"{groups.interval} over {plural(results['groups']['kind'])}" if groups.has_interval else ""
    yield Card(score_name(results, headline) + " (partial)" * results["partial"], Score.of(results, headline), note)
    for key in _CARDS:
        if key != headline and results["metrics"].get(key) is not None:
            yield Card(score_name(results, key), Score.of(results, key))


def _task_sections(results: Results, folder: RunFolder) -> Iterator[Section]:
    """A task brings its own in `report_<task>.py`."""
    module = f"{__package__}.report_{results['protocol']['task']}"
    if results["headline"] is None:
        return
    if published := published_table({"this run": results}):
        yield Section("Published scores", [published])
    if find_spec(module):
        yield from import_module(module).sections(results, folder)
    if results["headline"] not in UNBOUNDED:
        yield Section("All scores", [score_table(results, results["metrics"])])


def _words(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{key} {_words(inner)}" for key, inner in value.items() if inner not in (None, {}, []))
    return ", ".join(map(_words, value)) if isinstance(value, list) else str(value)


def _provenance(results: Results) -> Section:
    provenance, protocol = results["provenance"], results["protocol"]
    facts = {key: provenance.get(key) for key in (*_PROVENANCE, "versions")}
    facts |= {key: protocol.get(key) for key in ("inference", "metrics")}
    facts["ignored values"] = protocol.get("labels", {}).get("ignored")
    facts["intervals"] = results["intervals"].get(results["headline"], {}).get("method")
    entries = [(key.replace("_", " "), _words(value)) for key, value in facts.items() if value not in (None, {}, [])]
    return Section("Provenance", [Facts(entries)])


def write_report(folder: RunFolder) -> Path:
    results = folder.results()
    model, protocol = results["provenance"].get("model"), results["protocol"]
    unscored = ["There are no scores, as the split has no labels."] * (results["headline"] is None)
    page = Page(
        f"{_MODELS.get(model, model)} on {protocol['dataset']}",
        [*_task_sections(results, folder), _provenance(results)],
        cards=list(_cards(results)),
        lead=[protocol_sentence(results), *unscored, *training_notes(results)],
        notes=[" ".join(interval_notes(results))],
        warnings=results["warnings"],
    )
    return write_page(folder.path / "report.html", page)
