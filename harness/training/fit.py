"""One training run, from a dataset and a model to checkpoints."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from lightning.pytorch import Callback
from torch.utils.data import DataLoader

from ..contract import output_names
from ..data.base import SegmentationData
from ..data.pairing import check_trainable
from ..data.remarks import collect_remarks, remark_warnings
from ..data.sample import Item, Split
from ..data.sampling import TrainingBatches
from ..data.scenes import is_one_scene
from ..data.synthetic import synthetic_items
from ..data.user_transform import check_transform
from ..engine.callbacks import progress_bar
from ..engine.leakage import count_shared_images, describe_seen, history_of
from ..engine.lightning_messages import explained_loop_failures
from ..engine.module import predict_batch
from ..engine.plan import Evaluation, EvaluationOptions
from ..engine.resuming import bind_to_model
from ..engine.runtime import Runtime
from ..errors import UserError, count, format_list, require_between, require_choice, require_whole
from ..files import digest, natural_key, read_text, write_text
from ..inference.bands import describe_trained_bands
from ..inference.model import LoadedModel
from ..log import note, warn
from ..results.folder import RunFolder
from ..schema import CheckpointMetadata
from .adapt import adapt, synchronise_batch_norm
from .averaging import warn_of_slow_average
from .budget import Budget
from .callbacks import Checkpoints, Progress, Validation
from .checkpoint import load_checkpoint, read_metadata, record_early_stop
from .logs import log_config, warn_of_divergence
from .module import TrainingModule
from .optimizers import with_run_length
from .progress import start_at
from .rounds import Rounds
from .selection import ValidationScores, plan_validation
from .settings import Recipe
from .unused import as_applied
from .user_callbacks import build_callbacks, explained_callback_failures, with_monitor


@dataclass(frozen=True)
class Training:
    """Everything that `fit` needs for one run."""

    data: SegmentationData
    model: LoadedModel
    """With a head that fits."""
    validation_options: EvaluationOptions
    """The protocol that validation follows."""
    recipe: Recipe
    budget: Budget
    recipe_name: str = "custom"
    sync_batchnorm: bool | str = "auto"
    log_every_n_steps: int = 10
    checkpoint_minutes: float = 10
    loggers: Sequence[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        require_choice("trainer.sync_batchnorm", self.sync_batchnorm, ["auto", True, False])
        require_whole("trainer.log_every_n_steps", self.log_every_n_steps)
        require_between("checkpoint_minutes", self.checkpoint_minutes, 0, 1e9)


def fit(training: Training, folder: RunFolder, runtime: Runtime, config: str) -> Path:
    """Every rank calls this, with the folder claimed. Returns the path of the best checkpoint."""
    data, model, budget, recipe = training.data, training.model, training.budget, training.recipe
    real = data.fitting_split("train")
    check_trainable(data, real)
    validation = plan_validation(data, model, training.validation_options, recipe.select_by, runtime)
    if data.holds_out:
        held_out = count(validation.split.full_size, "training image")
        verb = "was" if validation.split.full_size == 1 else "were"
        is_strip = is_one_scene([*real.items, *validation.split.items])
        by_group = f", keeping each {data.group} whole" if data.group and not is_strip else ""
        warn("held_out_validation", f"No validation split was given, so {held_out} {verb} held out{by_group}.")
    runtime.warn_of_slow_precision()
    synthetic = synthetic_items(data, real)
    items = [*real.items, *synthetic]
    amounts, trial = runtime.on_rank_zero(lambda: _read_all_labels(items, validation, recipe))
    callbacks: dict[str, Callback] = {}
    if trial is not None:
        recipe = _with_offered_arguments(recipe, budget, trial)
        training = replace(training, recipe=recipe)
        callbacks = build_callbacks(recipe.callbacks, trial)
    if recipe.augment.part:
        check_transform(recipe.augment.part)
    warn_of_slow_average(recipe.ema.decay, budget.steps)
    real_amounts = amounts[: len(real.items)].sum(axis=0)
    objective = validation.task.objective(model, recipe.loss, real_amounts)
    metadata = runtime.on_rank_zero(lambda: _metadata(training, real, synthetic, validation, real_amounts))
    steps_done = runtime.on_rank_zero(lambda: _begin(training, folder, runtime, validation, items, metadata, config))
    checkpoints = Checkpoints(folder, metadata, runtime, training.checkpoint_minutes)
    last = read_metadata(str(checkpoints.last))
    has_ended = steps_done >= budget.steps or "stopped_at" in last.get("training", {})
    if has_ended and not last.get("validation_due"):
        return _conclude(checkpoints, folder, runtime)
    opening = f"Resuming after step {steps_done:,} of" if steps_done else "Training for"
    note(
        f"{opening} {count(budget.steps, 'step')} of {count(budget.batching.global_size, 'image')}, "
        f"on {len(items):,} images, with the recipe {training.recipe_name}."
    )
    workers = runtime.workers(training.validation_options.num_workers)

    def loader(steps: range) -> DataLoader[Any]:
        batches = TrainingBatches(
            steps, len(items), budget.batching, runtime.rank, recipe.seed, recipe.sampling, amounts
        )
        return data.training_loader(items, batches, recipe.augment, workers, runtime.pins_memory)

    rounds = Rounds(loader, budget)
    _prepare_model(training, runtime)
    # Unnamed, so that the checkpoint's memory is freed once the module has taken its state.
    module = TrainingModule(
        model.module,
        objective,
        recipe,
        budget,
        validation,
        rounds,
        callbacks,
        load_checkpoint(checkpoints.last) if steps_done else None,
    )
    if runtime.is_rank_zero:
        log_config(training.loggers, yaml.safe_load(config))
    with closing(rounds):
        _run_trainer(training, module, list(callbacks.values()), checkpoints, runtime)
    return _conclude(checkpoints, folder, runtime)


def _conclude(checkpoints: Checkpoints, folder: RunFolder, runtime: Runtime) -> Path:
    """Say how training ended. That is read from the files, so that a run resumed after its last step says it too."""

    def conclude() -> None:
        if not checkpoints.best.is_file():
            raise UserError("A callback stopped training before its first validation. Check the keys of callbacks.")
        if step := read_metadata(str(checkpoints.last))["training"].get("stopped_at"):
            note(f"A callback stopped training after step {step:,}.")
            record_early_stop(checkpoints.best, step)
        if checkpoints.curves_file.is_file():
            warn_of_divergence(json.loads(read_text(checkpoints.curves_file)))

    if not runtime.on_rank_zero(lambda: folder.finished):
        runtime.on_rank_zero(conclude)
    return checkpoints.best


def _with_offered_arguments(recipe: Recipe, budget: Budget, trial: ValidationScores) -> Recipe:
    """The recipe whose parts have the arguments that follow from the run, so that those are recorded too."""
    schedule = recipe.schedule
    if schedule.part:
        schedule = replace(schedule, part=with_run_length(schedule.part, budget.steps, trial))
    callbacks = {name: with_monitor(part, trial) for name, part in recipe.callbacks.items()}
    return replace(recipe, schedule=schedule, callbacks=callbacks)


def _read_all_labels(
    items: Sequence[Item], validation: Evaluation, recipe: Recipe
) -> tuple[np.ndarray, ValidationScores | None]:
    """The class amounts of `items`, and a trial validation if the recipe names or watches a score.

    A bad label file or an unknown `select_by` fails here, before training, and a doubtful file is warned of.
    """
    validation_items = validation.split.items
    data = validation.data
    with collect_remarks() as remarks:
        amounts = data.class_amounts(items)
        data.load_without_truth(items[0])  # It stands for the others, which only the loader's workers read.
    for warning in remark_warnings(sorted(remarks, key=lambda remark: natural_key(remark["file"]))):
        warn(warning.code, warning.text)
    validation_amounts = data.class_amounts(validation_items)
    if not amounts.any():
        raise UserError(
            f"The labels of {format_list(item.id for item in items)} hold no scored class. Check the labels, "
            "dataset.classes and dataset.ignore."
        )
    if recipe.select_by is None and not recipe.callbacks and not recipe.schedule.part:
        return amounts, None
    most_labelled = validation_items[int(validation_amounts.sum(axis=1).argmax())]
    return amounts, _trial_validation(validation, most_labelled, recipe.select_by)


def _trial_validation(validation: Evaluation, item: Item, select_by: str | None) -> ValidationScores:
    """Score one image with the starting weights, since only records tell which scores there are."""
    # Only rank 0 does this, and all must go on to draw the same random weights.
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        outputs = predict_batch(validation.predictor.eval(), [validation.read_sample(item)])
    for metric in validation.metrics:
        metric.add_to(outputs)
    return ValidationScores.of(validation, [outputs[0].record], select_by)


def _metadata(
    training: Training, real: Split, synthetic: list[Item], validation: Evaluation, class_amounts: np.ndarray
) -> CheckpointMetadata:
    data, model, held_out = training.data, training.model, validation.split
    trained_on = describe_seen(data, real, "training")
    selected_on = describe_seen(data, held_out, "selection")
    seen = [trained_on, selected_on]
    shared = count_shared_images(trained_on, selected_on)
    if shared:
        warn(
            "validation_in_training",
            f"Data leakage: the validation split shares {count(shared, 'image')} with the training split, which "
            "biases the choice of the best checkpoint.",
        )
    if synthetic:
        seen.append(describe_seen(data, Split("train", synthetic, len(synthetic)), "training"))
    earlier = history_of(model)
    metadata: CheckpointMetadata = {
        "model": model.module.spec() if hasattr(model.module, "spec") else None,
        "family": model.family,
        "classes": output_names(model.module),
        "normalisation": model.normalisation(),
        "dataset": data.name,
        "inference": training.validation_options.inference.describe(),
        "history": {"complete": earlier["complete"], "seen": earlier["seen"] + seen},
        **validation.task.describe_training(class_amounts),
        "training": {
            "recipe": training.recipe_name,
            "started_from": model.weights,
            "steps": training.budget.steps,
            "global_batch_size": training.budget.batching.global_size,
            "train_images": len(real.items),
            "synthetic_images": len(synthetic),
            "validation_images": len(held_out.items),
            "held_out": [item.id for item in held_out.items] if data.holds_out else None,
            "settings": as_applied(training.recipe, model.module).describe(),
        },
    }
    if bands := describe_trained_bands(data):
        metadata["bands"] = bands
    return metadata


def _begin(
    training: Training,
    folder: RunFolder,
    runtime: Runtime,
    validation: Evaluation,
    items: list[Item],
    metadata: CheckpointMetadata,
    config: str,
) -> int:
    """Bind the folder to this training. Returns the steps already taken."""
    labels = [item.digest_of(item.truth) for item in [*items, *validation.split.items] if item.truth is not None]
    fingerprint = training.model.fingerprint()
    identity = {
        "initial_weights": fingerprint.weights,
        "samples": digest(repr(metadata["history"]["seen"]), *labels),
        "protocol": validation.protocol_to_resume(runtime),
        "validate_every": training.budget.validate_every,
        "steps": training.budget.steps,
        "global_batch_size": training.budget.batching.global_size,
        "settings": training.recipe.describe(),
    }
    bind_to_model(folder, "training", identity, fingerprint)
    if not folder.finished:
        write_text(folder.config_file, config)
    last = folder.checkpoints / "last.ckpt"
    if not last.is_file():
        return 0
    read_metadata(str(last))  # It refuses a later release's format.
    return int(load_checkpoint(last)["global_step"])


def _prepare_model(training: Training, runtime: Runtime) -> None:
    module = training.model.module
    adapt(module, training.recipe)
    if training.sync_batchnorm and runtime.world_size > 1:
        if runtime.device.type == "cuda":
            synchronise_batch_norm(module)
        elif training.sync_batchnorm is True:
            warn("no_effect", "PyTorch synchronises batch norm on GPUs only, so each process keeps its own statistics.")


def _run_trainer(
    training: Training, module: TrainingModule, callbacks: list[Callback], checkpoints: Checkpoints, runtime: Runtime
) -> None:
    budget, validation = training.budget, module.validation
    with (
        progress_bar(budget.steps, module.first_step, "Training", "step", runtime.is_rank_zero) as bar,
        explained_loop_failures(),
        explained_callback_failures(),
    ):
        trainer = runtime.trainer(
            [
                *validation.metrics,
                Progress(bar, training.log_every_n_steps),
                Validation(checkpoints),
                *callbacks,
                checkpoints,
            ],
            max_epochs=len(budget.rounds(0)),
            enable_checkpointing=True,
            reload_dataloaders_every_n_epochs=1,
            accumulate_grad_batches=budget.batching.accumulation,
            gradient_clip_val=training.recipe.gradient_clip_val or None,
            num_sanity_val_steps=0,
            log_every_n_steps=1,
            logger=list(training.loggers) or False,
        )
        # The round whose validation is due has not ended yet.
        start_at(trainer, module.first_step, (module.first_step - module.validation_due) // budget.validate_every)
        try:
            with checkpoints.preemption.deferred(), closing(validation.loader(runtime, keep_workers=True)) as loader:
                trainer.fit(module, val_dataloaders=loader)
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"The device ran out of memory at a batch of {budget.batching.size}. Lower max_batch_size, which "
                "keeps the global batch, or try trainer.precision=bf16-mixed."
            ) from error
