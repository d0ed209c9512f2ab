"""The scores and tables of a semantic run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ...class_maps import changed_classes, map_summary
from ...errors import UserError, format_list
from ...render.page import Section
from ...render.panels import Panels
from ...render.table import Table
from ...results.examples import Example, load_examples
from ...results.folder import RunFolder
from ...results.run import Run
from ...schema import MetricInfo, Record, Results, RunProtocol
from ...scores import boundary, calibration, categories, conditions, cover, semantic
from ...scores.statistic import Scorer
from ..tables import brief_slice_tables, score_table, scores_at_least
from ..view import TaskView
from .page import report_sections
from .panels import example_panels
from .rescoring import examples_with_scores, labels_of, mapped_picture, mapped_protocol, mapped_record, mapping_between
from .tables import SemanticResults, category_table, class_table, cover_table

if TYPE_CHECKING:
    from ...scores.summary import Summary
    from ..task import Task


class SemanticView(TaskView):
    name = "semantic"
    rescore_keys = ("dataset.class_map", "dataset.exclude_from_mean")

    def task_class(self) -> "type[Task]":
        from .task import SemanticTask

        return SemanticTask

    def scorers(self, protocol: RunProtocol) -> list[Scorer]:
        """The protocol decides, since a user's metric may give its part of a record any name."""
        scorers: list[Scorer] = [semantic.score]
        if cover.cover_classes(protocol):
            scorers.append(cover.score)
        if "class_categories" in protocol:
            scorers.append(categories.score)
        if "calibration_bins" in protocol.get("metrics", {}):
            scorers.append(calibration.score)
        if "boundary_ratio" in protocol.get("metrics", {}):
            scorers.append(boundary.score)
        return scorers

    def metric_info(self, protocol: RunProtocol) -> dict[str, MetricInfo]:
        info = semantic.metric_info(protocol)
        info |= cover.metric_info(protocol)
        if "class_categories" in protocol:
            info |= categories.METRICS
        if "calibration_bins" in protocol.get("metrics", {}):
            info |= calibration.METRICS
        if "boundary_ratio" in protocol.get("metrics", {}):
            info |= boundary.METRICS
        return info

    def terminal_tables(self, results: Results) -> Iterator[Table | str]:
        semantic_results = cast(SemanticResults, results)
        yield class_table(semantic_results, brief=True)
        if "per_category" in results:
            yield category_table(semantic_results)
        yield from brief_slice_tables(results)
        if "cover" in results:
            yield cover_table(semantic_results)
        # The headline has a line of its own.
        yield score_table(results, scores_at_least(results, "standard")[1:])

    def page_sections(self, results: Results, folder: RunFolder) -> Iterator[Section]:
        return report_sections(cast(SemanticResults, results), folder)

    def example_panels(self, example: Example, folder: Path, protocol: RunProtocol) -> Panels:
        return example_panels(example, folder, protocol["labels"])

    def scoring_phrases(self, protocol: RunProtocol) -> list[str]:
        labels, phrases = labels_of(protocol), []
        if labels.class_map:
            phrases.append(f"class map: {map_summary(labels)}")
        if labels.exclude_from_mean:
            phrases.append(f"means without {format_list(labels.exclude_from_mean)}")
        return phrases

    def check_comparable(self, baseline: Run, run: Run) -> None:
        first, second = (labels_of(each.results["protocol"]) for each in (baseline, run))
        both = f"{baseline.name} and {run.name}"
        remedy = "Give both the same, by evaluating again or with segharness rescore."
        if (first_map := changed_classes(first)) != (second_map := changed_classes(second)):
            differing = [
                f"{name} is {first_map.get(name, name) or 'ignored'} against {second_map.get(name, name) or 'ignored'}"
                for name in first_map | second_map
                if first_map.get(name, name) != second_map.get(name, name)
            ]
            detail = f": {format_list(differing, 3)}" if differing else ""
            raise UserError(f"{both} were scored under a different dataset.class_map{detail}. {remedy}")
        if set(first.exclude_from_mean) != set(second.exclude_from_mean):
            lists = (f"[{format_list(labels.exclude_from_mean)}]" for labels in (first, second))
            raise UserError(f"{both} have a different dataset.exclude_from_mean: {' against '.join(lists)}. {remedy}")

    def comparison_warnings(self, runs: Sequence[Run]) -> Iterator[str]:
        all_results = [cast(SemanticResults, run.results) for run in runs]
        absent = [set(results["absent_classes"]) for results in all_results]
        if uneven := sorted(set.union(*absent) - set.intersection(*absent)):
            yield (
                f"The runs' mIoUs are means over different classes: {format_list(uneven)} never occur in the ground "
                "truth, and count, as 0, only for a run that predicts them."
            )
        if len({str(results["frequency_groups"]) for results in all_results}) > 1:
            yield (
                "The runs rank the classes by frequency differently. A comparison uses the baseline's head, middle "
                "and tail classes for all runs, while a run's own scores, and an export, use that run's."
            )

    def rescored_protocol(self, folder: RunFolder, changes: Mapping[str, Any]) -> RunProtocol:
        results = folder.results()
        if results["headline"] is None:
            return super().rescored_protocol(folder, changes)
        return mapped_protocol(results["protocol"], changes)

    def rescored_settings(self, protocol: RunProtocol, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The whole way from the dataset's own classes, of which `changes` may be the second step."""
        labels = labels_of(protocol)
        values = [changed_classes(labels) or None, list(labels.exclude_from_mean)]
        return dict(zip(self.rescore_keys, values, strict=True))

    def rescored_records(self, records: Sequence[Record], before: RunProtocol, after: RunProtocol) -> Sequence[Record]:
        mapping = mapping_between(before, after)
        return [mapped_record(record, mapping, conditions.has_conditions(after)) for record in records]

    def rescored_examples(self, folder: RunFolder, protocol: RunProtocol, summary: "Summary") -> list[Example]:
        """The same images with new scores. Without the model, no other can be drawn."""
        ids = [record["id"] for record in folder.records()]
        return examples_with_scores(load_examples(folder.examples), dict(zip(ids, summary.image_scores, strict=True)))

    def rescored_picture(self, layer: str, content: bytes, before: RunProtocol, after: RunProtocol) -> bytes:
        return content if layer == "image" else mapped_picture(content, mapping_between(before, after))
