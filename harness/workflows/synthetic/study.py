"""The synthetic-data study: its arms, paired on the images that each scenario is about."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, cast

from ...analysis.comparison import compare_settings
from ...analysis.settings import Setting
from ...analysis.verdict import Evidence, excludes_zero, is_significant, verdict
from ...errors import format_list
from ...files import plain
from ...results.assembly import assemble_results, facts_of
from ...results.run import Run
from ...schema import RunProtocol, info_of, warnings_of
from ...scores.differences import Difference
from ...scores.seeds import Spread, welch_interval
from ...tasks.scoring import stored_info, summarise, upgraded
from ...tasks.semantic.tables import SemanticResults

FORMAT_VERSION = 1
ARMS = ("real", "oversampled", "synthetic")
_PAIRS = {"real": ("oversampled", "synthetic"), "oversampled": ("synthetic",)}
_SELECTION = "selected_on_scored_images"


@dataclass(frozen=True)
class ArmRun:
    """One finished job of the study."""

    arm: str
    train_domain: str
    variant: str
    """The model, and whatever else was swept apart from the arm, the domain and the seed."""
    run: Run
    distribution: Mapping[str, Any] | None = None
    """The check of the pairs that this job mixed in."""


@dataclass(frozen=True)
class Gain:
    """One arm minus another."""

    arm: Setting
    baseline: Setting
    rows: Sequence[Difference]

    def row(self, metric: str) -> Difference:
        return next(row for row in self.rows if row.metric == metric and row.name is None)

    def seed_interval(self, row: Difference) -> tuple[float, float]:
        return welch_interval(*(spread_of(side, row.metric, row.name) for side in (self.baseline, self.arm)))

    def holds(self, row: Difference) -> bool:
        """Whether it stands out over images and, where there are several, over seeds."""
        single = min(len(self.arm.runs), len(self.baseline.runs)) < 2
        return is_significant(row) and (single or excludes_zero(*self.seed_interval(row)))

    def sentence(self, metric: str) -> str:
        row, images = self.row(metric), self.arm.runs[0].results["num_samples"]
        info = info_of(self.arm.runs[0].results, metric)
        return verdict(self.arm.name, self.baseline.name, Evidence(row, images, info, None, self.seed_interval(row)))


@dataclass
class Case:
    """The arms of one model in one scenario."""

    scenario: str
    variant: str
    arms: dict[str, Setting]
    distribution: Mapping[str, Any] | None
    gains: dict[tuple[str, str], Gain] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def crosses_domains(self) -> bool:
        source, to, target = self.scenario.partition(" to ")
        return bool(to) and source != target

    @property
    def results(self) -> SemanticResults:
        """Of the first arm's first run."""
        return cast(SemanticResults, next(iter(self.arms.values())).runs[0].results)


def spread_of(setting: Setting, metric: str, class_name: str | None = None) -> Spread:
    if class_name is None:
        return setting.spread(metric)
    return Spread.of([run.per_class[class_name][metric] for run in setting.runs])


def _on_other_domains(run: Run, train_domain: str) -> Run:
    """A model of one domain is judged on the others alone, where it was neither trained nor chosen."""
    results = upgraded(run.results)
    records = [record for record in run.records if record["tags"].get("domain", train_domain) != train_domain]
    if train_domain == "all" or not records:
        return Run(results, run.path, run.records, run.name)
    protocol: RunProtocol = {**results["protocol"], "benchmark": False}
    scores = summarise(records, protocol, user_info=stored_info(results), with_intervals=False).scores
    scores["slices"] = run.slices
    warnings = [warning for warning in warnings_of(results) if warning.code != _SELECTION]
    narrowed = assemble_results(records, scores, protocol, results["provenance"], warnings, facts_of(results))
    return Run(plain(narrowed), run.path, records)


def _scenario(run: Run, train_domain: str) -> str:
    scored = sorted({record["tags"]["domain"].title() for record in run.records if "domain" in record["tags"]})
    if train_domain != "all":
        return f"{train_domain.title()} to {' and '.join(scored)}"
    return "Both domains" if len(scored) == 2 else "All training data"


def _unfair(arms: Mapping[str, Setting], train_domain: str) -> Iterator[str]:
    """What an override, or a failed job, has done to the design."""
    training = {name: [run.results["training"] for run in arm.runs] for name, arm in arms.items()}
    if absent := [name for name in ARMS if name not in arms]:
        yield f"no run of the arm {format_list(absent)} finished."
    if len({len(own) for own in training.values()}) > 1:
        yield "the arms have different numbers of seeds."
    if len({(one["steps"], one["global_batch_size"]) for own in training.values() for one in own}) > 1:
        yield "the arms were trained for different numbers of steps or images, so they do not compare."
    for name, own in training.items():
        if any(bool(one["synthetic_images"]) != (name == "synthetic") for one in own):
            yield f"the {name} arm was trained with{'out' * (name == 'synthetic')} synthetic pairs."
        if any(one["settings"]["sampling"]["rare_classes"] != (name == "oversampled") for one in own):
            yield f"the {name} arm was trained with{'out' * (name == 'oversampled')} rare-class sampling."
    for name, entry in (one for arm in arms.values() for one in arm.runs[0].slices.get("domain", {}).items()):
        if train_domain in ("all", name):
            continue
        if "relation" not in entry:
            yield "the starting weights may have seen the target domain. Declare their data with model.trained_on."
        elif entry["relation"] != "cross_domain":
            yield f"the target domain is not wholly unseen: {entry['label']}."


def _case(members: Sequence[ArmRun]) -> Case:
    first = members[0]
    runs = {arm: [_on_other_domains(m.run, m.train_domain) for m in members if m.arm == arm] for arm in ARMS}
    arms = {arm: Setting(arm, own) for arm, own in runs.items() if own}
    scenario = _scenario(next(iter(arms.values())).runs[0], first.train_domain)
    case = Case(scenario, first.variant, arms, next((m.distribution for m in members if m.distribution), None))
    case.warnings = [
        f"{scenario}, {first.variant}: {problem}" for problem in dict.fromkeys(_unfair(arms, first.train_domain))
    ]
    for run in (run for arm in arms.values() for run in arm.runs):
        for warning in warnings_of(run.results):
            case.warnings.append(f"{scenario}: {warning.text}" if warning.code == _SELECTION else warning.text)
    for baseline, others in _PAIRS.items():
        if baseline in arms and (present := [arms[name] for name in others if name in arms]):
            for contrast in compare_settings([arms[baseline], *present]).contrasts:
                rows = contrast.family("headline", "frequency", "class")
                case.gains[contrast.setting.name, baseline] = Gain(contrast.setting, arms[baseline], rows)
    return case


def study_cases(runs: Sequence[ArmRun]) -> list[Case]:
    """By scenario, and within it by model, each in the order of the sweep."""
    grouped: dict[str, dict[str, list[ArmRun]]] = {}
    for one in runs:
        grouped.setdefault(one.train_domain, {}).setdefault(one.variant, []).append(one)
    return [_case(members) for variants in grouped.values() for members in variants.values()]


def describe_case(case: Case) -> dict[str, Any]:
    """Its entry in study.json."""
    arms = {
        name: {
            "runs": [run.name for run in arm.runs],
            "metrics": {metric: asdict(arm.spread(metric)) for metric in arm.runs[0].metrics},
            "per_class": {key: {"iou": asdict(spread_of(arm, "iou", key))} for key in arm.runs[0].per_class},
        }
        for name, arm in case.arms.items()
    }
    differences = [
        {
            "arm": arm,
            "baseline": baseline,
            **{key: getattr(row, key) for key in ("family", "metric", "name", "delta", "low", "high", "p_holm")},
            **dict(zip(("seed_low", "seed_high"), gain.seed_interval(row), strict=True)),
            "holds": gain.holds(row),
        }
        for (arm, baseline), gain in case.gains.items()
        for row in gain.rows
    ]
    found = case.distribution
    return {
        "scenario": case.scenario,
        "variant": case.variant,
        **{key: case.results[key] for key in ("num_samples", "frequency_groups")},
        "arms": arms,
        "differences": differences,
        "distribution": found
        and {"images": found["all"]["images"], **{key: found[key] for key in ("score_names", "passed", "findings")}},
    }
