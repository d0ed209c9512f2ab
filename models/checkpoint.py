"""Rebuild a model from a checkpoint of train.py. Its description is data, and can name no code."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, TypeVar

from .base import Model
from .entries import Selection
from .weights import Weights, load_state, read_weights

# The only classes that a checkpoint can ask for.
FAMILIES = ("segformer", "transformers", "smp", "dinov2_linear", "dinov2_dpt", "maskrcnn", "mask2former")
# Options with which Hydra, transformers, smp or timm would import code, open a file or download one.
UNSAFE_KEY = re.compile(
    r"_.*|.*_implementation|auto_map|custom_pipelines|trust_remote_code|quantization_config|.*kernels?"
    r"|(use_)?pretrained(_backbone|_cfg.*)?|encoder_weights|checkpoint_path|cache_dir|transformers_weights"
)
# Interpolations, addresses, paths and Hub ids.
UNSAFE_TEXT = re.compile(r"\$\{|[:/\\]")

ModelT = TypeVar("ModelT", bound=Model)


def _model_class(family: str) -> Any:
    """The class of a model family. It is imported here, so that only its own library is loaded."""
    match family:
        case "segformer":
            from .segformer import Segformer

            return Segformer
        case "transformers":
            from .transformers_semantic import TransformersSemantic

            return TransformersSemantic
        case "smp":
            from .smp import Smp

            return Smp
        case "dinov2_linear":
            from .dinov2_linear import Dinov2Linear

            return Dinov2Linear
        case "dinov2_dpt":
            from .dinov2_dpt import Dinov2Dpt

            return Dinov2Dpt
        case "maskrcnn":
            from .maskrcnn import MaskRcnn

            return MaskRcnn
        case "mask2former":
            from .mask2former import Mask2Former

            return Mask2Former
    raise ValueError(f"There is no model family {family}.")


def load_checkpoint(
    weights: str | Path | None = None, weights_key: str | None = None, weights_prefix: str | None = None
) -> Model:
    if weights is None:
        raise ValueError("model=checkpoint needs model.weights=FILE, such as RUN/checkpoints/best.ckpt.")
    return restore(read_weights(weights, selection=Selection(weights_key, weights_prefix)), Model)


def restore(weights: Weights, expected: type[ModelT], **options: Any) -> ModelT:
    """The model in a checkpoint, which must be an `expected`. `options` replace its stored arguments."""
    name, header = weights.source.name, weights.header
    if header is None:
        raise ValueError(
            f"{name} is not a checkpoint of segharness train, so it does not describe its model. Name the "
            f"architecture, as in model=unet model.weights={name}."
        )
    spec = _checked_spec(header.get("model"), name)
    cls = _model_class(spec["family"])
    if not issubclass(cls, expected):
        raise ValueError(f"{name} holds a {cls.family} model, not a {expected.family} one. Use model=checkpoint.")
    try:
        model = cls.from_arguments(**{**spec["arguments"], **options})
        model.mean, model.std = tuple(spec["mean"]), tuple(spec["std"])
    except Exception as error:  # Each library rejects a wrong argument in its own way.
        raise ValueError(
            f"The model that {name} describes cannot be built ({type(error).__name__}: {error}). "
            "Use the versions of segharness and its libraries that wrote it."
        ) from error
    load_state(model, weights.state, name, "The checkpoint is damaged, or other library versions wrote it.")
    classes = header.get("classes") or model.classes
    if len(classes) != len(model.classes):
        raise ValueError(f"{name} is damaged: it names {len(classes)} classes for {len(model.classes)} outputs.")
    model.classes = list(classes)
    model.mark_loaded(weights.source.revision)
    return model.eval()


def _checked_spec(spec: Any, name: str) -> dict[str, Any]:
    """The model description of the checkpoint `name`, if it is plain data about a built-in family."""
    if spec is None or (isinstance(spec, dict) and str(spec.get("family")) not in FAMILIES):
        raise ValueError(
            f"{name} holds a model that is not built in, and for safety, code named in a checkpoint is never "
            f"imported. Name your model's config: model=YOURS model.weights={name}."
        )
    unsafe = find_unsafe(spec) if isinstance(spec, dict) else "model"
    if unsafe:
        raise ValueError(f"{name} is refused: {unsafe} in its description is not plain architecture data.")
    return spec


def find_unsafe(value: Any, where: str = "model") -> str | None:
    """The dotted name of the first entry that is not plain architecture data."""
    if isinstance(value, dict):
        for key, item in value.items():
            # Outside a timm backbone's own config, transformers looks a backbone's name up on the Hub.
            looked_up = key == "backbone" and item is not None and value.get("model_type") != "timm_backbone"
            if looked_up or UNSAFE_KEY.fullmatch(str(key)):
                return f"{where}.{key}"
            if unsafe := find_unsafe(item, f"{where}.{key}"):
                return unsafe
        return None
    if isinstance(value, list | tuple):
        for item in value:
            if unsafe := find_unsafe(item, where):
                return unsafe
        return None
    if isinstance(value, str):
        return where if UNSAFE_TEXT.search(value) else None
    if value is None or isinstance(value, int | float):
        return None
    return where
