"""One training run, from a dataset and a model to checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..contract import output_names
from ..data.base import Split
from ..data.loading import list_loader
from ..data.sample import Item
from ..data.synthetic import synthetic_items
from ..engine.callbacks import progress_bar
from ..engine.leakage import describe_seen, history_of
from ..engine.module import predict_batch
from ..engine.plan import Evaluation, Plan, check_labels, check_pairs, make_plan
from ..engine.resuming import bind_to_model
from ..engine.runtime import Runtime, plain_failures
from ..errors import UserError, count, format_list, require_between, require_choice, require_whole
from ..files import digest, write_text
from ..log import note, warn
from ..results.folder import RunFolder
from .adapt import adapt, synchronise_batch_norm
from .budget import Budget
from .callbacks import Checkpoints, Progress, validation_scores
from .checkpoint import load_checkpoint, read_card
from .module import TrainingModule
from .objectives import Examples, InstanceObjective, SemanticObjective, class_amounts
from .sampling import Steps
from .settings import Loss, Recipe
from .unused import as_applied


@dataclass(frozen=True)
class Training:
    evaluation: Evaluation
    """The data, the model with a head that fits, and the protocol that validation follows."""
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


def _survey(items: Sequence[Item], validation: Plan, select_by: str | None) -> np.ndarray:
    """Read every label once, so that a bad file or score name stops the run now. Returns the amounts of `items`."""
    held = validation.split.items
    amounts, held_amounts = np.split(class_amounts(validation.job.data, [*items, *held]), [len(items)])
    if not amounts.any():
        raise UserError(
            f"The labels of {format_list(item.id for item in items)} hold no class. Check the dataset's keys."
        )
    if select_by is not None:
        _check_selection(validation, held[int(held_amounts.sum(axis=1).argmax())], select_by)
    return amounts


def _check_selection(validation: Plan, item: Item, select_by: str) -> None:
    """Score one image with the starting weights, since only records tell which scores there are."""
    with torch.no_grad():
        batch = predict_batch(validation.predictor.eval(), [validation.load(item)])
    for metric in validation.metrics:
        metric.add_to(batch)
    validation_scores([batch[0].record], validation.protocol, select_by)


def _card(job: Training, train: Split, extra: list[Item], val: Split, amounts: np.ndarray) -> dict[str, Any]:
    data, model = job.evaluation.data, job.evaluation.model
    seen = [describe_seen(data, train, "training"), describe_seen(data, val, "selection")]
    if shared := len(set(seen[0]["images"]) & set(seen[1]["images"])):
        warn(
            "validation_in_training",
            f"The validation split shares {count(shared, 'image')} with the training split, which skews selection.",
        )
    if extra:
        seen.append(describe_seen(data, Split("train", extra, len(extra)), "training"))
    before = history_of(model)
    pixels = dict(zip(data.labels.names, amounts[: len(train.items)].sum(axis=0).tolist(), strict=True))
    return {
        "model": model.module.spec() if hasattr(model.module, "spec") else None,
        "family": model.family,
        "classes": output_names(model.module),
        "dataset": data.name,
        "inference": job.evaluation.inference.describe(),
        "history": {"complete": before["complete"], "seen": before["seen"] + seen},
        "train_pixels": pixels if data.task == "semantic" else None,
        "training": {
            "recipe": job.recipe_name,
            "started_from": model.weights,
            "steps": job.budget.steps,
            "global_batch_size": job.budget.batching.global_size,
            "train_images": len(train.items),
            "synthetic_images": len(extra),
            "validation_images": len(val.items),
            "held_out": [item.id for item in val.items] if data.holds_out else None,
            "settings": asdict(as_applied(job.recipe, model.module)),
        },
    }


def _begin(
    job: Training,
    folder: RunFolder,
    runtime: Runtime,
    validation: Plan,
    items: list[Item],
    card: Mapping[str, Any],
    config: str,
) -> int:
    """Bind the folder to this training. Returns the steps already taken."""
    labels = [digest(item.truth.read()) for item in [*items, *validation.split.items] if item.truth is not None]
    fingerprint = job.evaluation.model.fingerprint()
    identity = {
        "initial_weights": fingerprint.weights,
        "samples": digest(repr(card["history"]["seen"]), *labels),
        "protocol": validation.protocol_to_resume(runtime),
        "validate_every": job.budget.validate_every,
        "steps": job.budget.steps,
        "global_batch_size": job.budget.batching.global_size,
        "settings": asdict(job.recipe),
    }
    bind_to_model(folder, "training", identity, fingerprint)
    if not folder.finished:
        write_text(folder.config_file, config)
    last = folder.checkpoints / "last.ckpt"
    if not last.is_file():
        return 0
    read_card(str(last))
    return int(load_checkpoint(last)["global_step"])


def _objective(job: Training, amounts: np.ndarray) -> nn.Module:
    data, model = job.evaluation.data, job.evaluation.model
    if data.task == "semantic":
        return SemanticObjective(model.module, data.labels, job.recipe.loss, amounts.sum(axis=0))
    model.check_contract(["loss"])
    if job.recipe.loss != Loss():
        raise UserError("loss.* applies to semantic models; an instance model has its own loss. Leave it out.")
    return InstanceObjective()


def _prepare_model(job: Training, runtime: Runtime) -> None:
    model = job.evaluation.model.module
    adapt(model, job.recipe)
    if job.sync_batchnorm and runtime.world_size > 1:
        if runtime.device.type == "cuda":
            synchronise_batch_norm(model)
        elif job.sync_batchnorm is True:
            warn("no_effect", "PyTorch synchronises batch norm on GPUs only, so each process keeps its own statistics.")


def fit(job: Training, folder: RunFolder, runtime: Runtime, config: str) -> Path:
    """Every rank calls this, with the folder claimed. Returns the path of the best checkpoint."""
    data, budget, recipe = job.evaluation.data, job.budget, job.recipe
    train, val = data.fitting_split("train"), data.fitting_split("val")
    check_labels(data, train)
    check_pairs(data, train, needs_images=True)
    only_scores = replace(job.evaluation, split=val, extra_metrics=(), save_predictions=False, submission=False)
    validation = make_plan(only_scores, runtime)
    if data.holds_out:
        by = f", keeping each {data.group} whole" if data.group else ""
        warn(
            "held_out_validation",
            f"No validation split was given, so {count(val.full_size, 'training image')} were held out{by}.",
        )
    runtime.warn_of_slow_precision()
    workers = runtime.workers(job.evaluation.num_workers)
    extra = synthetic_items(data, train)
    items = [*train.items, *extra]
    amounts = runtime.on_rank_zero(lambda: _survey(items, validation, recipe.select_by))
    objective = _objective(job, amounts[: len(train.items)])
    card = runtime.on_rank_zero(lambda: _card(job, train, extra, val, amounts))
    done = runtime.on_rank_zero(lambda: _begin(job, folder, runtime, validation, items, card, config))
    checkpoints = Checkpoints(folder.checkpoints, card, runtime, job.checkpoint_minutes)
    if done >= budget.steps and not checkpoints.validation_due:
        return checkpoints.best
    note(
        f"{f'Resuming after step {done:,} of' if done else 'Training for'} {count(budget.steps, 'step')} of "
        f"{count(budget.batching.global_size, 'image')}, on {len(items):,} images, with the recipe {job.recipe_name}."
    )

    def loader(steps: range) -> Any:
        batches = Steps(steps, budget.batching, runtime.rank, recipe.seed, amounts, recipe.sampling)
        return list_loader(Examples(data, items, recipe.augment), batches, workers, runtime.pins_memory)

    _prepare_model(job, runtime)
    resumed = load_checkpoint(checkpoints.last) if done else None
    module = TrainingModule(job.evaluation.model.module, objective, recipe, budget, validation, loader, resumed)
    with progress_bar(budget.steps, done, "Training", "step", runtime.is_rank_zero) as bar, plain_failures():
        trainer = runtime.trainer(
            [*validation.metrics, Progress(bar, job.log_every_n_steps), checkpoints],
            max_epochs=len(module.rounds),
            reload_dataloaders_every_n_epochs=1,
            accumulate_grad_batches=budget.batching.accumulation,
            gradient_clip_val=recipe.gradient_clip_val or None,
            # Lightning's sanity check, in full, is the validation that SIGTERM cut off.
            num_sanity_val_steps=-1 if checkpoints.validation_due else 0,
            limit_train_batches=None if module.rounds else 0,
            log_every_n_steps=1,
            logger=list(job.loggers) or False,
        )
        try:
            with checkpoints.preemption.deferred():
                trainer.fit(module, val_dataloaders=validation.loader(runtime))
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"The device ran out of memory at a batch of {budget.batching.size}. Lower max_batch_size, which "
                "keeps the global batch, or try trainer.precision=bf16-mixed."
            ) from error
    return checkpoints.best
