"""Preparing a model for training: its head, what stays frozen, LoRA, and batch norm across ranks."""

import copy
from typing import Any

from torch import nn

from ..contract import name_outputs, output_names
from ..errors import UserError, count
from ..inference.model import LoadedModel
from ..log import note, warn
from ..tasks.task import Task
from .settings import Lora, Recipe


def fit_head(model: LoadedModel, task: Task) -> None:
    """Give the model a new head unless its own fits, and name every output."""
    module, names = model.module, task.head_classes()
    model.check_contract()
    outputs = output_names(module)
    mismatch = task.head_mismatch(outputs)
    if hasattr(module, "new_head") and (model.untrained or mismatch):
        if model.untrained:
            note(f"The model gets a new head with {count(len(names), 'output')}.")
        else:
            warn(
                "new_head",
                f"The weights were made for other classes ({count(len(outputs), 'output')}), so the model "
                f"got a new head for those of {task.data.name}.",
            )
        module.new_head(names)
    elif mismatch:
        advice = getattr(module, "head_advice", f"Or give {type(module).__name__} a `new_head` method.")
        raise UserError(f"{mismatch} {advice}")
    elif len(outputs) == len(names) and None in outputs:
        name_outputs(module, names)


def network_name(model: nn.Module) -> str:
    """The class that the user wrote. A model that wraps it states its name."""
    return str(getattr(model, "network_name", type(model).__name__))


def _backbone(model: Any, wanted_by: str) -> nn.Module:
    backbone = getattr(model, "backbone", None)
    if not isinstance(backbone, nn.Module):
        raise UserError(f"{wanted_by} needs to know the backbone. Give {network_name(model)} a `backbone` module.")
    return backbone


def adapt(model: Any, recipe: Recipe) -> None:
    """Put the model in training mode, apart from what is frozen."""
    model.train()
    if recipe.lora.rank:
        _add_lora(model, recipe.lora)
    elif recipe.freeze_backbone:
        _backbone(model, "freeze_backbone").requires_grad_(False).eval()


def _add_lora(model: Any, lora: Lora) -> None:
    import peft

    backbone = _backbone(model, "lora.rank")
    targets = list(getattr(model, "lora_targets", ()))
    if not targets:
        raise UserError(f"lora.rank needs the layers to adapt. Give {network_name(model)} a `lora_targets` attribute.")
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.rank if lora.alpha is None else lora.alpha,
        lora_dropout=lora.dropout or 0.0,
        bias=lora.bias or "none",
        target_modules=targets,
    )
    frozen = [parameter for parameter in backbone.parameters() if not parameter.requires_grad]
    peft.inject_adapter_in_model(config, backbone)
    # peft thaws biases that the model froze because no output uses them, and DDP would wait for their gradients.
    for parameter in frozen:
        parameter.requires_grad_(False)
    for layer in backbone.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.eval()
    biases = (parameter for name, parameter in backbone.named_parameters() if name.rpartition(".")[2] == "bias")
    if config.bias != "none" and not any(bias.requires_grad for bias in biases):
        warn(
            "no_effect", f"lora.bias={lora.bias} has no effect, as those layers of the backbone have no bias to train."
        )


def merged(model: Any) -> Any:
    """A copy with LoRA's updates added into the layers, as the plain architecture that a checkpoint holds."""
    from peft.tuners.lora import LoraLayer

    model = copy.deepcopy(model)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            model.set_submodule(name, layer.get_base_layer())
    return model


def synchronise_batch_norm(model: nn.Module) -> None:
    """torch's own converter drops the activation that timm fuses into some norm layers."""
    from timm.layers import convert_sync_batchnorm

    modes = {name: layer.training for name, layer in model.named_modules()}
    convert_sync_batchnorm(model)
    for name, layer in model.named_modules():
        layer.training = modes.get(name, layer.training)
