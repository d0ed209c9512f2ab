"""From a run's records and protocol to its results, for any task."""

from collections.abc import Mapping, Sequence
from typing import cast

from ..schema import MetricInfo, Record, Results, RunProtocol
from ..scores import user_metrics
from ..scores.statistic import Scorer, Scoring
from ..scores.summary import Summary, describe_metrics, summarise_scoring
from .registry import view_of


def build_scoring(
    records: Sequence[Record],
    protocol: RunProtocol,
    user_scorers: Sequence[Scorer] = (),
    user_info: Mapping[str, MetricInfo] | None = None,
) -> Scoring:
    """Join what each scorer reads from the records. The task's own come first."""
    view = view_of(protocol["task"])
    scoring = Scoring([], metric_info={**(user_info or {}), **view.metric_info(protocol)})
    for scorer in [*view.scorers(protocol), user_metrics.score_ratios, *user_scorers]:
        scoring.add(scorer(records, protocol))
    return scoring


def summarise(
    records: Sequence[Record],
    protocol: RunProtocol,
    user_scorers: Sequence[Scorer] = (),
    user_info: Mapping[str, MetricInfo] | None = None,
    with_intervals: bool = True,
) -> Summary:
    scoring = build_scoring(records, protocol, user_scorers, user_info)
    return summarise_scoring(scoring, records, protocol, with_intervals)


def stored_info(results: Results) -> dict[str, MetricInfo]:
    """The `MetricInfo`s in a run's results. For a user's metric, they are the only source."""
    return {key: MetricInfo(**info) for key, info in results.get("metric_info", {}).items()}


def upgrade_results(results: Results) -> Results:
    """A copy of the results, with the keys added that release 0.1 did not store."""
    added: dict[str, object] = {}
    if "metric_info" not in results and results["headline"] is not None:
        protocol = results["protocol"]
        added["metric_info"] = describe_metrics(results, view_of(protocol["task"]).metric_info(protocol))
    if len(results.get("warning_codes", ())) != len(results["warnings"]):
        added["warning_codes"] = [_code_of_released_warning(text) for text in results["warnings"]]
        added["warnings"] = list(map(view_of(results["protocol"]["task"]).current_wording, results["warnings"]))
    return cast(Results, {**results, **added})


def _code_of_released_warning(text: str) -> str:
    """Recover a code from a warning of release 0.1. Only one code matters to later steps."""
    return "selected_on_scored_images" if "was chosen by its score" in text else "unknown"
