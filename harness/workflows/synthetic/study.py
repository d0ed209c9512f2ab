"""The synthetic-data study: its arms, paired on the images that each scenario is about."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, cast

from ...analysis.comparison import compare_settings
from ...analysis.settings import Setting
from ...analysis.verdict import Evidence, excludes_zero, is_significant, verdict
from ...errors import format_list
from ...files import to_json_types
from ...results.assembly import assemble_results, facts_of
from ...results.run import Run
from ...schema import RunProtocol, info_of, warnings_of
from ...scores.differences import Difference
from ...scores.seeds import Spread, welch_interval
from ...tasks.scoring import stored_info, summarise, upgrade_results
from ...tasks.semantic.tables import SemanticResults
from .distribution_schema import DistributionResults
from .study_schema import DistributionSummary, StoredArm, StoredCase, StoredDifference, StoredSpread

ARMS = ("real", "oversampled", "synthetic")
_ARMS_BY_BASELINE = {"real": ("oversampled", "synthetic"), "oversampled": ("synthetic",)}
_SELECTION_WARNING = "selected_on_scored_images"


@dataclass(frozen=True)
class ArmRun:
    """One finished job of the study."""

    arm: str
    train_domain: str
    variant: str
    """The model, and whatever else was swept apart from the arm, the domain and the seed."""
    run: Run
    distribution: Mapping[str, Any] | None = None
    """The content of distribution.json, for the pairs that this job mixed in."""


@dataclass(frozen=True)
class Gain:
    """One arm minus another."""

    arm: Setting
    baseline: Setting
    rows: Sequence[Difference]

    def row(self, metric: str) -> Difference:
        return next(row for row in self.rows if row.metric == metric and row.name is None)

    def seed_interval(self, row: Difference) -> tuple[float, float]:
        baseline = spread_of(self.baseline, row.metric, row.name)
        return welch_interval(baseline, spread_of(self.arm, row.metric, row.name))

    def holds(self, row: Difference) -> bool:
        """Whether a difference is significant over images and, if both arms have several seeds, over seeds."""
        has_one_seed = min(len(self.arm.runs), len(self.baseline.runs)) < 2
        return is_significant(row) and (has_one_seed or excludes_zero(*self.seed_interval(row)))

    def sentence(self, metric: str) -> str:
        row, results = self.row(metric), self.arm.runs[0].results
        evidence = Evidence(row, results["num_samples"], info_of(results, metric), None, self.seed_interval(row))
        return verdict(self.arm.name, self.baseline.name, evidence)


@dataclass
class Case:
    """The arms of one model in one scenario."""

    scenario: str
    variant: str
    arms: dict[str, Setting]
    distribution: DistributionResults | None
    gains: dict[tuple[str, str], Gain] = field(default_factory=dict)
    """By the names of the arm and its baseline."""
    warnings: list[str] = field(default_factory=list)

    @property
    def crosses_domains(self) -> bool:
        source, separator, target = self.scenario.partition(" to ")
        return bool(separator) and source != target

    @property
    def results(self) -> SemanticResults:
        """The results of the first arm's first run."""
        return cast(SemanticResults, next(iter(self.arms.values())).runs[0].results)

    @property
    def classes(self) -> list[str]:
        """The class names, from head to tail."""
        groups = self.results["frequency_groups"]
        return [*groups["head"], *groups["middle"], *groups["tail"]]


def spread_of(setting: Setting, metric: str, class_name: str | None = None) -> Spread:
    if class_name is None:
        return setting.spread(metric)
    return Spread.of([run.per_class[class_name][metric] for run in setting.runs])


def _on_other_domains(run: Run, train_domain: str) -> Run:
    """Rescore a model that was trained on one domain on the others alone, where it was not selected either."""
    results = upgrade_results(run.results)
    records = [record for record in run.records if record["tags"].get("domain", train_domain) != train_domain]
    if train_domain == "all" or not records:
        return Run(results, run.path, run.records, run.name)
    protocol: RunProtocol = {**results["protocol"], "benchmark": False}
    scores = summarise(records, protocol, user_info=stored_info(results), with_intervals=False).scores
    scores["slices"] = run.slices
    warnings = [warning for warning in warnings_of(results) if warning.code != _SELECTION_WARNING]
    narrowed = assemble_results(records, scores, protocol, results["provenance"], warnings, facts_of(results))
    return Run(to_json_types(narrowed), run.path, records)


def _scenario(run: Run, train_domain: str) -> str:
    scored = sorted({record["tags"]["domain"].title() for record in run.records if "domain" in record["tags"]})
    if train_domain != "all":
        return f"{train_domain.title()} to {' and '.join(scored)}"
    return "Both domains" if len(scored) == 2 else "All training data"


def _design_faults(arms: Mapping[str, Setting]) -> Iterator[str]:
    """The ways in which an override, or a failed job, has made the arms incomparable."""
    if absent := [name for name in ARMS if name not in arms]:
        yield f"no run of the arm {format_list(absent)} finished."
    if len({len(arm.runs) for arm in arms.values()}) > 1:
        yield "the arms have different numbers of seeds."
    trainings_by_arm = {name: [run.results["training"] for run in arm.runs] for name, arm in arms.items()}
    budgets = set()
    for trainings in trainings_by_arm.values():
        budgets |= {(training["steps"], training["global_batch_size"]) for training in trainings}
    if len(budgets) > 1:
        yield "the arms were trained for different numbers of steps or images, so they are not comparable."
    for name, trainings in trainings_by_arm.items():
        needs_pairs, needs_sampling = name == "synthetic", name == "oversampled"
        if any(bool(training["synthetic_images"]) != needs_pairs for training in trainings):
            yield f"the {name} arm was trained {'without' if needs_pairs else 'with'} synthetic pairs."
        if any(training["settings"]["sampling"]["rare_classes"] != needs_sampling for training in trainings):
            yield f"the {name} arm was trained {'without' if needs_sampling else 'with'} rare-class sampling."


def _domain_leaks(arms: Mapping[str, Setting], train_domain: str) -> Iterator[str]:
    """The signs that a model of one domain has seen the target domain."""
    for arm in arms.values():
        for domain, scores in arm.runs[0].slices.get("domain", {}).items():
            if train_domain in ("all", domain):
                continue
            if "relation" not in scores:
                yield "the starting weights may have seen the target domain. Declare their data with model.trained_on."
            elif scores["relation"] != "cross_domain":
                yield f"the target domain is not wholly unseen: {scores['label']}."


def _case_warnings(case: Case, train_domain: str) -> Iterator[str]:
    problems = [*_design_faults(case.arms), *_domain_leaks(case.arms, train_domain)]
    for problem in dict.fromkeys(problems):
        yield f"{case.scenario}, {case.variant}: {problem}"
    runs = [run for arm in case.arms.values() for run in arm.runs]
    for run in runs:
        for warning in warnings_of(run.results):
            yield f"{case.scenario}: {warning.text}" if warning.code == _SELECTION_WARNING else warning.text


def _gains(arms: Mapping[str, Setting]) -> dict[tuple[str, str], Gain]:
    gains = {}
    for baseline, names in _ARMS_BY_BASELINE.items():
        compared = [arms[name] for name in names if name in arms]
        if baseline not in arms or not compared:
            continue
        for contrast in compare_settings([arms[baseline], *compared]).contrasts:
            rows = contrast.family("headline", "frequency", "class")
            gains[contrast.setting.name, baseline] = Gain(contrast.setting, arms[baseline], rows)
    return gains


def _build_case(jobs: Sequence[ArmRun]) -> Case:
    """`jobs` share their training domain and their variant."""
    train_domain, variant = jobs[0].train_domain, jobs[0].variant
    arms = {}
    for name in ARMS:
        runs = [_on_other_domains(job.run, train_domain) for job in jobs if job.arm == name]
        if runs:
            arms[name] = Setting(name, runs)
    first_arm = next(iter(arms.values()))
    distribution = next((cast(DistributionResults, job.distribution) for job in jobs if job.distribution), None)
    case = Case(_scenario(first_arm.runs[0], train_domain), variant, arms, distribution)
    case.warnings = list(_case_warnings(case, train_domain))
    case.gains = _gains(arms)
    return case


def study_cases(runs: Sequence[ArmRun]) -> list[Case]:
    """Group the runs by scenario, and within it by model, each in the order of the sweep."""
    grouped: dict[str, dict[str, list[ArmRun]]] = {}
    for run in runs:
        grouped.setdefault(run.train_domain, {}).setdefault(run.variant, []).append(run)
    return [_build_case(jobs) for by_variant in grouped.values() for jobs in by_variant.values()]


def _describe_arm(arm: Setting) -> StoredArm:
    def spread(metric: str, class_name: str | None = None) -> StoredSpread:
        return cast(StoredSpread, asdict(spread_of(arm, metric, class_name)))

    return {
        "runs": [run.name for run in arm.runs],
        "metrics": {metric: spread(metric) for metric in arm.runs[0].metrics},
        "per_class": {name: {"iou": spread("iou", name)} for name in arm.runs[0].per_class},
    }


def _describe_difference(gain: Gain, row: Difference) -> StoredDifference:
    seed_low, seed_high = gain.seed_interval(row)
    return {
        "arm": gain.arm.name,
        "baseline": gain.baseline.name,
        "family": row.family,
        "metric": row.metric,
        "name": row.name,
        "delta": row.delta,
        "low": row.low,
        "high": row.high,
        "p_holm": row.p_holm,
        "seed_low": seed_low,
        "seed_high": seed_high,
        "holds": gain.holds(row),
    }


def _summarise_distribution(results: DistributionResults) -> DistributionSummary:
    return {
        "images": results["all"]["images"],
        "score_names": results["score_names"],
        "passed": results["passed"],
        "findings": results["findings"],
    }


def describe_case(case: Case) -> StoredCase:
    return {
        "scenario": case.scenario,
        "variant": case.variant,
        "num_samples": case.results["num_samples"],
        "frequency_groups": case.results["frequency_groups"],
        "arms": {name: _describe_arm(arm) for name, arm in case.arms.items()},
        "differences": [_describe_difference(gain, row) for gain in case.gains.values() for row in gain.rows],
        "distribution": _summarise_distribution(case.distribution) if case.distribution else None,
    }
