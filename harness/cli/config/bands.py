"""The settings that follow from `dataset.bands`, and those that a checkpoint brings with its bands."""

from functools import cache

from ...data.band_statistics import Statistics
from ...data.base import SegmentationData
from ...data.formats.bands import BandLayout
from ...engine.runtime import Runtime
from ...inference.bands import input_bands, layout_of
from ...inference.model import LoadedModel
from ...log import note, warn
from ...schema import CheckpointMetadata, TrainedBands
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


def build_for_training(config: Config, name: str, data: SegmentationData, runtime: Runtime) -> LoadedModel:
    """The model with a first layer and a normalisation for the training split's bands."""
    sample = data.first_image(data.fitting_split("train"))
    if sample is None or sample.bands is None:
        return build_model(config, name)
    layout, trained = sample.bands, read_metadata(config["weights"]).get("bands")
    has_same_bands = trained is not None and _goes_on_with(trained, layout, data.options.check_bands)
    is_stated = config.get("mean") is not None or config.get("std") is not None
    # A class of the user's own states its normalisation.
    measures = is_built_in(config) and not is_stated and not has_same_bands

    @cache
    def measured() -> Statistics:
        note("Measuring the mean and the standard deviation of each band on the training split.")
        return runtime.on_rank_zero(data.band_statistics)

    # A module needs its normalisation to be built, unless it is one of torchvision's detectors, which have their own.
    is_argument = measures and "mean" in config and data.has_class_masks
    model = build_model(config, name, data, "train", measured() if is_argument else None)
    if not model.is_live:
        return model
    if trained is not None and not has_same_bands:
        warn(
            "other_bands",
            f"{model.weights} was trained on other bands or another scale, so it has to adapt to these during "
            "training.",
        )
        del model.metadata["bands"]
    adapt_to_bands(model, layout)
    # Only a model that describes itself gets it back from the checkpoint.
    if measures and hasattr(model.module, "spec") and input_bands(model) == len(layout.numbers):
        model.module.mean, model.module.std = measured()
    return model


def _goes_on_with(trained: TrainedBands, layout: BandLayout, checks: bool) -> bool:
    """Whether training continues on the checkpoint's bands and scale, and so with its normalisation."""
    if not checks:
        return len(layout.numbers) == len(trained["numbers"])
    before = layout_of(trained)
    return layout.matches(before) and not layout.is_named_otherwise(before) and layout.white_level == before.white_level
