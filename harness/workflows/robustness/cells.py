"""Scoring each batch again in every cell, beside its clean evaluation."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer

from ...analysis.robustness.summary import summarise_robustness
from ...data.sample import Item, Sample
from ...engine.callbacks import Companion
from ...engine.evaluate import RunInfo, evaluate
from ...engine.module import EvaluationModule
from ...engine.plan import Evaluation, refuse_saved_predictions
from ...engine.runtime import Runtime
from ...errors import UserError, count
from ...files import write_json
from ...log import note
from ...metrics.adapter import TorchMetric
from ...results.folder import RunFolder
from ...results.journal import Journal, open_journal, read_journal, write_records
from ...results.robustness_file import CLEAN, FILE, Cell, cell_records, records_file
from ...schema import CorruptionDescription, MetricInfo, Record, Results
from ...scores.robustness import require_higher_is_better, require_score
from ...tasks.registry import view_of
from ...transforms.corruption import Corruption
from .strips import Strips


class _CorruptedCells(Companion):
    """Each cell has a journal of its own, and only one cell's records are ever in memory."""

    def __init__(
        self,
        evaluation: Evaluation,
        grid: Sequence[Corruption],
        metric: str | None,
        folder: RunFolder,
        runtime: Runtime,
        open_files: ExitStack,
    ) -> None:
        self.metric, self.folder, self.runtime = metric, folder, runtime
        self.grid = {Cell(corruption.name, corruption.severity): corruption for corruption in grid}
        self._metrics, self._strips = evaluation.metrics, Strips(evaluation, folder)
        self._ids = [item.id for item in evaluation.split.items]
        self._open_files, self._journals = open_files, dict[Cell, Journal]()
        self._clean_records: list[Record] = []

    def _journal_folder(self, cell: Cell) -> Path:
        return self.folder.journal / "corruptions" / str(cell)

    def _describe(self, cell: Cell) -> CorruptionDescription:
        return self.grid[cell].describe()["corruption"]

    def identity(self) -> Any:
        return {"corruptions": {str(cell): self._describe(cell) for cell in self.grid}}

    def begin(self, scored_ids: set[str]) -> set[str]:
        for cell in self.grid:
            if scored_ids:
                scored_ids = scored_ids & read_journal(self._journal_folder(cell)).keys()
            else:
                # An attempt that finished no image bound the folder to nothing, so it may have had other settings.
                shutil.rmtree(self._journal_folder(cell), ignore_errors=True)
        note(f"Each image is scored clean, and in {count(len(self.grid), 'cell')} of corruption and severity.")
        return scored_ids

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        for cell in self.grid:
            journal = open_journal(self._journal_folder(cell), self.runtime.rank)
            self._journals[cell] = self._open_files.enter_context(journal)

    def on_test_batch_start(self, trainer: Trainer, module: LightningModule, batch: list[Sample], *_: Any) -> None:
        """Refuse unsuitable bands before any cell takes its time."""
        for sample in batch:
            assert sample.image is not None
            for corruption in self.grid.values():
                corruption.check(sample.image, sample.id)

    def on_test_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: list[Sample], *position: Any
    ) -> None:
        self._strips.save(CLEAN, outputs)
        for cell, corruption in self.grid.items():
            corrupted = cast(EvaluationModule, module).predict_again(batch, corruption)
            for metric in self._metrics:
                metric.on_test_batch_end(trainer, module, corrupted, batch, *position)
            self._strips.save(cell, corrupted)
            journal = self._journals[cell]
            for output in corrupted:
                journal.add(output.record)

    def gather(self) -> None:
        for cell, journal in self._journals.items():
            # The ranks need not share a disk, so each sends what it wrote.
            of_ranks = self.runtime.gather(journal.records())
            if self.runtime.is_rank_zero:
                by_id = read_journal(self._journal_folder(cell))
                by_id |= {record["id"]: record for records in of_ranks for record in records}
                write_records(records_file(self.folder, cell), (by_id[sample_id] for sample_id in self._ids))

    def records_of(self, items: Sequence[Item], records_by_id: Mapping[str, Record]) -> list[Record]:
        self._clean_records = super().records_of(items, records_by_id)
        return self._clean_records

    def finish(self, evaluation: Evaluation, results: Results) -> None:
        cells = ((self._describe(cell), cell_records(self.folder, cell, self._ids)) for cell in self.grid)
        summary = summarise_robustness(
            results, self._clean_records, cells, evaluation.scoring, self.metric, self._strips.ids
        )
        write_json(self.folder.path / FILE, summary)


def _check(evaluation: Evaluation, metric: str | None) -> None:
    data, split = evaluation.data, evaluation.split
    refuse_saved_predictions(evaluation.model, "A robustness run")
    if not (data.has_labels and split.labelled):
        raise UserError(
            f"A robustness run scores against labels, and the {split.name} split of {data.name} has none. "
            "Choose a labelled split."
        )
    if stateful := [each.name for each in evaluation.metrics if isinstance(each, TorchMetric)]:
        raise UserError(
            f"metrics.extra.{stateful[0]} is a torchmetrics metric, whose single state would mix all the corruptions. "
            "Leave it out, or use segharness evaluate with corruption=NAME."
        )
    if metric is not None:
        protocol = evaluation.protocol
        infos = view_of(data.task).metric_info(protocol)
        for each in evaluation.metrics:
            infos |= {key: each.metric_info.get(key, MetricInfo()) for key in each.ratios_of_sums}
        require_score(metric, list(infos))
        require_higher_is_better(metric, infos[metric])


def score_robustness(
    evaluation: Evaluation,
    grid: Sequence[Corruption],
    metric: str | None,
    folder: RunFolder,
    runtime: Runtime,
    run_info: RunInfo,
) -> Results | None:
    """Every rank calls this, with the folder claimed. Rank 0 gets the clean run's results.

    `metric` takes the headline's place. The evaluation's `examples` are the images that get strips.
    """
    _check(evaluation, metric)
    clean = replace(evaluation, options=replace(evaluation.options, examples=0))
    with ExitStack() as open_files:
        cells = _CorruptedCells(evaluation, grid, metric, folder, runtime, open_files)
        results = evaluate(clean, folder, runtime, run_info, cells)
    if results is not None and not (folder.path / FILE).is_file():
        raise UserError(f"{folder.path} holds a finished run without {FILE}. Choose another output_dir.")
    return results
