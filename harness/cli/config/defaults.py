"""The defaults that depend on both the dataset and the model. A value that the user gave always wins."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import UserError
from .compose import Config


@dataclass(frozen=True)
class Published:
    weights: str | None = None
    inference: Mapping[str, Any] = field(default_factory=dict)
    recipe: str | None = None


# Keyed by the dataset, and by the model's config name or else its family.
_PUBLISHED = {
    ("coralscapes", "segformer"): Published(
        "EPFL-ECEO/segformer-b2-finetuned-coralscapes-1024-1024",
        {"mode": "tiled", "window": 1024},
        "coralscapes_segformer",
    ),
    ("coralscapes", "dinov2_linear"): Published(
        None, {"mode": "resized", "size": [518, 1036]}, "coralscapes_dinov2_linear"
    ),
    ("coralscapes", "deeplabv3plus"): Published(recipe="coralscapes_deeplabv3plus"),
    ("coralscapes", "unetplusplus"): Published(recipe="coralscapes_unetplusplus"),
    ("loveda", "segformer"): Published("wu-pr-gw/segformer-b2-finetuned-with-LoveDA", {"mode": "whole"}),
}
_DATASET_RECIPES = {"loveda": "loveda"}
_BACKBONES = {"segformer": "nvidia/mit-b2", "dinov2_linear": "facebook/dinov2-base"}
_WINDOW = 512


def _published(dataset: str, *models: str | None) -> Published:
    return next((_PUBLISHED[dataset, m] for m in models if m and (dataset, m) in _PUBLISHED), Published())


def fill_nulls(config: Config, defaults: Mapping[str, Any]) -> None:
    for key, value in defaults.items():
        if isinstance(value, Mapping) and isinstance(config.get(key), dict):
            fill_nulls(config[key], value)
        elif config.get(key) is None:
            config[key] = value


def resolve_weights(model: Config, model_name: str, dataset: str, training: bool) -> None:
    """Evaluation takes the benchmark's checkpoint. Training takes a generic backbone, never that."""
    if dataset == "image_sets" and model["family"] not in (None, "features"):
        raise UserError("dataset=image_sets needs model=inception or model=dinov2_features.")
    built_in = model["_target_"].startswith("segharness.models.")
    if model["weights"] is not None or not built_in or model["family"] in (None, "features"):
        return
    if training or model["allow_untrained"]:
        backbone = _BACKBONES.get(model["family"])
        model["weights"] = backbone and backbone.replace("-b2", f"-{model.get('size')}")
    elif weights := _published(dataset, model["family"]).weights:
        if model.get("size", "b2") not in ("b2", *["b5"] * (dataset == "coralscapes")):
            raise UserError(f"No SegFormer {model['size']} is published for {dataset}. Give model.weights.")
        model["weights"] = weights.replace("-b2-", f"-{model.get('size')}-")
    else:
        instances = model["family"] in ("maskrcnn", "mask2former")
        how = "train.py experiment=mushroom_zero_shot" if instances else f"train.py model={model_name}"
        raise UserError(
            f"No {model_name} weights are published for {dataset}. Give model.weights=FILE, or train some "
            f"with {how}. To score random weights on purpose, add model.allow_untrained=true."
        )


def resolve_inference(inference: Config, dataset: str, family: str | None, card: Mapping[str, Any]) -> None:
    """A checkpoint keeps the protocol it was chosen under, except on another benchmark that has its own."""
    published = _published(dataset, family).inference
    own = card.get("inference") if card.get("dataset") == dataset or not published else None
    default = dict(own or published or {"mode": "whole"})
    if inference["mode"] not in ("auto", default["mode"]):
        default = {"mode": inference["mode"], "window": _WINDOW if inference["mode"] == "tiled" else None}
    if inference["window"] is not None:
        default.pop("stride", None)
    inference["mode"] = default["mode"]
    fill_nulls(inference, {"blend": "uniform", "flip": False, "scales": [1.0], **default})
    fill_nulls(inference, {"stride": inference["window"]})


def default_recipe(dataset: str, task: str, model_name: str, family: str | None) -> str:
    return _published(dataset, model_name, family).recipe or _DATASET_RECIPES.get(dataset, task)
