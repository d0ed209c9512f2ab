"""The task, the classes and the published protocol that a model brings to images without labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

from ...contract import output_names
from ...data.base import SegmentationData
from ...data.benchmarks import PUBLISHED
from ...data.inputs import InputData
from ...data.user_labels import user_labels
from ...errors import UserError, format_list
from ...inference.channels import names_the_classes
from ...inference.model import LoadedModel
from ...labels import LabelSpace
from ...log import note
from ...tasks.registry import TASKS, view_of
from ...tasks.tally import Tally

_TRIAL_SIDE = 128


@dataclass(frozen=True)
class GivenClasses:
    """The `dataset.*` keys that overrule what the model says."""

    task: str | None = None
    classes: Sequence[str] | str | None = None
    values: Sequence[int] | None = None
    colours: Sequence[Sequence[int]] | None = None
    ignore: int | Sequence[int] | str | None = "auto"


def follow_model(data: InputData, model: LoadedModel, given: GivenClasses) -> type[Tally]:
    """Give the data the model's task and classes. Returns the task's tally."""
    if not model.is_live:
        raise UserError("segharness predict runs a model. To score saved predictions, use segharness evaluate.")
    if getattr(model.module, "truth_prompts", None) is not None:
        raise UserError("The model is prompted with the ground truth, which new images lack. Use model.prompt=grid.")
    model.check_contract()
    task = given.task or getattr(model.module, "task", None) or _task_by_trial(model)
    if (tally := view_of(task).task_class().tally) is None:
        raise UserError(f"segharness predict has nothing to count for the task {task}. Use segharness evaluate.")
    data.take_task(task)
    outputs = output_names(model.module)
    benchmark = _benchmark(tally, model, outputs, given)
    if benchmark is not None and not model.metadata.get("inference"):
        data.published = PUBLISHED[benchmark.name]
    if benchmark is not None and given == GivenClasses(given.task, given.classes):
        note(f"The model has the classes of {benchmark.name}, so masks hold that dataset's values.")
        data.labels = benchmark.labels
    else:
        data.labels = _own_labels(tally, outputs, given, benchmark)
    return tally


def _task_by_trial(model: LoadedModel) -> str:
    """A class of the user's own need not state its task, which then shows in what it returns for a blank image."""
    module = model.module
    blank = torch.zeros(1, 3 if len(module.mean) == 1 else len(module.mean), _TRIAL_SIDE, _TRIAL_SIDE)
    output, modes = None, {layer: layer.training for layer in module.modules()}
    # Each network rejects a size in its own way.
    with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
        output = module.eval()(blank.to(next(module.parameters(), blank).device))
    for layer, was_training in modes.items():
        layer.training = was_training
    tallies = {name: tally for name, view in TASKS.items() if (tally := view.task_class().tally)}
    for name, tally in tallies.items():
        if tally.takes_output(output):
            return name
    choices = " or ".join(f"dataset.task={name}" for name in tallies)
    raise UserError(f"{type(module).__name__} has no `task`, and a blank image did not tell it. Add {choices}.")


def _benchmark(
    tally: type[Tally], model: LoadedModel, outputs: Sequence[str | None], given: GivenClasses
) -> type[SegmentationData] | None:
    for benchmark in tally.benchmarks:
        published = [weights for each in PUBLISHED[benchmark.name].models.values() for weights in each.weights.values()]
        is_the_models = model.weights in published or names_the_classes(outputs, benchmark.labels)
        if given.classes == benchmark.name or (given.classes is None and is_the_models):
            return benchmark
    return None


def _own_labels(
    tally: type[Tally], outputs: Sequence[str | None], given: GivenClasses, benchmark: type[SegmentationData] | None
) -> LabelSpace:
    if given.classes is not None and benchmark is not None:
        raise UserError(
            f"dataset.classes={given.classes} brings its own values, colours and ignored value. Leave those keys out."
        )
    names = given.classes
    if names is None:
        names = [f"class {position}" if name is None else str(name) for position, name in enumerate(outputs)]
        names = [name if name not in names[:position] else f"{name} {position}" for position, name in enumerate(names)]
        if list(outputs) == [None]:
            names = [tally.unnamed_class]
        if not any(outputs):
            note(
                f"The model's classes have no names, and are called: {format_list(names, 3)}. Name them with "
                "model.classes=[...]."
            )
    values = given.values
    if values is None and not isinstance(names, str):
        values = list(range(tally.first_value, tally.first_value + len(names)))
    return user_labels(names, values, given.colours, given.ignore)
