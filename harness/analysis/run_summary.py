"""A run's results on the terminal."""

from collections.abc import Iterator

from rich.text import Text

from ..render.formatting import printable
from ..render.table import Score, Table
from ..render.terminal import show
from ..schema import Results
from ..tasks.condition_notes import condition_notes
from ..tasks.registry import view_of
from ..tasks.scoring import upgrade_results
from ..tasks.tables import interval_notes, training_notes
from .cost_tables import run_cost_tables
from .published import published_table


def print_results(results: Results) -> None:
    """The headline comes last, where the eye is when the command ends."""
    show(_summary_blocks(upgrade_results(results)))


def _summary_blocks(results: Results) -> Iterator[Table | Text | str]:
    view, headline = view_of(results["protocol"]["task"]), results["headline"]
    if headline is None:
        yield from run_cost_tables(results)
        yield f"No scores, as the split has no labels: {view.protocol_sentence(results)}"
        return
    yield from view.terminal_tables(results)
    if published := published_table({"this run": results}):
        yield published
    yield from run_cost_tables(results)
    if notes := [*condition_notes(results), *training_notes(results), *interval_notes(results)]:
        yield "\n".join(notes)
    score = Score.of(results, headline, digits=2)
    unit = "" if score.info.is_percent else f" {score.info.unit}".rstrip()
    partial = "  (partial)" if results["partial"] else ""
    line = printable(f"{score.info.label} {score}{unit}{partial}")
    yield Text.assemble((line, "bold"), "\n", printable(view.protocol_sentence(results)))
