"""Load networks of the transformers library: strictly, quietly, in float32 and with no remote code."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypedDict

import torch
from torch import nn

from .base import PLACEHOLDER_OUTPUTS, Model, logger
from .checkpoint import UNSAFE_KEY, UNSAFE_TEXT, restore
from .entries import without_prefixes
from .processor import read_processor
from .sources import Source
from .weights import State, Weights, advise_selection, describe_shapes, require_fit

# Not part of the architecture. The class names are kept apart from it.
DROPPED_KEYS = {"id2label", "label2id", "architectures", "dtype", "torch_dtype", "transformers_version"}
PLACEHOLDER_NAME = re.compile(r"(LABEL_)?\d+")
# What an image classifier has on top of a backbone.
CLASSIFIER_KEY = re.compile(r"(^|\.)(classifier|pooler)\.")
# Counters and constant indices, which some versions save and others do not.
BOOKKEEPING_KEY = re.compile(r"(num_batches_tracked|relative_position_index)$")


class LoadingReport(TypedDict):
    """transformers' report on the keys that did not fit."""

    missing_keys: Collection[str]
    unexpected_keys: Collection[str]
    mismatched_keys: Collection[tuple[str, Collection[int], Collection[int]]]
    """Each key, with its saved shape and the network's."""


class TransformersModel(Model):
    """A model whose architecture is a transformers config."""

    model_types: ClassVar[Collection[str]]

    def __init__(self, net: Any, **options: Any) -> None:
        super().__init__(net, net.config.num_labels)

    @classmethod
    def net_class(cls, model_type: str) -> Any:
        raise NotImplementedError

    @staticmethod
    def backbone_of(net: Any) -> nn.Module:
        return net.base_model

    @property
    def backbone(self) -> nn.Module:
        return self.backbone_of(self.net)

    @classmethod
    def build_config(cls, config: dict[str, Any]) -> Any:
        from transformers import CONFIG_MAPPING

        return CONFIG_MAPPING[config["model_type"]].from_dict(plain_config(config))

    @classmethod
    def from_arguments(cls, **arguments: Any) -> Self:
        config = arguments.pop("config")
        if config["model_type"] not in cls.model_types:
            raise ValueError(f"{config['model_type']} is not a model of the {cls.family} family")
        with quiet():
            net_class = cls.net_class(config["model_type"])
            return cls(net_class(cls.build_config(config)), **arguments)

    def arguments(self) -> dict[str, Any]:
        return {"config": {**plain_config(self.net.config.to_dict()), "num_labels": len(self.classes)}}

    @classmethod
    def from_weights(cls, weights: Weights, fallback: dict[str, Any] | None = None, **options: Any) -> Self:
        """Load a checkpoint of train.py, or of transformers. `fallback` stands in for a config.json."""
        if weights.header is not None:
            return restore(weights, cls, **options)
        source = weights.source
        saved_config = source.description("config.json")
        config = saved_config if "model_type" in saved_config else fallback
        if config is None:
            raise ValueError(
                f"{source.name} comes with no transformers config.json, so its architecture is unknown. "
                "Point model.weights at a folder that save_pretrained wrote, or choose another model."
            )
        if config["model_type"] not in cls.model_types:
            raise ValueError(
                f"{source.name} holds a {config['model_type']} model, but model={cls.family} loads "
                f"{', '.join(sorted(cls.model_types))}. Choose the model that matches the weights."
            )
        classes = class_names(config, source)
        net, report = cls._load_net({**config, "num_labels": len(classes)}, weights)
        model = cls(net, **options)
        headless = model._check_report(report, weights)
        processor = read_processor(source)
        model.mean, model.std = processor.mean, processor.std
        if processor.bgr:
            accept_rgb(model.backbone)
        model.mark_loaded(source.revision)
        model.classes = classes
        if headless:
            model.resize_head(PLACEHOLDER_OUTPUTS)
            model.classes = [None] * PLACEHOLDER_OUTPUTS
            model.untrained = True
            model.history = "generic" if source.generic else "unknown"
        return model.eval()

    @classmethod
    def prepare_state(cls, state: State) -> State:
        """A hook for a family to rename or drop keys before they are loaded."""
        return state

    @classmethod
    def _load_net(cls, config: dict[str, Any], weights: Weights) -> tuple[Any, LoadingReport]:
        name = weights.source.name
        *_, unprefixed = without_prefixes(weights.state)
        with quiet():
            try:
                net, report = cls.net_class(config["model_type"]).from_pretrained(
                    None,
                    config=cls.build_config(config),
                    state_dict=cls.prepare_state(unprefixed),
                    dtype=torch.float32,
                    # Otherwise each switch between train() and eval() on a GPU fetches native code from the Hub.
                    use_kernels=False,
                    ignore_mismatched_sizes=True,  # They are refused below, by name.
                    output_loading_info=True,
                )
            except Exception as error:  # Configs reject a wrong value with errors of several libraries.
                raise ValueError(
                    f"transformers cannot build the model in {name} ({type(error).__name__}: {error}). "
                    "Check its config.json."
                ) from error
        return net, report

    def _check_report(self, report: LoadingReport, weights: Weights) -> bool:
        """Refuse weights that do not fit, and tell whether they lack just the whole head."""
        parameters = dict(self.net.named_parameters())
        # No output depends on a frozen parameter, and files of older versions lack some of them.
        unused = {key for key, parameter in parameters.items() if not parameter.requires_grad}
        missing = {key for key in report["missing_keys"] if not BOOKKEEPING_KEY.search(key)}
        unexpected = {key for key in report["unexpected_keys"] if not BOOKKEEPING_KEY.search(key)}
        backbone = {id(parameter) for parameter in self.backbone.parameters()}
        head = {key for key, parameter in parameters.items() if id(parameter) not in backbone}
        headless = head <= missing
        if headless:
            layers = {key.rpartition(".")[0] for key in head}
            missing = {key for key in missing if key.rpartition(".")[0] not in layers}
            unexpected = {key for key in unexpected if not CLASSIFIER_KEY.search(key)}
        misshapen = [describe_shapes(key, saved, wanted) for key, saved, wanted in report["mismatched_keys"]]
        if missing - unused or unexpected or misshapen:
            advice = advise_selection(self.net, weights.entries) or self._advise_prefix(weights)
            require_fit(weights.source.name, missing - unused, unexpected, misshapen, advice)
        return headless

    def _advise_prefix(self, weights: Weights) -> str:
        """transformers renames older keys as it loads them, so look only for what precedes the backbone's name."""
        start = f"{self.net.base_model_prefix}."
        *_, unprefixed = without_prefixes(weights.state)
        if any(key.startswith(start) for key in unprefixed):
            return ""
        for state in weights.entries.values():
            for key in state:
                if f".{start}" in key:
                    return f"Their keys have a prefix. Try model.weights_prefix={key.partition(f'.{start}')[0]}."
        return ""


def plain_config(config: dict[str, Any]) -> dict[str, Any]:
    """The architecture alone, without labels, paths or anything that selects code."""
    plain = {}
    for key, value in config.items():
        if key in DROPPED_KEYS or UNSAFE_KEY.fullmatch(str(key)):
            continue
        if key == "backbone":
            if config.get("backbone_config") is not None:  # The name is already resolved.
                continue
        elif isinstance(value, str) and UNSAFE_TEXT.search(value):
            continue
        plain[key] = plain_config(value) if isinstance(value, dict) else value
    return plain


def class_names(config: dict[str, Any], source: Source) -> list[str | None]:
    """The name of each output by the config's `id2label`, or None where it has no real name."""
    names = {str(key): str(name) for key, name in (config.get("id2label") or {}).items()}
    if not names:
        return [None] * config.get("num_labels", 2)  # transformers leaves out its default of two.
    if set(names) != {str(index) for index in range(len(names))}:
        logger.warning(f"id2label of {source.name} does not count from 0 without gaps, so its names are unused.")
        return [None] * len(names)
    ordered = [names[str(index)] for index in range(len(names))]
    return [None if PLACEHOLDER_NAME.fullmatch(name) else name for name in ordered]


def accept_rgb(backbone: nn.Module) -> None:
    """Make a network that was trained on BGR take RGB, by reversing the inputs of its first convolution."""
    first = next(layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d) and layer.in_channels == 3)
    first.weight.data = first.weight.data.flip(1)


@contextmanager
def quiet() -> Iterator[None]:
    """Hide transformers' progress bars and load reports, whose content is checked here instead."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
