"""The tables and sentences about a robustness run, for the terminal and the report alike."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ...errors import count, format_list, plural
from ...render.table import Cell, Score, Table
from ...results.robustness_file import CellScores, RobustnessResults
from ...schema import MetricInfo, Results
from ...scores.robustness import Estimate
from ...tasks.registry import view_of
from ...tasks.tables import FEW_IMAGES_NOTE, class_name, class_score_label
from .summary import LEAST_CLEAN_SCORE

SHARE = MetricInfo()
_MAX_CLASSES_ON_TERMINAL = 5


def info_of_metric(summary: RobustnessResults) -> MetricInfo:
    return MetricInfo(**summary["metric_info"])


def as_score(estimate: Estimate, info: MetricInfo = SHARE, digits: int = 1, signed: bool = False) -> Score:
    return Score(estimate["value"], estimate["low"], estimate["high"], info, digits, signed)


def over_groups(estimate: Estimate, info: MetricInfo = SHARE) -> Score:
    return Score(estimate["value"], estimate.get("group_low"), estimate.get("group_high"), info)


def _without_interval(score: Score) -> Score:
    return replace(score, low=None, high=None)


def _severity_cells(summary: RobustnessResults, name: str, read: Callable[[CellScores], Score]) -> list[Cell]:
    return [read(summary["cells"][name][severity]) for severity in summary["by_severity"]]


def worst_first(summary: RobustnessResults) -> list[str]:
    return sorted(summary["by_corruption"], key=lambda name: summary["by_corruption"][name]["score"]["value"] or 0)


def score_table(summary: RobustnessResults, brief: bool = False) -> Table:
    """A row for each corruption, and one for all. If `brief`, only rPC has its interval."""
    info = info_of_metric(summary)

    def plain(estimate: Estimate) -> Score:
        return _without_interval(as_score(estimate, info))

    by_severity = {
        name: _severity_cells(summary, name, lambda cell: plain(cell["score"])) for name in worst_first(summary)
    }
    rows = [(name, cells, summary["by_corruption"][name]) for name, cells in by_severity.items()]
    rows.append(("all", [plain(mean["score"]) for mean in summary["by_severity"].values()], summary["overall"]))
    return Table(
        ["corruption", *summary["by_severity"], "mPC", "rPC"],
        [
            [name, *cells, plain(mean["score"]) if brief else as_score(mean["score"], info), as_score(mean["kept"])]
            for name, cells, mean in rows
        ],
        f"{info.label} at each severity",
        bar=len(summary["by_severity"]) + 2,
    )


def drop_table(summary: RobustnessResults) -> Table:
    info = info_of_metric(summary)
    rows: list[list[Cell]] = [
        [name, *_severity_cells(summary, name, lambda cell: as_score(cell["drop"], info))]
        for name in worst_first(summary)
    ]
    rows.append(["all", *(as_score(mean["drop"], info) for mean in summary["by_severity"].values())])
    return Table(
        ["corruption", *summary["by_severity"]],
        rows,
        f"The drop in {info.label} at each severity",
        "The clean score minus the corrupted one, paired by image. The intervals are not corrected for multiple "
        "comparisons.",
    )


def severity_table(summary: RobustnessResults) -> Table:
    info = info_of_metric(summary)
    rows: list[list[Cell]] = [
        [severity, as_score(mean["score"], info), as_score(mean["drop"], info)]
        for severity, mean in summary["by_severity"].items()
    ]
    return Table(["severity", f"mean {info.label}", "paired drop"], rows)


def class_table(summary: RobustnessResults, results: Results, brief: bool = False) -> Table:
    classes = list(summary["classes"].items())[: _MAX_CLASSES_ON_TERMINAL if brief else None]
    rows: list[list[Cell]] = []
    for name, scores in classes:
        failure = "never"
        if scores["fails_at"] is not None:
            failure = f"{scores['fails_at']}: {format_list(scores['fails_under'], 1 if brief else 3)}"
        by_severity = [] if brief else [Score(value) for value in scores["by_severity"].values()]
        marked_name = class_name(name, results["per_class"][name])
        rows.append([marked_name, failure, Score(scores["clean"]), *by_severity, as_score(scores["kept"])])
    label = class_score_label(results, summary["class_metric"])
    note = f"A class fails at the lowest severity at which a corruption costs more than half of its clean {label}."
    if not brief:
        note += (
            " Each severity shows the mean over the corruptions. Left out are classes that are absent, are excluded "
            f"from the mean, or have a clean {label} under {100 * LEAST_CLEAN_SCORE:g}."
        )
    if any(results["per_class"][name].get("few_images") for name, _ in classes):
        note += f" {FEW_IMAGES_NOTE}"
    header = ["class", "fails at", f"clean {label}", *([] if brief else summary["by_severity"]), "rPC"]
    return Table(header, rows, "The classes that fail first", note, left=2, bar=len(header) - 1)


def protocol_sentences(summary: RobustnessResults, results: Results) -> list[str]:
    severities = "severity" if len(summary["by_severity"]) == 1 else "severities"
    grid = f"{count(len(summary['cells']), 'corruption')} at {severities} {', '.join(summary['by_severity'])}"
    return [
        view_of(results["protocol"]["task"]).protocol_sentence(results),
        f"mPC is the mean {info_of_metric(summary).label} under {grid}, and rPC is its share of the clean score.",
    ]


def interval_sentences(summary: RobustnessResults, results: Results) -> Iterator[str]:
    overall = summary["overall"]
    if overall["score"]["low"] is None:
        yield f"No interval is given. {results['intervals'][summary['metric']].get('reason', '')}".rstrip()
        return
    yield "Brackets are 95% confidence intervals: where the figure could lie on other images like these."
    if (mpc := over_groups(overall["score"], info_of_metric(summary))).has_interval:
        kind, rpc = plural(results["groups"]["kind"]), over_groups(overall["kept"])
        yield f"On other {kind}, mPC could lie in {mpc.interval}, and rPC in {rpc.interval or 'any range'}."


def headline_sentence(summary: RobustnessResults, results: Results) -> str:
    info, overall = info_of_metric(summary), summary["overall"]
    clean = Score.of(results, summary["metric"], digits=2)
    mpc, rpc = as_score(overall["score"], info, digits=2), as_score(overall["kept"])
    return f"Clean {info.label} {clean}, mPC {mpc}, rPC {rpc}{' (partial)' if summary['partial'] else ''}"


def terminal_blocks(summary: RobustnessResults, results: Results) -> Iterator[Table | str]:
    yield score_table(summary, brief=True)
    yield severity_table(summary)
    if summary["classes"]:
        yield class_table(summary, results, brief=True)
    yield "\n".join([*protocol_sentences(summary, results), *interval_sentences(summary, results)])
