"""The tables, sections and sentences about a run that all tasks share, for the terminal and the report alike."""

from collections.abc import Iterable, Iterator

from ..errors import count, format_list, plural
from ..render.formatting import slice_name
from ..render.page import Section
from ..render.table import Cell, Score, Table
from ..schema import CLASS, ClassScores, Prominence, Results, info_of
from ..scores.intervals import FEW_IMAGES

FEW_IMAGES_NOTE = f"† Labelled in fewer than {FEW_IMAGES} images: neither its score nor its interval is reliable."
_MAX_SLICES_ON_TERMINAL = 40


def scores_at_least(results: Results, prominence: Prominence) -> list[str]:
    """The headline, then the scores that are at least this prominent, in the order in which they were declared."""
    keys = [key for key in results["metric_info"] if info_of(results, key).is_at_least(prominence)]
    return [key for key in dict.fromkeys([str(results["headline"]), *keys]) if key in results["metrics"]]


def score_heading(results: Results, key: str) -> str:
    """A score's label in a table whose other numbers are percentages."""
    info = info_of(results, key)
    return info.label if info.is_percent else f"{info.label} ({info.unit or 'not in %'})"


def class_score_label(results: Results, key: str) -> str:
    return info_of(results, CLASS + key).label


def class_name(name: str, scores: ClassScores) -> str:
    """The name, with a dagger if the class's score rests on few images."""
    return f"{name} †" if scores.get("few_images") else name


def class_score(scores: ClassScores, key: str, with_interval: bool) -> Score:
    return Score.of(scores, key, over="intervals" if with_interval else "")


def few_images_note(results: Results) -> str:
    """Explains the dagger, if any class has one."""
    return FEW_IMAGES_NOTE if any(scores.get("few_images") for scores in results["per_class"].values()) else ""


def score_table(results: Results, keys: Iterable[str]) -> Table:
    """A row for each score, with a second column where there are intervals over groups."""
    columns = {"%": "intervals"}
    if any(interval["low"] is not None for interval in results.get("group_intervals", {}).values()):
        columns = {"%, over images": "intervals", f"over {plural(results['groups']['kind'])}": "group_intervals"}
    rows: list[list[Cell]] = [
        [score_heading(results, key), *(Score.of(results, key, over=over) for over in columns.values())] for key in keys
    ]
    return Table(["score", *columns], rows)


def slice_tables(results: Results, brief: bool = False) -> Iterator[Table]:
    """A table of the primary scores for each kind of slice. If `brief`, only the first score has its interval."""
    keys = scores_at_least(results, "primary")
    infos = {key: info_of(results, key) for key in keys}
    for kind, slices in results["slices"].items():
        rows = []
        for value, scores in slices.items():
            cells: list[Cell] = [slice_name(value, scores), scores["num_samples"]]
            for key in keys:
                with_interval = not brief or key == keys[0]
                cells.append(Score.of(scores, key, over="intervals" if with_interval else "", info=infos[key]))
            rows.append(cells)
        yield Table([kind, "images", *(score_heading(results, key) for key in keys)], rows, bar=2)


def brief_slice_tables(results: Results) -> Iterator[Table | str]:
    """The slice tables, cut to fit a terminal of 80 columns."""
    for table in slice_tables(results, brief=True):
        yield Table(table.header, table.rows[:_MAX_SLICES_ON_TERMINAL])
        if len(table.rows) > _MAX_SLICES_ON_TERMINAL:
            yield f"results.json has {len(table.rows) - _MAX_SLICES_ON_TERMINAL} more."


def slice_sections(results: Results) -> Iterator[Section]:
    """The report's section on slices, if the run has any."""
    if tables := list(slice_tables(results)):
        yield Section("Slices", tables)


def all_scores_section(results: Results) -> Section:
    return Section("All scores", [score_table(results, results["metrics"])])


def interval_notes(results: Results) -> Iterator[str]:
    """Which question the headline's intervals answer, or why it has none."""
    headline = results["headline"]
    if headline is None or headline not in results["intervals"]:
        return
    interval = results["intervals"][headline]
    if interval["low"] is None:
        yield f"No interval is given. {interval['reason']}"
    elif "groups" not in results:
        yield "Brackets are 95% confidence intervals: where the score could lie on other images like these."
    else:
        kind = results["groups"]["kind"]
        over_groups = Score.of(results, headline, over="group_intervals")
        yield (
            "Brackets are 95% confidence intervals: where the score could lie on other images from these "
            f"{plural(kind)}."
        )
        if over_groups.has_interval:
            yield (
                f"On other {plural(kind)}, {over_groups.info.label} could lie in {over_groups.interval}, as found by "
                f"leaving out each of the {count(results['groups']['count'], kind)} in turn."
            )
        else:
            yield f"There is no interval for other {plural(kind)}. {results['group_intervals'][headline]['reason']}"


def training_notes(results: Results) -> Iterator[str]:
    """What the model was trained on."""
    leakage = results.get("exposure")
    if leakage and leakage["zero_shot"]:
        seen = f" The model's data came from {format_list(leakage['datasets'])}." if leakage["datasets"] else ""
        yield f"Zero-shot: no data of {results['protocol']['dataset']} was used for training or model selection.{seen}"
    if training := results.get("training"):
        synthetic = f" and {training['synthetic_images']:,} synthetic ones" if training["synthetic_images"] else ""
        steps = count(training["steps"], "step")
        stop = ""
        if "stopped_at" in training:
            steps, stop = f"{training['stopped_at']:,} of {steps}", ", until a callback stopped it"
        weights = "averaged weights (EMA)" if "ema" in training.get("settings", {}) else "weights"
        yield (
            f"Trained for {steps} on {count(training['train_images'], 'image')}{synthetic}{stop}. "
            f"These are the {weights} of step {training['step']:,}."
        )
