"""The validation score that chooses the checkpoint."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..data.base import SegmentationData
from ..engine.plan import Evaluation, EvaluationOptions, plan_evaluation
from ..engine.runtime import Runtime
from ..errors import require_choice
from ..inference.model import LoadedModel
from ..metrics.adapter import TorchMetric
from ..render.formatting import score_text
from ..schema import CLASS, MetricInfo, Record
from ..scores.summary import all_scores
from ..tasks.registry import view_of


def plan_validation(
    data: SegmentationData, model: LoadedModel, options: EvaluationOptions, select_by: str | None, runtime: Runtime
) -> Evaluation:
    """The metrics of `metrics.extra` run in validation only if `select_by` needs one of them."""
    only_scores = options.for_validation(data.fitting_split("val"))
    validation = plan_evaluation(data, model, only_scores, runtime)
    if select_by is None or select_by in view_of(data.task).metric_info(validation.protocol):
        return validation
    with_records = [metric for metric in options.extra_metrics if not isinstance(metric, TorchMetric)]
    return plan_evaluation(data, model, replace(only_scores, extra_metrics=with_records), runtime)


@dataclass(frozen=True)
class ValidationScores:
    scores: dict[str, float]
    """NaN where a score is undefined."""
    select_by: str
    info: MetricInfo
    """Of the score `select_by`."""
    per_class: dict[str, float] = field(default_factory=dict)
    """By the score's key and the class's name, as in `iou/road`."""
    modes: dict[str, str] = field(default_factory=dict)
    """`min` or `max`, whichever is better, by logged name."""

    @classmethod
    def of(cls, validation: Evaluation, records: Sequence[Record], select_by: str | None) -> "ValidationScores":
        """Without `select_by`, the task's headline chooses."""
        scoring = validation.scoring(records)
        by_key = all_scores(scoring, np.ones((1, len(records)), bool))
        scores = {key: float(values[0]) for key, values in by_key.items() if not key.startswith(CLASS)}
        key = select_by or str(scoring.headline)
        require_choice("select_by", key, scores)
        undeclared = MetricInfo() if 0 <= scores[key] <= 1 else MetricInfo(unit="")
        classes = validation.protocol["labels"]["names"] if "labels" in validation.protocol else []
        per_class: dict[str, float] = {}
        modes = {}
        for name, values in by_key.items():
            mode = "min" if scoring.metric_info.get(name, MetricInfo()).lower_is_better else "max"
            if not name.startswith(CLASS):
                modes[f"val/{name}"] = mode
            elif len(values[0]) == len(classes):
                names = [f"{name.removeprefix(CLASS)}/{class_name}" for class_name in classes]
                per_class |= dict(zip(names, map(float, values[0]), strict=True))
                modes |= {f"val/{each}": mode for each in names}
        return cls(scores, key, scoring.metric_info.get(key, undeclared).labelled(key), per_class, modes)

    def by_logged_name(self) -> dict[str, float]:
        """As loggers and callbacks get them."""
        return {f"val/{key}": value for key, value in {**self.scores, **self.per_class}.items()}

    @property
    def score(self) -> float | None:
        value = self.scores[self.select_by]
        return value if math.isfinite(value) else None

    def is_at_least_as_good_as(self, earlier: float | None) -> bool:
        """An undefined score is the worst. Of equal ones, the later wins."""
        if self.score is None or earlier is None:
            return earlier is None
        return self.score <= earlier if self.info.lower_is_better else self.score >= earlier

    def __str__(self) -> str:
        return f"{self.info.label} {score_text(self.info, self.score, 2)}"
