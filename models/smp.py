"""Any architecture of segmentation-models-pytorch (smp)."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from .adapters import InputFormat
from .base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    PLACEHOLDER_OUTPUTS,
    Model,
    freeze_unused,
    logger,
    resize,
    resized_layer,
    run_padded,
    warn_unused,
)
from .checkpoint import find_unsafe, restore
from .entries import Selection
from .imagenet import fetch_encoder, timm_config, timm_overlay
from .input_layer import adapt_filters
from .pooling import replace_adaptive_pools
from .weights import Weights, count_outputs, fits, load_state, read_weights, read_weights_if_given

DEFAULT_ENCODER = "tu-resnet18"
# The encoder in each architecture's own config. Weights with another replace it without a warning.
PRESET_ENCODERS = {
    "unet": "tu-resnet18",
    **dict.fromkeys(("unetplusplus", "deeplabv3plus", "pspnet", "fpn"), "tu-resnet50"),
}
# The mean and std of smp's own encoders that do not use ImageNet's, by name prefix. From 0.6, smp keeps them
# only on the Hub, so they are taken from the table in 0.5.0.
NORMALISATIONS = {
    "inception": ((0.5,) * 3, (0.5,) * 3),
    "xception": ((0.5,) * 3, (0.5,) * 3),
    "timm-tf_efficientnet_lite": ((0.5,) * 3, (0.5,) * 3),
    "dpn": ((124 / 255, 117 / 255, 104 / 255), (1 / (0.0167 * 255),) * 3),
}
RESNETS = [f"{library}resnet{depth}" for depth in (18, 34, 50, 101, 152) for library in ("", "tu-")]
# Entries of a saved config.json that are not options here. Its activation would turn logits into scores.
NOT_OPTIONS = {"_model_class", "encoder_name", "encoder_weights", "classes", "in_channels", "activation"}
HEAD_KEY = re.compile(r"(^|\.)segmentation_head\..*bias$")


class Smp(Model):
    family = "smp"
    task = "semantic"

    def __init__(
        self,
        architecture: str,
        encoder: str,
        outputs: int,
        options: dict[str, Any],
        pretrained: bool = False,
        bands: int = 3,
    ) -> None:
        """Pretrained encoders are for RGB, and `adapt_input` takes them to other bands."""
        super().__init__(build_net(architecture, encoder, outputs, options, pretrained, bands), outputs)
        self.architecture, self.encoder, self.options, self.input_bands = architecture, encoder, options, bands
        self.mean, self.std = encoder_normalisation(encoder)
        self.fixed_size = fixed_input_size(encoder, options)
        # HRNet adds branches of different strides, whatever the decoder can take.
        divisible = self.net.requires_divisible_input_shape or "hrnet" in encoder
        self.multiple = self.net.encoder.output_stride if divisible else 1
        # PAN halves the deepest map three more times, and FPN's group norm needs more than one pixel of it.
        self.minimum = {"pan": 8 * self.multiple, "fpn": 64}.get(architecture, 32)
        freeze_unused(self, self.forward)

    @property
    def backbone(self) -> nn.Module:
        return self.net.encoder

    def arguments(self) -> dict[str, Any]:
        names = {"architecture": self.architecture, "encoder": self.encoder}
        bands = {} if self.input_bands == 3 else {"bands": self.input_bands}
        return {**names, "outputs": len(self.classes), "options": self.options, **bands}

    def adapt_input(self, bands: int, rgb_positions: Sequence[int] = (0, 1, 2)) -> None:
        """Keep the weights, for another number of bands. Set `mean` and `std` for them afterwards."""
        old_state, parameter = self.net.state_dict(), next(self.parameters())
        # Built anew, since smp knows which layers of each encoder and decoder see the input.
        net = build_net(self.architecture, self.encoder, len(self.classes), self.options, bands=bands)
        replace_adaptive_pools(net)
        state = net.state_dict()
        for name, tensor in old_state.items():
            if tensor.shape == state[name].shape:
                state[name] = tensor
            elif tensor.ndim == 4 and tensor.shape[1] == self.input_bands:
                state[name] = adapt_filters(tensor, bands, rgb_positions if bands >= 3 else ())
        net.load_state_dict(state)
        self.net, self.input_bands = net.to(parameter.device, parameter.dtype).train(self.training), bands
        if len(self.mean) != bands:
            self.mean, self.std = (fmean(self.mean),) * bands, (fmean(self.std),) * bands
        freeze_unused(self, self.forward)

    def resize_head(self, outputs: int) -> None:
        head = self.net.segmentation_head
        convolutions = [(name, layer) for name, layer in head.named_modules() if isinstance(layer, nn.Conv2d)]
        name, last = convolutions[-1]
        head.set_submodule(name, resized_layer(last, outputs))

    def forward(self, images: Tensor) -> Tensor:
        if self.fixed_size is not None:
            return self._logits(resize(images, self.fixed_size))
        return run_padded(self._logits, images, self.multiple, self.minimum)

    def _logits(self, images: Tensor) -> Tensor:
        output = self.net(images)
        # A network with an auxiliary classifier returns (logits, class scores).
        return output[0] if isinstance(output, tuple) else output


def load_smp(
    architecture: str | None = None,
    encoder: str | None = None,
    weights: str | None = None,
    revision: str | None = None,
    pretrained: bool = True,
    options: dict[str, Any] | None = None,
    weights_key: str | None = None,
    weights_prefix: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bands: int | None = None,
) -> Smp:
    """Weights that describe their model decide its encoder and options. The default is a unet on tu-resnet18.

    `bands` is how many `dataset.bands` gives. The model takes as many as its weights were made for.
    """
    options = dict(options or {})
    if architecture:
        architecture = str(architecture).lower()
    _check_options(options)
    saved = read_weights_if_given(weights, revision, pretrained, Selection(weights_key, weights_prefix))
    if saved is None:
        model = Smp(architecture or "unet", encoder or DEFAULT_ENCODER, PLACEHOLDER_OUTPUTS, options, pretrained)
    elif saved.header is not None:
        model = restore(saved, Smp)
        _compare_with_weights(model, saved, architecture, encoder, options)
    elif "_model_class" in (config := saved.source.description("config.json")):
        model = _from_config(saved, config)
        _compare_with_weights(model, saved, architecture, encoder, options)
    else:
        model = _from_state(saved, architecture or "unet", encoder or DEFAULT_ENCODER, options, bands)
    if saved is not None:
        model.mark_loaded(saved.source.revision)
    # An encoder's own normalisation is for RGB.
    if mean is not None or std is not None or len(model.mean) not in (1, model.input_bands):
        inputs = InputFormat.checked(mean, std, False, bands or (model.input_bands if model.input_bands != 3 else None))
        inputs.require_bands(bands)
        model.mean, model.std = inputs.mean, inputs.std
    return model.eval()


def _check_options(options: dict[str, Any]) -> None:
    refused = find_unsafe(options, "model.options")
    if refused is None:
        refused = next(iter(NOT_OPTIONS & options.keys()), None)
    if refused == "in_channels":
        raise ValueError("in_channels cannot be set through model.options. It follows from dataset.bands.")
    if refused:
        raise ValueError(f"{refused} cannot be set through model.options. Remove it.")


def _compare_with_weights(
    model: Smp, saved: Weights, architecture: str | None, encoder: str | None, options: dict[str, Any]
) -> None:
    """Refuse another architecture than the weights describe, and warn of the other keys that they overrule."""
    if architecture not in (None, model.architecture):
        raise ValueError(f"{saved.source.name} holds a {model.architecture}, not a {architecture}. Use model=smp.")
    if encoder not in (None, model.encoder, PRESET_ENCODERS.get(architecture or "")):
        warn_unused("encoder", encoder, f"model.weights sets the encoder, which is {model.encoder}")
    # smp's record of its arguments includes their defaults. JSON makes its tuples comparable with a config's lists.
    built = json.loads(json.dumps({**model.net.config, **model.options}, default=str))
    for key, value in json.loads(json.dumps(options)).items():
        if built.get(key) != value:
            warn_unused(f"options.{key}", value, "model.weights sets the options")


def _from_config(saved: Weights, config: dict[str, Any]) -> Smp:
    """The model in a folder that smp's `save_pretrained` wrote."""
    options = {key: value for key, value in config.items() if key not in NOT_OPTIONS}
    if refused := find_unsafe(options, "config.json"):
        raise ValueError(f"{saved.source.name} is refused: {refused} is not plain architecture data.")
    encoder = config.get("encoder_name", "resnet34")
    model = Smp(
        config["_model_class"].lower(), encoder, config.get("classes", 1), options, bands=config.get("in_channels", 3)
    )
    load_state(model.net, saved.state, saved.source.name, entries=saved.entries)
    return model


def _from_state(saved: Weights, architecture: str, encoder: str, options: dict[str, Any], bands: int | None) -> Smp:
    """The model in a bare state dict. If that does not fit `encoder`, the error names a ResNet that it fits."""
    name, state = saved.source.name, saved.state
    head_keys = [key for key in state if HEAD_KEY.search(key)]
    outputs = PLACEHOLDER_OUTPUTS
    if head_keys:
        outputs = count_outputs(state, max(head_keys)) or PLACEHOLDER_OUTPUTS

    input_sizes = {tensor.shape[1] for tensor in state.values() if tensor.ndim == 4}
    # Weights for RGB may be the start of training on other bands.
    bands = bands if bands and 3 not in input_sizes else 3

    def fits_encoder(candidate: str) -> bool:
        with torch.device("meta"):
            return fits(build_net(architecture, candidate, outputs, options, bands=bands), state)

    remedy = "Set model.architecture, model.encoder, model.options and dataset.bands as they were in training."
    if head_keys and not fits_encoder(encoder):
        resnet = next(filter(fits_encoder, RESNETS), None)
        if resnet is not None:
            remedy = f"They fit with model.encoder={resnet}."
            if resnet.removeprefix("tu-") == encoder.removeprefix("tu-"):  # One network in two libraries.
                logger.warning(f"{name} was saved with model.encoder={resnet}, which is used in place of {encoder}.")
                encoder = resnet
    model = Smp(architecture, encoder, outputs, options, bands=bands)
    load_state(model.net, state, name, remedy, saved.entries)
    return model


def build_net(
    architecture: str, encoder: str, outputs: int, options: dict[str, Any], pretrained: bool = False, bands: int = 3
) -> Any:
    import segmentation_models_pytorch as smp

    if architecture not in smp.MODEL_ARCHITECTURES_MAPPING:
        known = ", ".join(smp.MODEL_ARCHITECTURES_MAPPING)
        raise ValueError(f"model.architecture={architecture} is unknown. Choose from {known}.")
    from_timm = encoder.startswith("tu-")
    if from_timm:
        timm_config(encoder.removeprefix("tu-"))  # Refuses an unknown name.
    elif encoder not in smp.encoders.encoders and not smp.encoders.is_equivalent_to_timm_universal(encoder):
        raise ValueError(
            f"model.encoder={encoder} is unknown. Use one of smp's encoders, such as resnet50, or tu- and the "
            "name of a timm model, such as tu-resnet50."
        )
    weights: dict[str, Any] = {"encoder_weights": None}
    if pretrained and from_timm:
        weights = {
            "encoder_weights": True,
            "pretrained_cfg_overlay": timm_overlay(encoder.removeprefix("tu-")),
        }
    try:
        net = smp.create_model(architecture, encoder, in_channels=bands, classes=outputs, **weights, **options)
    except (TypeError, ValueError, KeyError, RuntimeError, AssertionError) as error:
        raise ValueError(
            f"smp cannot build a {architecture} on {encoder} with the options {options} ({error}). "
            "Change model.encoder or model.options."
        ) from error
    if pretrained and not from_timm:
        published = smp.encoders.encoders.get(encoder, {}).get("pretrained_settings", {}).get("imagenet")
        if published is None:
            raise ValueError(
                f"smp has no ImageNet weights for {encoder}. Use timm's version of it, whose name starts with tu-."
            )
        net.encoder.load_state_dict(read_weights(fetch_encoder(published["repo_id"], published["revision"])).state)
    return net


def encoder_normalisation(encoder: str) -> tuple[Sequence[float], Sequence[float]]:
    if encoder.startswith("tu-") and (config := timm_config(encoder.removeprefix("tu-"))):
        return config.mean, config.std
    for prefix, mean_and_std in NORMALISATIONS.items():
        if encoder.startswith(prefix):
            return mean_and_std
    return IMAGENET_MEAN, IMAGENET_STD


def fixed_input_size(encoder: str, options: dict[str, Any]) -> Sequence[int] | None:
    """The only size that a timm transformer accepts, if it is such an encoder."""
    config = timm_config(encoder.removeprefix("tu-")) if encoder.startswith("tu-") else None
    if config is None or not config.fixed_input_size or options.get("dynamic_img_size"):
        return None
    size = options.get("img_size", config.input_size[1:])
    return (size, size) if isinstance(size, int) else size
