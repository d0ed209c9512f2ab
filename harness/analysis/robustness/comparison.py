"""Robustness runs set against a baseline: which model holds up better."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isnan
from typing import Any, NamedTuple, TypedDict

from ...errors import UserError, format_list, plural
from ...files import to_json_types
from ...render.table import Score
from ...results.folder import describe_changes
from ...results.robustness_file import Cell
from ...results.run import Run
from ...schema import MetricInfo, Record, info_of
from ...scores.intervals import no_interval_reason
from ...scores.jackknife import LEVEL
from ...scores.paired import holm
from ...scores.robustness import Estimate, Resampled, Resampler, mean, require_higher_is_better
from ...tasks.scoring import build_scoring
from ..pairing import refuse_unless_paired, settings_to_compare
from ..verdict import ONLY_P_IS_CORRECTED, excludes_zero
from .run import Robustness
from .summary import grouped_means
from .tables import SHARE, as_score

FORMAT_VERSION = 1


class _Wording(NamedTuple):
    label: str
    leads: str
    differ: str


_RPC = _Wording("rPC", "{} is more robust than {}", "{} and {} differ in robustness")
_MPC = _Wording("mPC", "{} scores higher under corruption than {}", "{} and {} score differently under corruption")


class Gap(TypedDict):
    """A figure of one run minus the baseline's."""

    baseline_value: float
    value: float
    delta: Estimate
    p_value: float
    p_holm: float


@dataclass(frozen=True)
class ModelScores:
    """One run's scores, on the images and cells that all the runs share."""

    name: str
    clean: Resampled
    cells: Mapping[Cell, Resampled]

    def overall(self) -> dict[str, Resampled]:
        mpc = mean(list(self.cells.values()))
        return {"clean": self.clean, "mpc": mpc, "rpc": mpc / self.clean}

    def rpc_by_corruption(self) -> dict[str, Resampled]:
        return {name: score / self.clean for name, score in grouped_means(self.cells, lambda cell: cell.name).items()}

    def rpc_by_severity(self) -> dict[str, Resampled]:
        means = grouped_means(self.cells, lambda cell: cell.severity)
        return {severity: score / self.clean for severity, score in means.items()}


@dataclass(frozen=True)
class RobustnessContrast:
    name: str
    overall: dict[str, Gap]
    """`clean`, `mpc` and `rpc`."""
    rpc_by_corruption: dict[str, Gap]
    rpc_by_severity: dict[str, Gap]


@dataclass(frozen=True, repr=False)
class RobustnessComparison:
    metric: str
    info: MetricInfo
    group: str | None
    num_samples: int
    models: list[ModelScores]
    """The baseline comes first."""
    contrasts: list[RobustnessContrast]
    warnings: list[str]

    @property
    def verdict(self) -> str:
        """Two sentences for each run: on the share of its score that it keeps, and on the score that is left."""
        sentences = []
        for contrast in self.contrasts:
            sentences.append(self._sentence(contrast.name, contrast.overall["rpc"], _RPC, SHARE))
            sentences.append(self._sentence(contrast.name, contrast.overall["mpc"], _MPC, self.info))
        return "\n".join(sentences)

    def _sentence(self, name: str, gap: Gap, wording: _Wording, info: MetricInfo) -> str:
        baseline, delta, p_holm = self.models[0].name, gap["delta"], gap["p_holm"]
        if isnan(gap["value"] - gap["baseline_value"]):
            return f"{name} cannot be compared with {baseline} on {wording.label}, which is undefined."
        own, other = Score(gap["value"], info=info), Score(gap["baseline_value"], info=info)
        figures = f"{wording.label} {own} for {name} against {other}: {as_score(delta, info, signed=True)}"
        difference = wording.differ.format(name, baseline)
        if isnan(p_holm):
            reason = no_interval_reason(self.num_samples) or "The difference rests on a single image."
            return f"It cannot be told whether {difference} ({figures}). {reason}"
        figures += ", p < 0.001" if p_holm < 0.001 else f", p = {p_holm:.3f}"
        if p_holm > 1 - LEVEL:
            finding = f"There is no evidence that {difference} ({figures})."
            if excludes_zero(delta.get("low") or 0, delta.get("high") or 0):
                finding += f" The interval excludes 0, but {ONLY_P_IS_CORRECTED}."
            return finding
        winner, loser = (name, baseline) if gap["value"] > gap["baseline_value"] else (baseline, name)
        holds_elsewhere = excludes_zero(delta.get("group_low") or 0, delta.get("group_high") or 0)
        scope = f" on these {plural(self.group)}" if self.group and not holds_elsewhere else ""
        return f"{wording.leads.format(winner, loser)}{scope} ({figures})."

    def as_dict(self) -> dict[str, Any]:
        """What `compare --json` writes."""
        return to_json_types(
            {
                "format_version": FORMAT_VERSION,
                "metric": self.metric,
                "baseline": self.models[0].name,
                "cells": list(map(str, self.models[0].cells)),
                "robustness": [vars(contrast) for contrast in self.contrasts],
                "verdict": self.verdict,
                "warnings": self.warnings,
            }
        )

    def __repr__(self) -> str:
        return f"<RobustnessComparison: {self.verdict}>"


def _correct(family: Sequence[Gap]) -> None:
    for gap, adjusted in zip(family, holm([gap["p_value"] for gap in family]).tolist(), strict=True):
        gap["p_holm"] = adjusted


def _gaps(baseline: Mapping[str, Resampled], other: Mapping[str, Resampled]) -> dict[str, Gap]:
    gaps: dict[str, Gap] = {}
    for key, before in baseline.items():
        delta = other[key] - before
        p_value = delta.p_value()
        gaps[key] = {
            "baseline_value": float(before.value),
            "value": float(other[key].value),
            "delta": delta.estimate(),
            "p_value": p_value,
            "p_holm": p_value,
        }
    return gaps


def _contrast(baseline: ModelScores, model: ModelScores) -> RobustnessContrast:
    by_corruption = _gaps(baseline.rpc_by_corruption(), model.rpc_by_corruption())
    by_severity = _gaps(baseline.rpc_by_severity(), model.rpc_by_severity())
    for family in (by_corruption, by_severity):
        _correct(list(family.values()))
    return RobustnessContrast(model.name, _gaps(baseline.overall(), model.overall()), by_corruption, by_severity)


def _shared_cells(runs: Sequence[Robustness]) -> tuple[list[Cell], list[str]]:
    """The cells in which all the runs saw the same images, and a warning if there are others."""
    first, *others = grids = [run.cells() for run in runs]
    shared = [cell for cell in first if all(grid.get(cell) == first[cell] for grid in others)]
    if not shared:
        raise UserError(
            "The runs share no corruption at one severity and seed, so they saw different images. "
            "Run them with the same corruptions, severities and seed."
        )
    left_out = dict.fromkeys(cell for grid in grids for cell in grid if cell not in shared)
    warning = f"Left out, as the runs do not all have them with the same settings: {format_list(left_out)}."
    return shared, [warning] if left_out else []


def _clean_run_warnings(runs: Sequence[Run]) -> Iterator[str]:
    for warning in dict.fromkeys(warning for run in runs for warning in run.results["warnings"]):
        names = [run.name for run in runs if warning in run.results["warnings"]]
        yield warning if len(names) == len(runs) else f"{format_list(names, 3)}: {warning}"
    for run in runs[1:]:
        if changes := describe_changes(runs[0].results["protocol"], run.results["protocol"]):
            yield f"The protocols of {runs[0].name} and {run.name} differ in {format_list(changes)}."


def compare_runs(runs: Sequence[Robustness], metric: str | None = None) -> RobustnessComparison:
    """The first run is the baseline, and chooses the score unless `metric` does."""
    (settings,) = settings_to_compare([robustness.run for robustness in runs])
    clean_runs = [setting.runs[0] for setting in settings]
    first = clean_runs[0]
    for run in clean_runs:
        refuse_unless_paired(first, run)
    metric = metric or runs[0].results["metric"]
    info, group = info_of(first.results, metric), first.results["protocol"].get("group")
    require_higher_is_better(metric, info)
    cells, warnings = _shared_cells(runs)
    resampler = Resampler(metric, first.records, group)

    def resample(robustness: Robustness, records: Sequence[Record]) -> Resampled:
        by_id = {record["id"]: record for record in records}
        aligned = [by_id[record["id"]] for record in first.records]
        return resampler.resample(build_scoring(aligned, robustness.run.results["protocol"]), [metric])[0]

    models = [
        ModelScores(
            setting.name,
            resample(robustness, robustness.run.records),
            {cell: resample(robustness, robustness.records(cell)) for cell in cells},
        )
        for setting, robustness in zip(settings, runs, strict=True)
    ]
    contrasts = [_contrast(models[0], model) for model in models[1:]]
    for key in contrasts[0].overall:
        _correct([contrast.overall[key] for contrast in contrasts])
    warnings += _clean_run_warnings(clean_runs)
    return RobustnessComparison(metric, info, group, len(first.records), models, contrasts, warnings)
