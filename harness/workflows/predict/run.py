"""A prediction: the engine's pass over images without labels, with a companion that counts and draws."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from lightning.pytorch import LightningModule, Trainer

from ...data.formats.ground_area import pixel_areas
from ...data.inputs import Frame, InputData
from ...data.sample import Item, Sample
from ...engine.callbacks import Companion
from ...engine.evaluate import RunInfo, evaluate
from ...engine.plan import Evaluation, EvaluationOptions, plan_evaluation
from ...engine.runtime import Runtime
from ...errors import UserError, as_switch, count, format_list, require_whole
from ...files import as_path, atomic_file, digest, natural_key, read_bytes, write_json, write_text
from ...inference.model import LoadedModel
from ...log import note, warn, warn_of_unused
from ...metrics.base import SampleOutput
from ...results.folder import RunFolder
from ...schema import Record, Results, RunWarning, warnings_of
from ...tasks.tally import Tally
from ...tasks.task import prediction_path
from .csv_files import write_csv_files
from .estimates import (
    LABEL_WARNINGS,
    Quantities,
    describe_labels,
    estimate,
    random_order,
    totals_by_tag,
    warn_of_untouched_labels,
    with_data,
)
from .overlays import OVERLAYS, Overlays, picture_of
from .reading import InputReader, InputSample, ReadableBatches
from .report import write_prediction_report
from .schema import FORMAT_VERSION, ImageRecord, PredictResults, Shown, Unreadable, read_prediction

_TO_LABEL = "to_label"
_OUTPUTS = (OVERLAYS, _TO_LABEL, "summary.csv", "objects.csv", "totals.csv", "to_label.csv")


@dataclass(frozen=True)
class PredictOptions:
    labels: str | Path | None = None
    subset: int = 40
    """How many images to list for labelling."""
    seed: int = 0
    overlays: bool = True

    def __post_init__(self) -> None:
        require_whole("subset", self.subset, least=0)
        require_whole("seed", self.seed, least=0)
        object.__setattr__(self, "overlays", as_switch("overlays", self.overlays))


def predict(
    data: InputData,
    model: LoadedModel,
    tally_class: type[Tally],
    options: PredictOptions,
    engine_options: EvaluationOptions,
    folder: RunFolder,
    runtime: Runtime,
    run_info: RunInfo,
) -> PredictResults | None:
    """Every rank calls this, with the folder claimed. Rank 0 gets the results."""
    runtime.on_rank_zero(lambda: _refuse_users_files(folder))
    metric_options = {key: engine_options.metric_options[key] for key in tally_class.option_keys}
    tally = tally_class(data, metric_options)
    warn_of_unused(run_info.changed_settings, _unused_settings(data, tally, options, engine_options))
    engine_options = replace(engine_options, metric_options=metric_options, save_predictions=True, submission=False)
    evaluation = plan_evaluation(data, model, engine_options, runtime)
    evaluation = replace(evaluation, read_sample=InputReader(data))
    tally.prepare(evaluation.predictor)
    counter = _Counter(data, evaluation, tally, options, folder, runtime, run_info.warnings)
    # The engine would warn that nothing is scored by these.
    engine_keys = [key for key in run_info.changed_settings if key.partition(".")[0] not in ("metrics", "examples")]
    was_finished = runtime.on_rank_zero(lambda: folder.finished)
    try:
        # Before the model runs, so that a fault in the labels costs no time.
        runtime.on_rank_zero(counter.read_labels)
        results = evaluate(evaluation, folder, runtime, replace(run_info, changed_settings=engine_keys), counter)
    finally:
        data.frame_reader.close()
    if results is None:
        return None
    if was_finished:
        counter.update_finished_run()
    if options.labels is not None or not folder.report_file.is_file():
        write_prediction_report(folder)
    return read_prediction(folder)


def _refuse_users_files(folder: RunFolder) -> None:
    taken = [name for name in _OUTPUTS if (folder.path / name).exists()]
    if taken and not (folder.path / "run.json").is_file():
        raise UserError(
            f"{folder.path} has its own {format_list(taken)}, which a run would replace. Choose another output_dir."
        )


def _unused_settings(
    data: InputData, tally: Tally, options: PredictOptions, engine_options: EvaluationOptions
) -> dict[str, str]:
    keys = [f"metrics.{key}" for key in (*engine_options.metric_options, "extra") if key not in tally.option_keys]
    keys += ["submission", "dataset.group", "dataset.exclude_from_mean", "dataset.synthetic", "dataset.split"]
    unused = dict.fromkeys(keys, "segharness predict scores nothing")
    unused["save_predictions"] = "segharness predict always saves them"
    if not data.has_videos:
        unused["every"] = "the input has no video"
    if not options.overlays:
        unused["examples"] = "the report's pictures are overlays, and overlays=false"
    return unused


class _Counter(Companion):
    """Adds each image's counts to its record, and the estimates to the results."""

    activity = "Predicting"

    def __init__(
        self,
        data: InputData,
        evaluation: Evaluation,
        tally: Tally,
        options: PredictOptions,
        folder: RunFolder,
        runtime: Runtime,
        warnings: Sequence[RunWarning],
    ) -> None:
        self.data, self.tally, self.options = data, tally, options
        self.folder, self.runtime, self.warnings = folder, runtime, warnings
        self.items = {item.id: item for item in evaluation.split.items}
        self.overlays = Overlays(folder, tally) if options.overlays else None
        self.unreadable: list[Unreadable] = []
        self.records: list[ImageRecord] = []
        self.true_amounts: dict[str, list[int]] = {}

    def _settings(self) -> dict[str, Any]:
        return {**self.tally.settings(), **({"every": self.data.every} if self.data.has_videos else {})}

    def identity(self) -> Any:
        return {"predict": {**self._settings(), "overlays": self.options.overlays, "seed": self.options.seed}}

    def read_labels(self) -> None:
        if self.options.labels is not None:
            self.true_amounts = self.tally.count_labels(as_path(self.options.labels), list(self.items.values()))

    def batches(self, loader: Iterable[list[Sample]]) -> Iterable[list[Sample]]:
        self.data.frame_reader.close()
        return ReadableBatches(loader, self.unreadable)

    def on_test_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        for output in outputs:
            self._count_and_draw(output)

    def _count_and_draw(self, output: SampleOutput) -> None:
        sample, item = cast(InputSample, output.sample), self.items[output.sample.id]
        assert sample.size is not None
        areas = pixel_areas(sample.grid) if sample.grid else None
        record: ImageRecord = {
            **output.record,
            "file": self.data.file_name(item),
            "size": list(sample.size),
            "no_data": 0 if sample.no_data is None else int(sample.no_data.sum()),
            "counts": self.tally.count(output, sample.no_data, areas),
        }
        if isinstance(item.image, Frame):
            record["seconds"] = item.image.video.seconds[item.image.number]
        if self.overlays:
            self.overlays.draw(item, sample, output.prediction, record)
        if (annotations := self.tally.keep_annotations(output)) is not None:
            write_text(self._annotations_file(item.id), json.dumps(annotations))
        output.record = record

    def _annotations_file(self, sample_id: str) -> Path:
        return self.folder.journal / "annotations" / f"{digest(sample_id)}.json"

    def gather(self) -> None:
        of_all_ranks = [entry for entries in self.runtime.gather(self.unreadable) for entry in entries]
        self.unreadable = [{"id": None, "tags": dict(tags), "error": gap.error} for gap, tags in self.data.gaps]
        self.unreadable += sorted(of_all_ranks, key=lambda entry: natural_key(str(entry["id"])))

    def records_of(self, items: Sequence[Item], records_by_id: Mapping[str, Record]) -> list[Record]:
        left_out = {entry["id"] for entry in self.unreadable}
        records = super().records_of([item for item in items if item.id not in left_out], records_by_id)
        if not records:
            others = f" Nor can the other {len(self.unreadable) - 1:,} be read." if len(self.unreadable) > 1 else ""
            raise UserError(self.unreadable[0]["error"] + others)
        self.records = cast(list[ImageRecord], records)
        return records

    def finish(self, evaluation: Evaluation, results: Results) -> None:
        self._warn_of_gaps()
        records, extended = self.records, cast(PredictResults, results)
        gallery, least_confident = self._finish_overlays(evaluation.options.examples)
        extended["predict"] = {
            "format_version": FORMAT_VERSION,
            "input": str(self.data.path),
            "unit": "objects" if self.tally.counts_objects else "share",
            "settings": self._settings(),
            "unreadable": self.unreadable,
            "seed": self.options.seed,
            "to_label": random_order(records, self.options.seed)[: self.options.subset],
            "labelled": None,
            "gallery": gallery,
            "least_confident": least_confident,
        }
        extended["totals"] = totals_by_tag(Quantities.of(extended), records, self.unreadable)
        self._add_estimates(extended, [])
        write_csv_files(self.folder.path, extended, records)
        self._write_annotations()
        self._write_images_to_label(extended["predict"]["to_label"])

    def update_finished_run(self) -> None:
        """Take other labels, or a longer subset. The predictions and the records stay as they are."""
        results, self.records = read_prediction(self.folder), cast(list[ImageRecord], self.folder.records())
        to_label = random_order(self.records, self.options.seed)[: self.options.subset]
        is_longer = len(to_label) > len(results["predict"]["to_label"])
        if is_longer:
            note(f"to_label.csv now lists {count(len(to_label), 'image')}.")
            results["predict"]["to_label"] = to_label
            write_csv_files(self.folder.path, results, self.records)
            self._write_images_to_label(to_label)
            self.data.frame_reader.close()
        if self.options.labels is not None:
            note("Estimating again with these labels, from the stored counts.")
            self._add_estimates(results, [each for each in warnings_of(results) if each.code not in LABEL_WARNINGS])
        if is_longer or self.options.labels is not None:
            write_json(self.folder.results_file, results)

    def _add_estimates(self, results: PredictResults, earlier_warnings: Sequence[RunWarning]) -> None:
        prediction = results["predict"]
        if self.options.labels is not None:
            path = as_path(self.options.labels)
            labelled = describe_labels(path, self.true_amounts, self.records, prediction["seed"])
            warn_of_untouched_labels(labelled, self.records, self.tally.counts_objects)
            prediction["labelled"] = labelled
        results["estimates"], cover = estimate(Quantities.of(results), self.records, prediction["labelled"])
        if cover:
            results["cover"] = cover
        warnings = dict.fromkeys([*earlier_warnings, *self.warnings])
        results["warnings"] = [warning.text for warning in warnings]
        results["warning_codes"] = [warning.code for warning in warnings]

    def _warn_of_gaps(self) -> None:
        if self.unreadable:
            first_errors = " ".join(entry["error"] for entry in self.unreadable[:3])
            more = " results.json and the report list all." if len(self.unreadable) > 3 else ""
            lacking = count(len(self.unreadable), "unreadable input")
            warn("unreadable_input", f"Every total and estimate leaves out {lacking}. {first_errors}{more}")
        unplaced = [record["file"] for record in self.records if "square_metres" not in record["counts"]]
        if 0 < len(unplaced) < len(self.records):
            warn(
                "no_area",
                f"There is no total area, since {format_list(dict.fromkeys(unplaced), 3)} lack a georeference with a "
                "CRS. summary.csv has the areas of the others.",
            )

    def _finish_overlays(self, examples: int) -> tuple[list[Shown], list[Shown]]:
        """Returns the report's pictures: some from all over the input, and the least confident."""
        if (overlays := self.overlays) is None:
            return [], []
        overlays.join([self.items[record["id"]] for record in self.records], self.records, self.data.every)
        records = with_data(self.records)
        spread = [records[index] for index in np.linspace(0, len(records) - 1, min(examples, len(records)), dtype=int)]
        rated = [record for record in records if record["counts"]["confidence"] is not None]
        least = sorted(rated, key=lambda record: record["counts"]["confidence"] or 0)[:examples]

        def kept(chosen: Sequence[ImageRecord]) -> list[Shown]:
            return [overlays.keep_for_report(self.items[record["id"]], record) for record in chosen]

        return kept(spread), kept(least)

    def _write_annotations(self) -> None:
        images = [
            {
                "file_name": self.data.image_name(self.items[record["id"]]),
                "height": record["size"][0],
                "width": record["size"][1],
            }
            for record in self.records
        ]
        parts = (json.loads(read_bytes(self._annotations_file(record["id"]))) for record in self.records)
        self.tally.write_annotations(self.folder.predictions, images, parts)

    def _write_images_to_label(self, ids: Sequence[str]) -> None:
        """Frames and windows have no file that a labelling tool could open."""
        wanted = set(ids) - set(self.true_amounts)
        for item in self.items.values():
            if item.id in wanted and (item.window or isinstance(item.image, Frame)):
                with atomic_file(prediction_path(self.folder.path / _TO_LABEL, item.id, ".png")) as file:
                    picture_of(self.data.load(item)).save(file, "PNG", compress_level=1)
