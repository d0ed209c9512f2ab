"""What is asked of a task once the records exist. None of it needs torch."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, cast

from ..errors import UserError, count
from ..render.formatting import inference_phrase
from ..render.image_table import ImageTable
from ..render.page import Section
from ..render.table import Table
from ..results.examples import Example
from ..results.folder import RunFolder
from ..results.run import Run
from ..schema import InferenceDescription, MetricInfo, Record, Results, RunProtocol
from ..scores.statistic import Scorer
from .image_table import headline_table, image_sections
from .tables import all_scores_section, brief_slice_tables, score_table, scores_at_least, slice_sections

if TYPE_CHECKING:
    from ..render.panels import Panels
    from ..scores.summary import Summary
    from .task import Task

ON_VALIDATION = "val"
"""The value of a `metrics.*` key that is to be chosen on the validation split."""

# The word "precision" would read as the score of that name.
_NUMBER_FORMATS = {"32-true": "fp32", "16-mixed": "mixed fp16", "bf16-mixed": "mixed bf16"}


class Tuning(TypedDict):
    """`tuning` in a protocol: the `metrics.*` settings that were chosen on data, and on which."""

    dataset: str
    split: str
    num_samples: int
    values: dict[str, Any]


def tuning_of(protocol: RunProtocol) -> Tuning | None:
    return cast(Tuning | None, protocol.get("tuning"))


class TaskView:
    """A task's scores and tables. Only `name`, `task_class` and `scorers` have no default."""

    name: str
    """What a dataset gives as its `task`."""
    rescore_keys: Collection[str] = ()
    """The dotted keys that `segharness rescore` can change."""
    pairs_samples: bool = True
    """Whether two runs score the same samples, so that they can be tested against each other."""

    def task_class(self) -> "type[Task]":
        """The half that needs torch. Import it here, so that reading runs stays quick."""
        raise NotImplementedError

    def scorers(self, protocol: RunProtocol) -> list[Scorer]:
        """The functions that turn records into scores. The first names the headline."""
        raise NotImplementedError

    def metric_info(self, protocol: RunProtocol) -> dict[str, MetricInfo]:
        """The label, unit and direction of each score, in the order in which tables list them."""
        return {}

    def terminal_tables(self, results: Results) -> Iterator[Table | str]:
        """What is printed before the headline."""
        yield from brief_slice_tables(results)
        yield score_table(results, scores_at_least(results, "standard"))

    def page_sections(self, results: Results, folder: RunFolder) -> Iterator[Section]:
        """The body of report.html."""
        yield from slice_sections(results)
        yield from image_sections(results, folder, partial(self._image_table, results))
        yield all_scores_section(results)

    def _image_table(self, results: Results, records: Sequence[Record]) -> ImageTable | None:
        protocol = results["protocol"]
        image_scores = self.scorers(protocol)[0](records, protocol).image_scores
        return headline_table(results, records, image_scores) if len(image_scores) else None

    def example_panels(self, example: Example, folder: Path, protocol: RunProtocol) -> "Panels | None":
        """The pictures by which runs are set side by side. `folder` holds the example's files."""
        return None

    def data_phrase(self, protocol: RunProtocol) -> str:
        return f"{protocol['dataset']}, {protocol['split']} split"

    def inference_phrase(self, inference: InferenceDescription) -> str:
        return inference_phrase(inference)

    def current_wording(self, warning: str) -> str:
        """A stored warning, with any advice that has since been withdrawn replaced."""
        return warning

    def scoring_phrases(self, protocol: RunProtocol) -> list[str]:
        """The task's own rules, for the sentence that states the protocol."""
        return []

    def size_phrase(self, results: Results) -> str:
        size = count(results["num_samples"], "image")
        if side := results["protocol"].get("reading", {}).get("window"):
            size = f"{count(results['num_samples'], 'window')} of {side:,} pixels"
        return f"the first {size} only" if results["partial"] else size

    def protocol_sentence(self, results: Results) -> str:
        protocol = results["protocol"]
        phrases = [f"{self.data_phrase(protocol)}, {self.size_phrase(results)}"]
        if corruption := protocol.get("corruption"):
            phrases.append(f"corrupted by {corruption['name']} at severity {corruption['severity']}")
        if "inference" in protocol:
            phrases.append(self.inference_phrase(protocol["inference"]))
        phrases += self.scoring_phrases(protocol)
        if "precision" in protocol:
            phrases.append(_NUMBER_FORMATS.get(protocol["precision"], f"number format {protocol['precision']}"))
        return "; ".join(phrases) + "."

    def check_comparable(self, baseline: Run, run: Run) -> None:
        """Refuse two runs of this task whose scores do not mean the same."""

    def comparison_warnings(self, runs: Sequence[Run]) -> Iterable[str]:
        return ()

    def rescored_protocol(self, folder: RunFolder, changes: Mapping[str, Any]) -> RunProtocol:
        """The protocol with other values for `rescore_keys`, which come without their group, as `iou_threshold`.

        Refuses what the records cannot serve.
        """
        raise UserError(f"{folder.path} is not a scored semantic or instance run, so it cannot be rescored.")

    def rescored_settings(self, protocol: RunProtocol, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The dotted keys with which evaluating gives the rescored `protocol`. `changes` has dotted keys too."""
        # Evaluating with `val` again would choose under the new rules.
        tuned = tuning["values"] if (tuning := tuning_of(protocol)) else {}
        return {**{f"metrics.{key}": value for key, value in tuned.items()}, **changes}

    def rescored_records(self, records: Sequence[Record], before: RunProtocol, after: RunProtocol) -> Sequence[Record]:
        return records

    def rescored_picture(self, layer: str, content: bytes, before: RunProtocol, after: RunProtocol) -> bytes:
        """The file of one layer of an example."""
        return content

    def rescored_examples(self, folder: RunFolder, protocol: RunProtocol, summary: "Summary") -> list[Example]:
        """The index of the folder's example pictures under the new protocol."""
        return []
