"""The tables and sentences about one run that the terminal and the report share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..errors import count, format_list, plural
from ..render.formatting import metric_name, slice_name
from ..render.table import Cell, Score, Table
from ..scores.intervals import FEW_IMAGES
from ..scores.statistic import UNBOUNDED

Results = Mapping[str, Any]

FEW_NOTE = f"† Labelled in fewer than {FEW_IMAGES} images: neither its score nor its interval is reliable."


def class_name(name: str, entry: Mapping[str, Any]) -> str:
    """With a dagger if its score rests on a few images."""
    return f"{name} †" if entry.get("few_images") else name


def few_note(results: Results) -> str:
    return FEW_NOTE if any(entry.get("few_images") for entry in results["per_class"].values()) else ""


def score_table(results: Results, keys: Iterable[str], title: str = "") -> Table:
    """With a second column where there are intervals over groups."""
    keys = list(keys)
    columns = {"value" if UNBOUNDED & set(keys) else "%": "intervals"}
    if any(ends["low"] is not None for ends in results.get("group_intervals", {}).values()):
        columns = {"%, over images": "intervals", f"over {plural(results['groups']['kind'])}": "group_intervals"}
    rows: list[list[Cell]] = [
        [metric_name(key), *(Score.of(results, key, 1, over) for over in columns.values())] for key in keys
    ]
    return Table(["score", *columns], rows, title)


def slice_tables(results: Results, columns: Sequence[str], with_intervals: int | None = None) -> Iterator[Table]:
    """One for each kind of slice. `with_intervals` is the number of columns that show theirs."""
    over = {key: "intervals" if key in columns[:with_intervals] else "" for key in columns}
    for kind, values in results["slices"].items():
        rows = [
            (slice_name(value, own), own["num_samples"], *(Score.of(own, key, over=over[key]) for key in columns))
            for value, own in values.items()
        ]
        yield Table([kind, "images", *map(metric_name, columns)], rows, bar=2)


def interval_notes(results: Results) -> Iterator[str]:
    """Which question the headline's intervals answer, or why it has none."""
    headline = results["headline"]
    ends = results["intervals"].get(headline)
    if not ends or headline in UNBOUNDED:
        return
    if ends["low"] is None:
        yield f"No interval is given. {ends['reason']}"
    elif "groups" not in results:
        yield "Brackets hold 95% intervals: where the score could lie on other images like these."
    else:
        kind, groups = results["groups"]["kind"], Score.of(results, headline, over="group_intervals")
        yield f"Brackets hold 95% intervals: where the score could lie on other images from these {plural(kind)}."
        if groups.has_interval:
            yield (
                f"On other {plural(kind)}, {metric_name(headline)} could lie in {groups.interval}, as found by leaving "
                f"out each of the {count(results['groups']['count'], kind)} in turn."
            )
        else:
            yield f"There is no interval for other {plural(kind)}. {results['group_intervals'][headline]['reason']}"


def training_notes(results: Results) -> Iterator[str]:
    """What the model had seen."""
    exposure = results.get("exposure") or {}
    if exposure.get("zero_shot"):
        seen = f" It saw {format_list(exposure['datasets'])}." if exposure["datasets"] else ""
        yield f"Zero-shot: the model saw nothing of {results['protocol']['dataset']} in training or selection.{seen}"
    if training := results.get("training"):
        synthetic = f" and {training['synthetic_images']:,} synthetic ones" if training["synthetic_images"] else ""
        yield (
            f"Trained for {count(training['steps'], 'step')} on {count(training['train_images'], 'image')}{synthetic}. "
            f"These are the weights of step {training['step']:,}."
        )
