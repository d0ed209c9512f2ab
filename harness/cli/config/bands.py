"""The settings that follow from `dataset.bands`, and those that a checkpoint brings with its bands."""

from ...data.base import SegmentationData
from ...engine.runtime import Runtime
from ...inference.bands import are_trained_bands, input_bands
from ...inference.model import LoadedModel
from ...log import note, warn
from ...schema import CheckpointMetadata
from ...training.checkpoint import read_metadata
from .compose import Config
from .instantiate import is_built_in
from .models import adapt_to_bands, build_model


def with_trained_bands(config: Config, metadata: CheckpointMetadata | None = None) -> Config:
    """The config with the bands of the checkpoint `model.weights`, where the user has chosen none."""
    if metadata is None:
        metadata = read_metadata(config["model"].get("weights"))
    if not (trained := metadata.get("bands")):
        return config
    dataset, options = config["dataset"], dict(trained["options"])
    if dataset.get("bands") not in (None, options["bands"]):
        del options["rgb_bands"]
    taken = {key: value for key, value in options.items() if value is not None and dataset.get(key) is None}
    if taken:
        note("From the checkpoint: " + " ".join(f"dataset.{key}={taken[key]}".replace(" ", "") for key in taken))
    return {**config, "dataset": {**dataset, **taken}}


def build_for_training(
    config: Config, name: str, data: SegmentationData, runtime: Runtime
) -> tuple[Config, LoadedModel]:
    """The model with a first layer and a normalisation for the training split's bands, and its config."""
    sample = data.first_image(data.fitting_split("train"))
    if sample is None or sample.bands is None:
        return config, build_model(config, name)
    layout, trained = sample.bands, read_metadata(config["weights"]).get("bands")
    has_same_bands = trained is not None and (
        are_trained_bands(layout, trained)
        or (not data.options.check_bands and len(layout.numbers) == len(trained["numbers"]))
    )
    is_stated = config.get("mean") is not None or config.get("std") is not None
    # A class of the user's own states its normalisation, and so do torchvision's detectors.
    can_take_any = is_built_in(config) and ("mean" not in config or data.has_class_masks)
    measured = None
    if can_take_any and not is_stated and not has_same_bands:
        note("Measuring the mean and the standard deviation of each band on the training split.")
        measured = runtime.on_rank_zero(data.band_statistics)
        if "mean" in config:
            config = {**config, "mean": measured[0], "std": measured[1]}
    model = build_model(config, name, data, "train")
    if not model.is_live:
        return config, model
    if trained is not None and not has_same_bands:
        warn("other_bands", f"{model.weights} was trained on other bands. Its first layer has to learn these anew.")
        del model.metadata["bands"]
    adapt_to_bands(model, layout)
    if measured and hasattr(model.module, "spec") and input_bands(model) == len(layout.numbers):
        model.module.mean, model.module.std = measured
    return config, model
