"""`model=module`: any class or function that returns a PyTorch module, used as it is."""

from __future__ import annotations

import difflib
import importlib
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from torch import nn

from .adapters import Adapter, InputFormat, SemanticAdapter, adapt_semantic, try_out
from .base import logger, warn_unused
from .detector import adapt_detector, find_rcnn, is_detections, rcnn_inputs
from .entries import Selection
from .exported import fixed_sizes, warn_of_training_graph
from .pretrained import PLACEHOLDER_NAME
from .sources import locate
from .weights import load_selection


def load_module(
    target: str | None = None,
    args: dict[str, Any] | None = None,
    weights: str | None = None,
    weights_key: str | None = None,
    weights_prefix: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    output: str | int | None = None,
    classes: Sequence[str | None] | int | str | None = None,
    allow_untrained: bool = False,
    bands: int | None = None,
) -> Adapter:
    """Call `target` with `args`, and load `weights` into the module that it returns."""
    if not target:
        raise ValueError(
            "model=module needs model.target, the dotted name of a class or function that returns the module, "
            "such as torchvision.models.segmentation.lraspp_mobilenet_v3_large."
        )
    net = _build(str(target), {} if args is None else args)
    model: Adapter
    if rcnn := find_rcnn(net):
        model = adapt_detector(net, rcnn_inputs(rcnn, mean, std, bgr, bands), classes)
    else:
        inputs = InputFormat.checked(mean, std, bgr, bands).require_bands(bands)
        trial = try_out(net, inputs.bands, fixed_sizes(net))
        if trial.failure and bands not in (None, 3) and not try_out(net, 3, fixed_sizes(net)).failure:
            raise ValueError(
                f"{target} takes only RGB: it failed on {trial.failure}. Choose three bands with dataset.bands, or "
                "set its number of input channels in model.args."
            )
        if is_detections(trial.output):
            model = adapt_detector(net, inputs, classes)
        else:
            model = adapt_semantic(net, trial, inputs, output, classes)
            model.classes = _names_in_config(net, len(model.classes))
    if not isinstance(model, SemanticAdapter) and output is not None:
        warn_unused("output", output, "the model returns detections, not logits")
    if weights is not None:
        load_selection(net, locate(weights), Selection(weights_key, weights_prefix), wrapper=model)
    elif allow_untrained:
        model.untrained = True
    elif any(parameter.requires_grad for parameter in net.parameters()):
        logger.warning(
            f"model.weights is not set, so the module has the weights that {target} gave it. "
            "Unless that loads some, they are untrained."
        )
    warn_of_training_graph(net)
    return model.eval()


def _build(target: str, args: Any) -> nn.Module:
    if not isinstance(args, Mapping):
        raise ValueError(f"model.args={args} is not a dictionary. Write it as {{num_classes:3,name:'some text'}}.")
    factory = _import(target)
    if isinstance(factory, nn.Module) or not callable(factory):
        raise ValueError(f"model.target={target} is a {type(factory).__name__}. Name a class or a function.")
    try:
        with suppress(ValueError):  # A function written in C has no signature.
            inspect.signature(factory).bind(**args)
    except TypeError as error:
        raise ValueError(f"model.args does not fit {target}{inspect.signature(factory)}: {error}.") from error
    try:
        net = factory(**args)
    except (TypeError, KeyError, ValueError, OSError) as error:  # A function may pass its arguments on unchecked.
        raise ValueError(f"{target} failed with model.args={dict(args)} ({type(error).__name__}: {error}).") from error
    if not isinstance(net, nn.Module):
        raise ValueError(f"model.target={target} returned a {type(net).__name__}. It must return a torch.nn.Module.")
    return net


def _import(target: str) -> Any:
    first, *rest = target.replace(":", ".").split(".")
    try:
        value = importlib.import_module(first)
        for name in rest:
            if hasattr(value, "__path__") and not hasattr(value, name) and name != rest[-1]:
                value = importlib.import_module(f"{value.__name__}.{name}")
            elif hasattr(value, name):
                value = getattr(value, name)
            else:
                close = difflib.get_close_matches(name, dir(value), n=1)
                hint = f"Did you mean {close[0]}?" if close else "Check its name."
                raise ValueError(f"model.target={target} does not exist: there is no {name}. {hint}")
    except ImportError as error:
        raise ValueError(
            f"Cannot import model.target={target}: {error}. "
            "Put its module in the working directory or the --config-dir folder, or install it."
        ) from error
    return value


def _names_in_config(net: nn.Module, outputs: int) -> list[str | None]:
    """The class names of a transformers model. `LABEL_0` and the like name nothing."""
    id2label = getattr(getattr(net, "config", None), "id2label", None)
    if not isinstance(id2label, dict) or set(id2label) != set(range(outputs)):
        return [None] * outputs
    return [None if PLACEHOLDER_NAME.fullmatch(str(name)) else str(name) for _, name in sorted(id2label.items())]
