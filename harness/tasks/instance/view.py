"""The scores and tables of an instance run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ...errors import UserError, count, format_list
from ...render.page import Section
from ...render.panels import Panels
from ...render.table import Table
from ...results.examples import Example, load_examples
from ...results.folder import RunFolder
from ...results.run import Run
from ...schema import InferenceDescription, MetricInfo, Results, RunProtocol
from ...scores import conditions, instance, prompted
from ...scores.instance_warnings import CAUTIOUS_ADVICE
from ...scores.matching import MatchSettings
from ...scores.statistic import Scorer
from ...scores.summary import Summary
from ..tables import brief_slice_tables, score_table, scores_at_least
from ..view import ON_VALIDATION, TaskView, tuning_of
from .page import report_sections
from .panels import example_panels
from .tables import InstanceResults, class_table, density_table, findings, size_table

if TYPE_CHECKING:
    from ..task import Task

BY_HAND = (
    "Or score the validation split on its own, with dataset.split=val, and give the best threshold that it prints "
    "as metrics.score_threshold."
)
_RELEASED_ADVICE = "try a lower metrics.score_threshold with segharness rescore."


class InstanceView(TaskView):
    name = "instance"
    rescore_keys = tuple(f"metrics.{key}" for key in asdict(MatchSettings()))

    def task_class(self) -> "type[Task]":
        from .task import InstanceTask

        return InstanceTask

    def scorers(self, protocol: RunProtocol) -> list[Scorer]:
        return [instance.score, prompted.score] if "truth_prompts" in protocol else [instance.score]

    def metric_info(self, protocol: RunProtocol) -> dict[str, MetricInfo]:
        return instance.METRICS | prompted.METRICS

    def terminal_tables(self, results: Results) -> Iterator[Table | str]:
        instance_results = cast(InstanceResults, results)
        if len(results["per_class"]) > 1:
            yield class_table(instance_results, brief=True)
        yield size_table(instance_results)
        yield density_table(instance_results)
        yield from brief_slice_tables(results)
        # The headline has a line of its own.
        yield score_table(results, scores_at_least(results, "standard")[1:])
        yield "\n".join(findings(instance_results))

    def page_sections(self, results: Results, folder: RunFolder) -> Iterator[Section]:
        return report_sections(cast(InstanceResults, results), folder)

    def example_panels(self, example: Example, folder: Path, protocol: RunProtocol) -> Panels:
        return example_panels(example, folder)

    def inference_phrase(self, inference: InferenceDescription) -> str:
        if inference["mode"] == "tiled" and inference["stride"] != inference["window"]:
            return f"sliding window of {inference['window']} with stride {inference['stride']}"
        return super().inference_phrase(inference)

    def current_wording(self, warning: str) -> str:
        return warning.replace(_RELEASED_ADVICE, CAUTIOUS_ADVICE)

    def scoring_phrases(self, protocol: RunProtocol) -> list[str]:
        settings = protocol["metrics"]
        if "score_threshold" not in settings:  # The split has no labels.
            return []
        caps = []
        if settings["max_detections"] is not None:
            caps.append(f"at most {count(settings['max_detections'], 'detection')} per image and class")
        model_cap = protocol.get("model_settings", {}).get("max_detections")
        if model_cap is not None:
            model_input = "per tile" if protocol["inference"]["mode"] == "tiled" else "per image"
            caps.append(f"at most {count(model_cap, 'detection')} {model_input} from the model")
        threshold = f"score at least {settings['score_threshold']:g}"
        if tuning := tuning_of(protocol):
            threshold += (
                f" (chosen on {count(tuning['num_samples'], tuning['split'] + ' image')} of {tuning['dataset']})"
            )
        rules = [
            threshold,
            f"mask IoU at least {settings['iou_threshold']:g}",
            *(caps or ["no cap on detections"]),
        ]
        if settings.get("class_agnostic"):
            rules.append("classes ignored")
        if "truth_prompts" in protocol:
            return [f"prompted with {protocol['truth_prompts']} from the ground truth", ", ".join(rules)]
        return [", ".join(rules)]

    def comparison_warnings(self, runs: Sequence[Run]) -> Iterator[str]:
        with_prompts = [run.name for run in runs if "truth_prompts" in run.results["protocol"]]
        if 0 < len(with_prompts) < len(runs):
            yield (
                f"Only {format_list(with_prompts, 3)} had prompts from the ground truth, so this comparison does not "
                "show which model is better at finding objects."
            )

    def check_comparable(self, baseline: Run, run: Run) -> None:
        first, second = baseline.results["protocol"], run.results["protocol"]
        one_is_agnostic = (
            MatchSettings.of(first["metrics"]).class_agnostic != MatchSettings.of(second["metrics"]).class_agnostic
        )
        if one_is_agnostic and first["labels"]["names"] != second["labels"]["names"]:
            raise UserError(
                f"Of {baseline.name} and {run.name}, only one ignores classes. Make the other do so: "
                "segharness rescore RUN metrics.class_agnostic=true."
            )

    def rescored_protocol(self, folder: RunFolder, changes: Mapping[str, Any]) -> RunProtocol:
        results = folder.results()
        if results["headline"] is None:
            return super().rescored_protocol(folder, changes)
        protocol = results["protocol"]
        if changes.get("score_threshold") == ON_VALIDATION:
            raise UserError(
                "rescore runs no model, so it cannot choose a threshold on the validation split. Run segharness "
                f"evaluate with metrics.score_threshold=val. {BY_HAND}"
            )
        if "score_threshold" in changes:
            protocol = cast(RunProtocol, {key: value for key, value in protocol.items() if key != "tuning"})
        before, rules = MatchSettings.of(protocol["metrics"]), MatchSettings.of({**protocol["metrics"], **changes})
        if before.class_agnostic and not rules.class_agnostic:
            raise UserError(
                f"{folder.path} ignored classes, so it stored none. Evaluate again without metrics.class_agnostic=true."
            )
        if rules.box_ap and not before.box_ap:
            raise UserError(f"The records of {folder.path} lack the labels' boxes. Evaluate with metrics.box_ap=true.")
        labels = instance.ANY_OBJECT.describe() if rules.class_agnostic else protocol["labels"]
        return {**protocol, "labels": labels, "metrics": asdict(rules) | conditions.settings_in(protocol)}

    def rescored_examples(self, folder: RunFolder, protocol: RunProtocol, summary: Summary) -> list[Example]:
        """The same pictures with new outcomes. Without the model, no other image can be drawn."""
        review = cast(InstanceResults, summary.scores)["review"]["detections"]
        to_review = {(detection["id"], detection["detection"]) for detection in review}
        examples = []
        for example in load_examples(folder.examples):
            if example["rank"] == "review":
                if (example["id"], example["detection"]) in to_review:
                    examples.append(example)
                continue
            matched = instance.match_result_of([example["matches"]], protocol)
            f1 = matched.image_f1()[0]
            if not math.isnan(f1):
                examples.append(cast(Example, {**example, **matched.statuses(), "score": f1}))
        return examples
