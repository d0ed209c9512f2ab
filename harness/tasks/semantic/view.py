"""The scores and tables of a semantic run."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

from ...errors import format_list
from ...render.page import Section
from ...render.table import Table
from ...results.folder import RunFolder
from ...results.run import Run
from ...schema import MetricInfo, Results, RunProtocol
from ...scores import boundary, calibration, cover, semantic
from ...scores.statistic import Scorer
from ..tables import brief_slice_tables, score_table, scores_at_least
from ..view import TaskView
from .page import report_sections
from .tables import SemanticResults, class_table, cover_table

if TYPE_CHECKING:
    from ..task import Task


class SemanticView(TaskView):
    name = "semantic"

    def task_class(self) -> "type[Task]":
        from .task import SemanticTask

        return SemanticTask

    def scorers(self, protocol: RunProtocol) -> list[Scorer]:
        """The protocol decides, since a user's metric may give its part of a record any name."""
        scorers: list[Scorer] = [semantic.score]
        if "cover" in protocol:
            scorers.append(cover.score)
        if "calibration_bins" in protocol.get("metrics", {}):
            scorers.append(calibration.score)
        if "boundary_ratio" in protocol.get("metrics", {}):
            scorers.append(boundary.score)
        return scorers

    def metric_info(self, protocol: RunProtocol) -> dict[str, MetricInfo]:
        info = semantic.metric_info(protocol)
        if "cover" in protocol:
            info |= cover.metric_info(protocol)
        if "calibration_bins" in protocol.get("metrics", {}):
            info |= calibration.METRICS
        if "boundary_ratio" in protocol.get("metrics", {}):
            info |= boundary.METRICS
        return info

    def terminal_tables(self, results: Results) -> Iterator[Table | str]:
        semantic_results = cast(SemanticResults, results)
        yield class_table(semantic_results, brief=True)
        yield from brief_slice_tables(results)
        if "cover" in results:
            yield cover_table(semantic_results)
        # The headline has a line of its own.
        yield score_table(results, scores_at_least(results, "standard")[1:])

    def page_sections(self, results: Results, folder: RunFolder) -> Iterator[Section]:
        return report_sections(cast(SemanticResults, results), folder)

    def comparison_warnings(self, runs: Sequence[Run]) -> Iterator[str]:
        all_results = [cast(SemanticResults, run.results) for run in runs]
        absent = [set(results["absent_classes"]) for results in all_results]
        if uneven := sorted(set.union(*absent) - set.intersection(*absent)):
            yield (
                f"The runs' mIoUs are means over different classes: {format_list(uneven)} never occur in the ground "
                "truth, and count, as 0, only for a run that predicts them."
            )
        if len({str(results["frequency_groups"]) for results in all_results}) > 1:
            yield "The runs rank the classes differently. Head, middle and tail are the baseline's for all of them."
