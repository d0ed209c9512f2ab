"""Put a network that knows nothing of the harness behind its model contract."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from .base import logger, lora_targets, warn_unused
from .exported import explained_guards
from .outputs import auxiliary_logits, main_key, select_logits

# The sides of a trial input. The later ones are for networks that take only one size, or need a large one.
TRIAL_SIDES = (64, 224, 256, 512)


@dataclass(frozen=True)
class InputFormat:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool
    bands: int = 3

    @classmethod
    def checked(cls, mean: Any, std: Any, bgr: bool, bands: int | None = None) -> Self:
        """`bands` is how many `dataset.bands` gives. A single mean and std serve them all, or the three colours."""
        if bands and (mean is None or std is None):
            raise ValueError(
                "The model's normalisation is never guessed. Give model.mean and model.std, with a value for each "
                "band, after the division by dataset.white_level. For none: model.mean=[0] model.std=[1]."
            )
        if mean is None or std is None:
            raise ValueError(
                "The model's normalisation is never guessed. Give model.mean and model.std, for values in [0, 1]:\n"
                "  ImageNet's:  model.mean=[0.485,0.456,0.406] model.std=[0.229,0.224,0.225]\n"
                "  none:        model.mean=[0,0,0] model.std=[1,1,1]"
            )
        for key, values in (("mean", mean), ("std", std)):
            if not isinstance(values, list | tuple) or not values or not all(map(_is_number, values)):
                raise ValueError(
                    f"model.{key}={values} must be a list with a number for each band, as in [0.5,0.5,0.5]."
                )
        if len(mean) != len(std):
            raise ValueError(f"model.mean has {len(mean)} values and model.std {len(std)}. Give one for each band.")
        if min(std) <= 0:
            raise ValueError(f"model.std={list(std)} must be above 0. Use 1 to leave a band as it is.")
        # Not refused, since some networks were trained so. A large std alone is right for ESPNet, which divides twice.
        # Chosen bands may be on any scale, so the harness compares them with the mean itself.
        if not bands and (max(mean) > 1 or set(std) == {255}):
            logger.warning(
                f"model.mean={list(mean)} and model.std={list(std)} look meant for values up to 255, but apply to "
                "values in [0, 1]. Divide both by 255, unless the model was trained that way."
            )
        return cls(tuple(map(float, mean)), tuple(map(float, std)), bgr, len(mean) if len(mean) > 1 else bands or 3)

    def require_bands(self, bands: int | None) -> Self:
        if bands not in (None, self.bands):
            raise ValueError(
                f"dataset.bands gives {bands} of the images' bands, but the model's mean and std are for "
                f"{self.bands}. Choose the bands that it was trained on, or correct model.mean and model.std."
            )
        return self


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


class Adapter(nn.Module):
    task: str
    net: Any
    head_advice = "To train it, set its number of classes in model.args."

    def __init__(self, net: nn.Module, inputs: InputFormat, outputs: int) -> None:
        super().__init__()
        self.net = net
        self.mean, self.std, self.bgr = inputs.mean, inputs.std, inputs.bgr
        self.classes: list[str | None] = [None] * outputs
        self.untrained = False
        self.settings: dict[str, Any] = {"bgr": True} if inputs.bgr else {}

    @property
    def network_name(self) -> str:
        """For messages, which name the user's class and not this one."""
        return type(self.net).__name__

    @property
    def backbone(self) -> nn.Module | None:
        for name in ("backbone", "encoder", "base_model"):
            part = getattr(self.net, name, None)
            if isinstance(part, nn.Module) and part is not self.net:
                return part
        return None

    @property
    def lora_targets(self) -> list[str]:
        if self.backbone is None:
            return []
        return list(getattr(self.net, "lora_targets", None) or lora_targets(self.backbone))

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        set_mode(self.net, mode)
        return self

    def in_channel_order(self, images: Tensor) -> Tensor:
        return images.flip(-3) if self.bgr else images


class SemanticAdapter(Adapter):
    task = "semantic"

    def __init__(
        self, net: nn.Module, inputs: InputFormat, outputs: int, output: str | None, returns_tensor: bool = False
    ) -> None:
        super().__init__(net, inputs, outputs)
        self.output = output
        self.returns_tensor = returns_tensor
        """Whether the network returns a bare tensor in evaluation."""
        if output is not None and not returns_tensor:
            self.settings["output"] = output

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, ...]:
        """The logits. In training, any auxiliary logits follow them."""
        with explained_guards(images):
            output = self.net(self.in_channel_order(images))
        key = self.output
        if key is None and self.training and self.returns_tensor:
            key = main_key(output)
        logits = select_logits(output, key)
        auxiliary = auxiliary_logits(output, logits) if self.training else []
        return (logits, *auxiliary) if auxiliary else logits


def set_mode(net: nn.Module, training: bool) -> None:
    """Switch between training and evaluation, also in a module that refuses to, as those of torch.export do."""
    try:
        if training:
            net.train()
        else:
            net.eval()
    except Exception:  # A module refuses with whatever error its author chose.
        for _, layer in net.named_modules():
            layer.training = training


@dataclass(frozen=True)
class Trial:
    """What a network made of a blank image: its output, or else why it failed."""

    output: Any = None
    failure: str | None = None
    shape: tuple[int, ...] = ()
    """Of the image that it accepted."""


def try_out(net: nn.Module, bands: int, sizes: Sequence[Sequence[int]] = ()) -> Trial:
    """Run the network once, to learn its task and its number of classes before any data is read."""
    set_mode(net, False)
    device = next(net.parameters(), torch.empty(0)).device
    failure = None
    for height, width in sizes or [(side, side) for side in TRIAL_SIDES]:
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                return Trial(net(torch.zeros(1, bands, height, width, device=device)), shape=(bands, height, width))
        except Exception as error:  # Each network rejects a size in its own way.
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            failure = f"a trial input of shape {(1, bands, height, width)} ({type(error).__name__}: {reason})"
    return Trial(failure=failure)


def _output_in_training(net: nn.Module, shape: tuple[int, ...]) -> Any:
    """What the network returns in training mode, or None if it fails there. Its buffers stay as they were."""
    device = next(net.parameters(), torch.empty(0)).device
    buffers = [(buffer, buffer.clone()) for buffer in net.buffers()]
    set_mode(net, True)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        try:
            return net(torch.zeros(2, *shape, device=device))  # Batch norm needs two images.
        except Exception:  # Such as a network that wants its targets too.
            return None
        finally:
            set_mode(net, False)
            for buffer, before in buffers:
                buffer.copy_(before)


def stated_outputs(classes: Sequence[str | None] | int | None, why_unknown: str) -> int:
    """The number of classes by `model.classes`, for a network that does not show it."""
    if not classes or isinstance(classes, str):
        raise ValueError(f"{why_unknown}, so its number of classes is unknown. Name them with model.classes=[...].")
    return classes if isinstance(classes, int) else len(classes)


def adapt_semantic(
    net: nn.Module,
    trial: Trial,
    inputs: InputFormat,
    output: str | int | None,
    classes: Sequence[str | None] | int | None,
) -> SemanticAdapter:
    key = None if output is None else str(output)
    if trial.failure:
        hint = ", as a multispectral one does without dataset.bands" if inputs.bands == 3 else ""
        return SemanticAdapter(net, inputs, stated_outputs(classes, f"The model failed on {trial.failure}{hint}"), key)
    returns_tensor = isinstance(trial.output, Tensor)
    if key is not None and returns_tensor:
        in_training = _output_in_training(net, trial.shape)
        if in_training is None or isinstance(in_training, Tensor):
            warn_unused("output", key, "the model returns a single tensor")
        else:
            select_logits(in_training, key)  # A wrong key is refused now, and not at the first step.
    outputs = select_logits(trial.output, key).shape[1]
    if isinstance(classes, int) and classes != outputs:
        raise ValueError(f"model.classes={classes}, but the model has {outputs} outputs. Leave it out, or name them.")
    return SemanticAdapter(net, inputs, outputs, key, returns_tensor)
