"""The defaults that depend on both the dataset and the model. A value that the user gave always wins."""

from collections.abc import Mapping
from typing import Any

from ...data.base import SegmentationData
from ...errors import UserError
from ...inference.model import LoadedModel
from ...tasks.registry import view_of
from .compose import Config
from .instantiate import target_of

_WINDOW = 512


def with_defaults(config: Mapping[str, Any], defaults: Mapping[str, Any]) -> Config:
    """A copy in which each null or absent key has its default."""
    filled = dict(config)
    for key, default in defaults.items():
        if isinstance(default, Mapping) and isinstance(filled.get(key), dict):
            filled[key] = with_defaults(filled[key], default)
        elif filled.get(key) is None:
            filled[key] = default
    return filled


def with_default_weights(model: Config, model_name: str, data: SegmentationData, training: bool = False) -> Config:
    """Evaluation takes the benchmark's checkpoint. Training takes a generic backbone, never that."""
    family, size = model["family"], model.get("size", "b2")
    built_in = model["_target_"].startswith("segharness.models.")
    if model["weights"] is not None or not built_in or family in (None, "features"):
        return model
    target = target_of(model, "model")
    if training or model["allow_untrained"]:
        start = getattr(target, "starting_weights", None)
        return {**model, "weights": start.format(size=size)} if start else model
    published = data.published_facts().model(family).weights
    if size in published:
        return {**model, "weights": published[size]}
    if published:
        raise UserError(f"No {model_name} of size {size} is published for {data.name}. Give model.weights.")
    advice = getattr(target, "training_advice", None) or ""
    how_to_train = f"segharness train model={model_name} and the same dataset. {advice}".strip()
    raise UserError(
        f"No {model_name} weights are published for {data.name}. Give model.weights=FILE, or train some "
        f"with {how_to_train} To score random weights on purpose, add model.allow_untrained=true."
    )


def with_default_inference(inference: Config, data: SegmentationData, model: LoadedModel | None) -> Config:
    """A checkpoint keeps the protocol it was chosen under, except on another benchmark that has its own."""
    default: Config = {}
    if model is not None:
        default = dict(data.published_facts().model(model.family).inference)
        if model.metadata.get("dataset") == data.name or not default:
            default = dict(model.metadata.get("inference") or default)
    default.setdefault("mode", "whole")
    if data.options.window and inference["mode"] == "auto" and model is not None and model.is_live:
        inference = {**inference, "mode": "tiled"}
    if inference["mode"] not in ("auto", default["mode"]):
        # The scale that a model works at holds for whole images and for tiles alike.
        sides = {} if inference["mode"] == "resized" else {key: default.get(key) for key in ("short_side", "max_side")}
        default = {"mode": inference["mode"], "window": _WINDOW if inference["mode"] == "tiled" else None, **sides}
    if inference.get("short_side") is not None:
        default.pop("max_side", None)
    if inference["window"] is not None:
        default.pop("stride", None)
    filled = with_defaults({**inference, "mode": None}, {"blend": "uniform", "flip": False, "scales": [1.0], **default})
    window = filled["window"]
    # A window that is no whole number is refused later, with the other settings.
    stride = view_of(data.task).task_class().default_stride(window) if isinstance(window, int) else window
    return with_defaults(filled, {"stride": stride})


def default_recipe(data: SegmentationData, model_name: str, family: str | None) -> str:
    """Each built-in task has a recipe of its name."""
    published = data.published_facts()
    return published.model(model_name, family).recipe or published.recipe or data.task
