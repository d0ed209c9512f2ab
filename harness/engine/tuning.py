"""Choosing `metrics.*` settings on the validation split, for keys that were given as `val`."""

from collections.abc import Mapping
from contextlib import nullcontext

from ..errors import count
from ..files import digest
from ..log import note
from ..results.folder import RunFolder
from ..results.journal import open_journal, read_journal
from ..schema import Record
from ..tasks.view import Tuning, tuning_of
from .callbacks import ImageProgress, PredictionWriter, progress_bar
from .devices import one_thread
from .loop import predict_all
from .plan import Evaluation
from .recording import recorded_in_loader
from .resuming import bind_to_model, refuse_changed_files
from .runtime import Runtime


def tune(
    evaluation: Evaluation, folder: RunFolder, runtime: Runtime, scored: Mapping[str, Record] | None = None
) -> Evaluation:
    """The evaluation with each such setting chosen. Every rank calls this, on a folder that already holds work.

    `scored` are rank 0's records of the evaluation's own split, which spare a second pass if that is `val`.
    """
    if not evaluation.keys_to_tune:
        return evaluation
    validation = evaluation.validation
    assert validation is not None, "An evaluation that is planned without tuning needs `with_tuning`."
    if stored := runtime.on_rank_zero(lambda: tuning_of(folder.results()["protocol"]) if folder.finished else None):
        return evaluation.with_tuning(stored)
    if scored is None or validation.split != evaluation.split or evaluation.options.transform is not None:
        records = _validation_records(validation, folder, runtime)
    else:
        records = scored
    return evaluation.with_tuning(runtime.on_rank_zero(lambda: _choose(validation, records)))


def _validation_records(validation: Evaluation, folder: RunFolder, runtime: Runtime) -> Mapping[str, Record]:
    """Only rank 0 gets them. They have a journal of their own, since the two splits may use the same ids."""
    journal_folder, items, model = folder.journal / "validation", validation.split.items, validation.model
    records: dict[str, Record] = {}

    def begin() -> set[str]:
        fingerprint = model.fingerprint() if model.is_live else None
        identity = {
            "weights": fingerprint.weights if fingerprint else None,
            "validation_samples": digest(*(item.id for item in items)),
            "protocol": validation.protocol_to_resume(runtime),
        }
        bind_to_model(folder, "tuning", identity, fingerprint)
        records.update(read_journal(journal_folder))
        refuse_changed_files(folder, items, records, validation.read_sample)
        return set(records)

    done = runtime.on_rank_zero(begin)
    with (
        open_journal(journal_folder, runtime.rank) as journal,
        progress_bar(len(items), len(done), "Validating", "image", runtime.is_rank_zero) as bar,
        nullcontext() if model.is_live else one_thread(),
    ):
        of_pass = recorded_in_loader(validation)
        callbacks = [*of_pass.metrics, PredictionWriter(journal, validation.task, None), ImageProgress(bar)]
        shrink = validation.options.batch_size == "auto"
        predict_all(validation.predictor, of_pass.loader(runtime, skip=done), callbacks, runtime, shrink)
    return records | {record["id"]: record for of_rank in runtime.gather(journal.records()) for record in of_rank}


def _choose(validation: Evaluation, records: Mapping[str, Record]) -> Tuning:
    split, task = validation.split, validation.task
    in_order = [records[item.id] for item in split.items]
    task.check_tuning_records(validation.model, in_order)
    values = task.tune(in_order)
    chosen = ", ".join(f"metrics.{key}={value}" for key, value in values.items())
    note(f"Chose {chosen} on the {split.name} split of {validation.data.name} ({count(len(in_order), 'image')}).")
    return {"dataset": validation.data.name, "split": split.name, "num_samples": len(in_order), "values": values}
