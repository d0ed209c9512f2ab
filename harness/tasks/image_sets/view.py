"""The scores and tables of a run on two sets of images."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

from ...errors import UserError, count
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
    pairs_samples = False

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

    def size_phrase(self, results: Results) -> str:
        sets = cast(ImageSetsResults, results)["sets"]
        sizes = "; ".join(count(sets[name]["images"], f"{name} image") for name in ("real", "generated"))
        return f"{sizes}; only the first of each set" if results["partial"] else sizes

    def check_comparable(self, baseline: Run, run: Run) -> None:
        def extractor(each: Run) -> tuple[str, str | None]:
            return image_sets.extractor_name(each.results["protocol"]), each.results["provenance"].get("weights_hash")

        both = f"{baseline.name} and {run.name}"
        if extractor(baseline) != extractor(run):
            raise UserError(f"{both} have different feature extractors. Evaluate both with the same model and weights.")
        if image_sets.file_digests(baseline.records, "real") != image_sets.file_digests(run.records, "real"):
            raise UserError(f"{both} have different real images. Evaluate both with the same dataset.real and limit.")

    def comparison_warnings(self, runs: Sequence[Run]) -> Iterator[str]:
        if len({cast(ImageSetsResults, run.results)["sets"]["generated"]["images"] for run in runs}) > 1:
            names = image_sets.score_names(image_sets.extractor_name(runs[0].results["protocol"]))
            yield f"The generated sets differ in size, and {names['fid']} favours the larger. Read {names['kid']}."
