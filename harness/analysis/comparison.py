"""Runs set against a baseline: what may be compared, and what was found."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError, did_you_mean, format_list
from ..files import to_json_types
from ..garbage_collection import collector_paused
from ..results.folder import describe_changes
from ..results.run import Run
from ..schema import MetricInfo, Record, Results, RunProtocol, info_of
from ..scores.conditions import has_conditions, thirds_of
from ..scores.differences import Difference, SharedSamples, apply_holm, differences, family_of, pair_statistics
from ..scores.paired import Paired
from ..scores.seeds import Spread, welch_interval
from ..scores.slices import Groups, groups_of, slice_members
from ..scores.statistic import Scoring
from ..tasks.registry import view_of
from ..tasks.scoring import build_scoring, stored_info, upgrade_results
from .cost_tables import describe_costs
from .pairing import refuse_unless_paired, settings_to_compare
from .published import published_rows
from .settings import Setting
from .verdict import Evidence, spread_sentence, verdict

FORMAT_VERSION = 1
_JSON_KEY_OF_FAMILY = {"class": "per_class", "slice": "slices"}


@dataclass
class Contrast:
    """One setting against the baseline."""

    setting: Setting
    rows: list[Difference]
    """The headline comes first."""
    protocol_differences: list[str]
    image_scores: tuple[np.ndarray, np.ndarray]
    """Each image's score under the baseline and under this setting, as means over the seeds."""
    seed_interval: tuple[float, float]
    """Welch's interval of the headline's difference, over seeds."""
    groups_favouring: dict[str, int] | None = None
    """How many groups favour the `run`, the `baseline` or `neither`."""
    verdict: str = ""

    def family(self, *names: str) -> list[Difference]:
        return [row for row in self.rows if row.family in names]


@dataclass
class Comparison:
    baseline: Setting
    metric: str
    group: str | None
    contrasts: list[Contrast] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def settings(self) -> list[Setting]:
        return [self.baseline, *(contrast.setting for contrast in self.contrasts)]

    @property
    def results(self) -> Results:
        """The results of the baseline's first run."""
        return self.baseline.runs[0].results

    @property
    def info(self) -> MetricInfo:
        """Describes the score that the runs are judged by."""
        return info_of(self.results, self.metric)

    @property
    def verdict(self) -> str:
        """One sentence for each run that is set against the baseline."""
        if self.contrasts:
            return "\n".join(contrast.verdict for contrast in self.contrasts)
        return spread_sentence(self.info, self.baseline.spread(self.metric))

    def as_dict(self) -> dict[str, Any]:
        """What `compare --json` writes."""
        dataset = self.results["protocol"]["dataset"]
        tested: dict[str, list[Any]] = {"comparisons": [], "per_class": [], "slices": []}
        for contrast in self.contrasts:
            names = {"run": contrast.setting.source, "baseline": self.baseline.source, "dataset": dataset}
            for row in contrast.rows:
                json_key = _JSON_KEY_OF_FAMILY.get(row.family, "comparisons")
                tested[json_key].append(names | _describe_difference(contrast, row))
        settings = [
            {
                "name": setting.name,
                "dataset": dataset,
                "runs": [run.name for run in setting.runs],
                "metrics": {metric: asdict(setting.spread(metric)) for metric in setting.runs[0].metrics},
                **describe_costs(setting.costs),
            }
            for setting in self.settings
        ]
        return to_json_types(
            {
                "format_version": FORMAT_VERSION,
                **tested,
                "settings": settings,
                "published": published_rows(self.results),
                "warnings": self.warnings,
            }
        )

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}>"


def _describe_difference(contrast: Contrast, row: Difference) -> dict[str, Any]:
    fields = {key: value for key, value in asdict(row).items() if value is not None}
    if row.family == "headline":
        fields["seed_low"], fields["seed_high"] = contrast.seed_interval
        fields["groups_favouring"] = contrast.groups_favouring
        fields["protocol_differences"] = contrast.protocol_differences
        fields["verdict"] = contrast.verdict
    return fields


def records_in_order(run: Run, baseline: Run) -> list[Record]:
    """The run's records, in the baseline's order of images."""
    by_id = {record["id"]: record for record in run.records}
    return [by_id[record["id"]] for record in baseline.records]


def _aligned_scoring(run: Run, baseline: Run) -> Scoring:
    """Read a run's records in the baseline's order, and with the baseline's frequency groups."""
    train_pixels = baseline.results["protocol"].get("train_pixels")
    protocol: RunProtocol = {**run.results["protocol"], "train_pixels": train_pixels}
    return build_scoring(records_in_order(run, baseline), protocol, user_info=stored_info(run.results))


def _stored_score(run: Run, row: Difference) -> float | None:
    """The score that `row` is about, as the run's results.json has it."""
    name = row.name or ""
    if row.family == "class":
        return run.per_class[name].get(row.metric)
    if row.family == "slice":
        slices = run.slices.get(row.kind or "", {})
        return slices[name]["metrics"].get(row.metric) if name in slices else None
    return run.metrics.get(row.metric)


def _mean_stored_score(setting: Setting, row: Difference) -> float:
    return Spread.of([_stored_score(run, row) for run in setting.runs]).mean


def _untested_differences(baseline: Setting, setting: Setting, tested: set[str], headline: str) -> Iterator[Difference]:
    """Scores that the records alone cannot give, such as a user's own, and costly ones of large runs."""
    for metric in baseline.runs[0].metrics:
        if metric not in tested and all(metric in run.metrics for run in (*baseline.runs, *setting.runs)):
            delta = setting.spread(metric).mean - baseline.spread(metric).mean
            yield Difference(family_of(metric, headline), metric, delta)


def _protocol_differences(baseline: Setting, setting: Setting) -> list[str]:
    """`train_pixels` is left out, since every run is read with the baseline's."""
    before, after = ({**side.runs[0].results["protocol"], "train_pixels": None} for side in (baseline, setting))
    return describe_changes(before, after)


def mean_image_scores(scorings: Sequence[Scoring]) -> np.ndarray:
    return np.mean([scoring.image_scores for scoring in scorings], axis=0)


def _seed_interval(comparison: Comparison, setting: Setting) -> tuple[float, float]:
    interval = welch_interval(comparison.baseline.spread(comparison.metric), setting.spread(comparison.metric))
    limit = 1 if comparison.info.is_percent else np.inf
    low, high = np.clip(interval, -limit, limit).tolist()
    return low, high


def _groups_favouring(comparison: Comparison, paired: Paired, groups: Groups) -> dict[str, int]:
    gains = paired.within_groups(comparison.metric, groups.units)
    if comparison.info.lower_is_better:
        gains = -gains
    ahead, behind = int((gains > 1e-12).sum()), int((gains < -1e-12).sum())
    return {"run": ahead, "baseline": behind, "neither": len(gains) - ahead - behind}


def _contrast(
    comparison: Comparison, setting: Setting, samples: SharedSamples, baseline_scorings: Sequence[Scoring]
) -> Contrast:
    """Test one setting against the baseline, which has one scoring per seed."""
    baseline, metric = comparison.baseline, comparison.metric
    scorings = [_aligned_scoring(run, baseline.runs[0]) for run in setting.runs]
    matched = pair_statistics(
        [scoring.statistics for scoring in baseline_scorings],
        [scoring.statistics for scoring in scorings],
        samples.size,
    )
    rows = differences(matched, samples, metric, baseline_scorings[0])
    tested = {row.metric for row in rows if row.name is None}
    rows += _untested_differences(baseline, setting, tested, metric)
    rows.sort(key=lambda row: row.family != "headline")
    for row in rows:
        row.baseline_value = _mean_stored_score(baseline, row)
        # The stored score is a last resort: the run's frequency groups and slices may differ from the baseline's.
        row.value = _mean_stored_score(setting, row) if np.isnan(row.delta) else row.baseline_value + row.delta
    contrast = Contrast(
        setting,
        rows,
        protocol_differences=_protocol_differences(baseline, setting),
        image_scores=(mean_image_scores(baseline_scorings), mean_image_scores(scorings)),
        seed_interval=_seed_interval(comparison, setting),
    )
    paired = next((paired for names, paired in matched.items() if metric in names), None)
    if samples.groups and paired:
        contrast.groups_favouring = _groups_favouring(comparison, paired, samples.groups)
    return contrast


def run_warnings(runs: Sequence[Run]) -> Iterator[str]:
    """Each of the runs' warnings once, naming the runs unless all have it, and then the task's."""
    runs_by_warning: dict[str, list[str]] = {}
    for run in runs:
        for warning in dict.fromkeys(run.results["warnings"]):
            runs_by_warning.setdefault(warning, []).append(run.name)
    for warning, names in runs_by_warning.items():
        yield warning if len(names) == len(runs) else f"{format_list(names, 3)}: {warning}"
    measured = [run.name for run in runs if has_conditions(run.results["protocol"])]
    if measured and not has_conditions(runs[0].results["protocol"]):
        yield (
            f"A comparison uses the baseline's slices, and {runs[0].name} has none by image condition. Evaluate it "
            f"with metrics=conditions, or put {measured[0]} first."
        )
    yield from view_of(runs[0].results["protocol"]["task"]).comparison_warnings(runs)


def upgraded_run(run: Run) -> Run:
    return Run(upgrade_results(run.results), run.path, run.records, run.name)


def compare_settings(settings: Sequence[Setting], metric: str | None = None) -> Comparison:
    """The first setting is the baseline. `metric` takes the headline's place."""
    settings = [Setting(setting.name, [upgraded_run(run) for run in setting.runs]) for setting in settings]
    baseline = settings[0]
    runs = [run for setting in settings for run in setting.runs]
    first = runs[0]
    for run in runs:
        refuse_unless_paired(first, run)
    metric = metric or str(first.results["headline"])
    if lacking := [run for run in runs if metric not in run.metrics]:
        known = lacking[0].metrics
        raise UserError(
            f"{lacking[0].name} has no score {metric}.{did_you_mean(metric, known)} It has {format_list(known, 30)}."
        )
    grouped_run = next((run for run in runs if run.results["protocol"].get("group")), first)
    group = grouped_run.results["protocol"].get("group")
    samples = SharedSamples(
        len(first.records),
        list(first.per_class),
        slice_members(first.records, thirds_of(first.records, first.results["protocol"]))[0],
        groups_of(records_in_order(grouped_run, first), group),
    )
    comparison = Comparison(baseline, metric, group, warnings=list(run_warnings(runs)))
    baseline_scorings = [_aligned_scoring(run, first) for run in baseline.runs]
    comparison.contrasts = [_contrast(comparison, setting, samples, baseline_scorings) for setting in settings[1:]]
    # With several settings, their headlines are one family for Holm's correction.
    apply_holm([contrast.rows[0] for contrast in comparison.contrasts])
    for contrast in comparison.contrasts:
        evidence = Evidence(contrast.rows[0], samples.size, comparison.info, group, contrast.seed_interval)
        contrast.verdict = verdict(contrast.setting.name, baseline.name, evidence)
    return comparison


@collector_paused()
def compare_all(given: Sequence[Path | Run], metric: str | None = None) -> list[Comparison]:
    """One comparison, except for a sweep that was scored on several sets of samples."""
    return [compare_settings(settings, metric) for settings in settings_to_compare(given)]
