"""The scores and tables of a run on two sets of images."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from ...errors import UserError
from ...render.page import Section
from ...render.table import Table
from ...results.folder import RunFolder
from ...results.run import Run
from ...schema import MetricInfo, Results, RunProtocol
from ...scores import image_sets
from ...scores.statistic import Scorer
from ..view import TaskView
from .tables import ImageSetsResults, distance_table, set_table, slice_tables

if TYPE_CHECKING:
    from ..task import Task


class ImageSetsView(TaskView):
    name = "image_sets"

    def task_class(self) -> "type[Task]":
        from .task import ImageSetsTask

        return ImageSetsTask

    def scorers(self, protocol: RunProtocol) -> list[Scorer]:
        return [image_sets.score]

    def metric_info(self, protocol: RunProtocol) -> dict[str, MetricInfo]:
        return image_sets.metric_info(image_sets.extractor_name(protocol))

    def terminal_tables(self, results: Results) -> Iterator[Table]:
        set_results = cast(ImageSetsResults, results)
        yield set_table(set_results)
        yield from slice_tables(set_results)
        yield distance_table(set_results)

    def page_sections(self, results: Results, folder: RunFolder) -> Iterator[Section]:
        yield Section("Distance between the sets", list(self.terminal_tables(results)))

    def data_phrase(self, protocol: RunProtocol) -> str:
        return protocol["dataset"]

    def check_comparable(self, baseline: Run, run: Run) -> None:
        raise UserError(f"{run.name} holds FID and KID, which have no score for each image to pair. Read its report.")
