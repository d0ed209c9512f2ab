"""Runs set against a baseline: what may be compared, and what was found."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError, did_you_mean, format_list
from ..files import plain
from ..garbage_collection import collector_paused
from ..log import warn
from ..results.folder import differences as changed_keys
from ..results.run import Run
from ..schema import MetricInfo, Results, RunProtocol, info_of
from ..scores.differences import Difference, Samples, correct, differences, family_of, pair_statistics
from ..scores.seeds import Spread, welch_interval
from ..scores.slices import groups_of, slice_members
from ..scores.statistic import Scoring
from ..tasks.registry import view_of
from ..tasks.scoring import read_records, stored_info, upgraded
from .published import published_rows
from .settings import Setting, group_seeds, is_sweep, sweep_runs
from .verdict import Evidence, spread_sentence, verdict

FORMAT_VERSION = 1
_LISTS = {"class": "per_class", "slice": "slices"}


@dataclass
class Contrast:
    """One setting against the baseline."""

    setting: Setting
    rows: list[Difference]
    """The headline comes first."""
    protocol_differences: list[str]
    image_scores: tuple[np.ndarray, np.ndarray]
    """The baseline's and its own."""
    seed_interval: tuple[float, float]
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
        """Of the baseline's first run."""
        return self.baseline.runs[0].results

    @property
    def info(self) -> MetricInfo:
        """Of the score that the runs are judged by."""
        return info_of(self.results, self.metric)

    @property
    def verdict(self) -> str:
        """One sentence for each run that is set against the baseline."""
        if self.contrasts:
            return "\n".join(contrast.verdict for contrast in self.contrasts)
        return spread_sentence(self.info, self.baseline.spread(self.metric))

    def as_dict(self) -> dict[str, Any]:
        """What `compare --json` writes."""
        lists: dict[str, list[Any]] = {"comparisons": [], "per_class": [], "slices": []}
        for contrast in self.contrasts:
            names = {"run": contrast.setting.source, "baseline": self.baseline.source}
            names["dataset"] = self.results["protocol"]["dataset"]
            for row in contrast.rows:
                entry = {**names, **{key: value for key, value in asdict(row).items() if value is not None}}
                if row.family == "headline":
                    entry |= dict(zip(["seed_low", "seed_high"], contrast.seed_interval, strict=True))
                    entry |= {key: getattr(contrast, key) for key in ("groups_favouring", "protocol_differences")}
                    entry["verdict"] = contrast.verdict
                lists[_LISTS.get(row.family, "comparisons")].append(entry)
        settings = [
            {
                "name": setting.name,
                "dataset": self.results["protocol"]["dataset"],
                "runs": [run.name for run in setting.runs],
                "metrics": {metric: asdict(setting.spread(metric)) for metric in setting.runs[0].metrics},
            }
            for setting in self.settings
        ]
        rest = {"settings": settings, "published": published_rows(self.results), "warnings": self.warnings}
        return plain({"format_version": FORMAT_VERSION, **lists, **rest})

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}>"


def _truths(run: Run) -> dict[str, str | None]:
    return {record["id"]: record["digests"].get("truth") for record in run.records}


def _refuse_unless_paired(baseline: Run, run: Run) -> None:
    both, theirs, ours = f"{baseline.name} and {run.name}", baseline.results["protocol"], run.results["protocol"]
    if run.results["headline"] is None:
        raise UserError(f"{run.name} has no scores, as its split has no labels. Compare runs on a labelled split.")
    if theirs["task"] != ours["task"]:
        raise UserError(f"{both} are of different tasks, {theirs['task']} and {ours['task']}. Compare like with like.")
    view_of(ours["task"]).check_comparable(baseline, run)
    before, after = _truths(baseline), _truths(run)
    if before.keys() != after.keys():
        raise UserError(
            f"{both} scored different samples ({len(before):,} and {len(after):,}; only one has "
            f"{format_list(sorted(before.keys() ^ after.keys()), 3)}). Evaluate both on the same split, with the same "
            "dataset.limit."
        )
    if changed := [key for key in before if before[key] != after[key]]:
        raise UserError(
            f"{both} have different ground truth for {format_list(changed, 3)}. Evaluate both on the same labels, "
            "with the "
            "same dataset.classes and dataset.ignore."
        )
    names = [protocol["labels"]["names"] if "labels" in protocol else [] for protocol in (theirs, ours)]
    if names[0] != names[1]:
        raise UserError(
            f"{both} have different classes in their ground truth: {format_list(names[0])} against "
            f"{format_list(names[1])}. "
            "Evaluate both with the same dataset.classes."
        )


def _read(run: Run, baseline: Run) -> Scoring:
    """In the baseline's order of images, and with its frequency groups."""
    by_id = {record["id"]: record for record in run.records}
    protocol: RunProtocol = {
        **run.results["protocol"],
        "train_pixels": baseline.results["protocol"].get("train_pixels"),
    }
    return read_records(
        [by_id[record["id"]] for record in baseline.records], protocol, user_info=stored_info(run.results)
    )


def _stored(setting: Setting, row: Difference) -> float:
    def entry(run: Run) -> Mapping[str, Any]:
        if row.family == "slice":
            of_kind = run.slices.get(row.kind or "", {})
            return of_kind[row.name]["metrics"] if row.name is not None and row.name in of_kind else {}
        return run.per_class[row.name or ""] if row.family == "class" else run.metrics

    return Spread.of([entry(run).get(row.metric) for run in setting.runs]).mean


def _untested(baseline: Setting, setting: Setting, tested: set[str], headline: str) -> Iterator[Difference]:
    """Scores that the records alone cannot give, such as a user's own, and costly ones of large runs."""
    for metric in baseline.runs[0].metrics:
        if metric not in tested and all(metric in run.metrics for run in (*baseline.runs, *setting.runs)):
            yield Difference(
                family_of(metric, headline), metric, setting.spread(metric).mean - baseline.spread(metric).mean
            )


def _contrast(comparison: Comparison, setting: Setting, samples: Samples, before: Sequence[Scoring]) -> Contrast:
    baseline, metric = comparison.baseline, comparison.metric
    after = [_read(run, baseline.runs[0]) for run in setting.runs]
    matched = pair_statistics([one.statistics for one in before], [one.statistics for one in after], samples.size)
    rows = differences(matched, samples, metric, before[0])
    rows += _untested(baseline, setting, {row.metric for row in rows if row.name is None}, metric)
    rows.sort(key=lambda row: row.family != "headline")
    for row in rows:
        row.baseline_value = _stored(baseline, row)
        # Its own frequency groups and slices may be other than the baseline's.
        row.value = _stored(setting, row) if np.isnan(row.delta) else row.baseline_value + row.delta
    theirs, ours = ({**side.runs[0].results["protocol"], "train_pixels": None} for side in (baseline, setting))
    image_scores = [np.mean([one.image_scores for one in side], axis=0) for side in (before, after)]
    spreads = baseline.spread(metric), setting.spread(metric)
    reach = 1 if comparison.info.is_percent else np.inf
    seed_low, seed_high = np.clip(welch_interval(*spreads), -reach, reach).tolist()
    contrast = Contrast(
        setting,
        rows,
        changed_keys(theirs, ours),
        (image_scores[0], image_scores[1]),
        (seed_low, seed_high),
    )
    paired = next((paired for names, paired in matched.items() if metric in names), None)
    if samples.groups and paired:
        gains = paired.within_groups(metric, samples.groups.units) * (-1 if comparison.info.lower_is_better else 1)
        ahead, behind = int((gains > 1e-12).sum()), int((gains < -1e-12).sum())
        contrast.groups_favouring = {"run": ahead, "baseline": behind, "neither": len(gains) - ahead - behind}
    return contrast


def _warnings(settings: Sequence[Setting]) -> Iterator[str]:
    runs = [run for setting in settings for run in setting.runs]
    said: dict[str, list[str]] = {}
    for run in runs:
        for warning in dict.fromkeys(run.results["warnings"]):
            said.setdefault(warning, []).append(run.name)
    for warning, names in said.items():
        yield warning if len(names) == len(runs) else f"{format_list(names, 3)}: {warning}"
    yield from view_of(runs[0].results["protocol"]["task"]).comparison_warnings(runs)


def _upgraded_run(run: Run) -> Run:
    return Run(upgraded(run.results), run.path, run.records, run.name)


def compare_settings(settings: Sequence[Setting], metric: str | None = None) -> Comparison:
    """The first setting is the baseline. `metric` takes the headline's place."""
    settings = [Setting(setting.name, [_upgraded_run(run) for run in setting.runs]) for setting in settings]
    baseline, runs = settings[0], [run for setting in settings for run in setting.runs]
    first = runs[0]
    for run in runs:
        _refuse_unless_paired(first, run)
    metric = metric or str(first.results["headline"])
    if lacking := [run for run in runs if metric not in run.metrics]:
        known = lacking[0].metrics
        raise UserError(
            f"{lacking[0].name} has no score {metric}.{did_you_mean(metric, known)} It has {format_list(known, 30)}."
        )
    grouped = next((run for run in runs if run.results["protocol"].get("group")), first)
    by_id = {record["id"]: record for record in grouped.records}
    group = grouped.results["protocol"].get("group")
    samples = Samples(
        len(first.records),
        list(first.per_class),
        slice_members(first.records)[0],
        groups_of([by_id[record["id"]] for record in first.records], group),
    )
    comparison = Comparison(baseline, metric, group, warnings=list(_warnings(settings)))
    before = [_read(run, first) for run in baseline.runs]
    comparison.contrasts = [_contrast(comparison, setting, samples, before) for setting in settings[1:]]
    correct([contrast.rows[0] for contrast in comparison.contrasts])
    for contrast in comparison.contrasts:
        evidence = Evidence(contrast.rows[0], samples.size, comparison.info, group, contrast.seed_interval)
        contrast.verdict = verdict(contrast.setting.name, baseline.name, evidence)
    return comparison


def _short_names(paths: Sequence[Path]) -> list[str]:
    """The fewest last parts that tell the paths apart."""
    parts = [path.absolute().parts for path in paths]
    depth = next(n for n in itertools.count(1) if len({own[-n:] for own in parts}) == len(set(parts)))
    return [str(Path(*own[-depth:])) for own in parts]


def _sweep_settings(path: Path) -> list[list[Setting]]:
    """A list for each set of samples that the sweep was scored on."""
    sets: dict[str | None, list[tuple[Mapping[str, str], Run]]] = {}
    for overrides, run in sweep_runs(path):
        runs = sets.setdefault(run.results["provenance"]["ground_truth_hash"], [])
        # A job that names its own dataset in `eval_datasets` is still one seed.
        if all(overrides != other for other, _ in runs):
            runs.append((overrides, run))
    return [group_seeds(runs) for runs in sets.values()]


def _settings_like(path: Path, model: Run | None) -> list[Setting]:
    """A sweep's settings on the samples of `model`, or else on the first that it was scored on."""
    sets = _sweep_settings(path)
    chosen = next((own for own in sets if model and _truths(own[0].runs[0]) == _truths(model)), sets[0])
    if len(sets) > 1:
        protocol = chosen[0].runs[0].results["protocol"]
        warn(
            "several_sets",
            f"{path} was scored on {len(sets)} sets of samples. Only its runs on {protocol['dataset']}, "
            f"{protocol['split']} split, are compared.",
        )
    return chosen


@collector_paused()
def compare_all(given: Sequence[Path | Run], metric: str | None = None) -> list[Comparison]:
    """One comparison, except for a sweep that was scored on several sets of samples."""
    if len(given) == 1 and isinstance(given[0], Path) and is_sweep(given[0]):
        return [compare_settings(settings, metric) for settings in _sweep_settings(given[0])]
    loaded = [one if isinstance(one, Run) or is_sweep(one) else Run.load(one) for one in given]
    if len(given) < 2:
        raise UserError("A comparison needs two runs, or a sweep's folder. The first run is the baseline.")
    short = _short_names([one.path or Path() if isinstance(one, Run) else one for one in loaded])
    settings: list[Setting] = []
    for number, (name, one) in enumerate(zip(short, loaded, strict=True), start=1):
        if isinstance(one, Run):
            run = copy(one)
            run.name = one.name or f"run {number}"
            settings.append(Setting(name if run.name == str(run.path) else run.name, [run]))
        else:
            known = [*(run for run in loaded if isinstance(run, Run)), *(setting.runs[0] for setting in settings)]
            own = _settings_like(one, next(iter(known), None))
            settings += [Setting(f"{name} {s.name}" if len(own) > 1 else name, s.runs) for s in own]
    return [compare_settings(settings, metric)]
