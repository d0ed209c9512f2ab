"""The same images as several runs predicted them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import UserError
from ..render.figures import picture
from ..render.formatting import image_name, score_text
from ..render.page import MASK_OPACITY, Block, Gallery, Section
from ..render.panels import Panel, PanelRow, legend_of
from ..results.examples import RANKS, Example, load_examples
from ..results.folder import RunFolder
from ..results.run import Run
from ..schema import MetricInfo, info_of
from ..tasks.registry import view_of
from .settings import Setting

_MAX_PAGE_EXAMPLES, _MAX_PAGE_COLUMNS = 6, 5


@dataclass(frozen=True)
class RunExamples:
    """A run's examples by their images' ids, and the folder of their files."""

    by_id: Mapping[str, Example]
    folder: Path

    @classmethod
    def of(cls, examples: Sequence[Example], folder: Path) -> "RunExamples":
        """Crops are left out."""
        return cls({example["id"]: example for example in examples if example["rank"] in RANKS}, folder)


def stored_examples(run: Run) -> RunExamples:
    if run.path is None:
        return RunExamples({}, Path())
    folder = RunFolder(run.path).examples
    return RunExamples.of(load_examples(folder), folder)


def shared_ids(examples: Sequence[RunExamples]) -> list[str]:
    return [image_id for image_id in examples[0].by_id if all(image_id in other.by_id for other in examples)]


def image_score_info(run: Run) -> MetricInfo:
    """Describes each image's own score."""
    return info_of(run.results, str(run.results["headline"]))


def panel_row(image_id: str, settings: Sequence[Setting], examples: Sequence[RunExamples]) -> PanelRow | None:
    """The image, its truth, and the prediction of each setting's first run. None if the task draws no examples."""
    images, truths, predictions = [], [], []
    legend: Counter[tuple[str, str]] = Counter()
    for setting, run_examples in zip(settings, examples, strict=True):
        run, example = setting.runs[0], run_examples.by_id[image_id]
        protocol = run.results["protocol"]
        panels = view_of(protocol["task"]).example_panels(example, run_examples.folder, protocol)
        if panels is None:
            return None
        if panels.image is not None:
            images.append(Panel("image", panels.image, is_photo=True))
        truths.append(Panel("ground truth", panels.truth, panels.are_photos))
        score = score_text(image_score_info(run), example["score"])
        predictions.append(Panel(setting.name, panels.prediction, panels.are_photos, score))
        legend += panels.legend
    return PanelRow(image_id, [*images[:1], truths[0], *predictions], legend)


def _galleries(settings: Sequence[Setting]) -> Iterator[Gallery]:
    examples = [stored_examples(setting.runs[0]) for setting in settings]

    def score_range(image_id: str) -> float:
        scores = [run_examples.by_id[image_id]["score"] for run_examples in examples]
        return max(scores) - min(scores)

    label = image_score_info(settings[0].runs[0]).label
    for image_id in sorted(shared_ids(examples), key=score_range, reverse=True)[:_MAX_PAGE_EXAMPLES]:
        if row := panel_row(image_id, settings, examples):
            pictures = []
            for panel in row.panels:
                caption = f"{panel.title}, {label} {panel.score}" if panel.score else panel.title
                pictures.append(picture(panel.picture, caption, panel.is_photo))
            # Panels that are photos have the image in them already.
            opacity = 1 if row.panels[-1].is_photo else MASK_OPACITY
            yield Gallery(
                pictures,
                f"On {image_name(image_id)}",
                min(len(pictures), _MAX_PAGE_COLUMNS),
                legend_of([row]),
                image_id,
                opacity if row.panels[0].title == "image" else None,
            )


def shared_example_sections(settings: Sequence[Setting], title: str) -> Iterator[Section]:
    """For a comparison's page. Nothing if the runs share no example."""
    try:
        blocks: list[Block] = list(_galleries(settings))
    except UserError as error:
        yield Section(title, [f"The examples are left out. {error}"])
        return
    if blocks:
        seeds = " A setting with several seeds shows its first." if any(len(s.runs) > 1 for s in settings) else ""
        about = (
            f"Images that every run kept among its worst, median and best, with the largest difference first.{seeds} "
            "To see any other, evaluate with save_predictions=true and use segharness export."
        )
        yield Section(title, [about, *blocks])
