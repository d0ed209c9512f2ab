"""Whether a model takes the bands that a dataset gives."""

import numpy as np

from ..data.band_statistics import band_moments
from ..data.base import SegmentationData
from ..data.formats.bands import BandLayout
from ..data.sample import Sample, Split
from ..errors import UserError, count
from ..log import warn
from ..schema import TrainedBands
from .model import LoadedModel

_OTHER_SCALE = 50
"""No haze or season moves most bands by so many standard deviations, or by such a factor."""


def describe_trained_bands(data: SegmentationData) -> TrainedBands | None:
    """What a checkpoint keeps of the bands that it is trained on."""
    sample = data.first_image(data.fitting_split("train"))
    if sample is None or sample.bands is None:
        return None
    reading = data.options.reading
    return {
        "options": {key: reading.get(key) for key in ("bands", "white_level", "rgb_bands")},
        "numbers": list(sample.bands.numbers),
        "names": list(sample.bands.names),
        "white_level": sample.bands.white_level,
    }


def layout_of(trained: TrainedBands) -> BandLayout:
    return BandLayout(tuple(trained["numbers"]), tuple(trained["names"]), trained["white_level"])


def input_bands(model: LoadedModel) -> int | None:
    """How many bands the model takes. None if it does not say."""
    means = len(model.module.mean)
    return getattr(model.module, "input_bands", means if means > 1 else None)


def check_bands(model: LoadedModel, data: SegmentationData, split: Split) -> None:
    """Judged by the split's first image, since `load` refuses any that differs from it."""
    if not model.is_live or model.family == "features":
        return
    sample, trained = data.first_image(split), model.metadata.get("bands")
    layout = sample.bands if sample else None
    if trained and data.options.check_bands:
        _check_trained_bands(model, layout, trained)
    if sample is None or layout is None:
        if sample is not None:
            warn("no_effect", f"dataset.bands has no effect: {type(data).__name__} loads its images itself.")
        return
    if (wanted := input_bands(model)) not in (None, len(layout.numbers)):
        raise UserError(
            f"model={model.name} takes {'only RGB' if wanted == 3 else count(wanted or 0, 'band')}, but dataset.bands "
            f"gives {count(len(layout.numbers), 'band')}: {layout}. {_remedy(layout, wanted)}"
        )
    if not trained:
        _check_scale(model, sample, layout)
    elif layout.white_level != trained["white_level"]:
        warn(
            "other_normalisation",
            f"The model was trained on values divided by {trained['white_level']:g}, and these are divided by "
            f"{layout.white_level:g}. Unless the files are on another scale too, correct dataset.white_level.",
        )


def _remedy(layout: BandLayout, wanted: int | None) -> str:
    if wanted != 3:
        return "Choose the bands that it was trained on."
    shown = ",".join(str(layout.numbers[position]) for position in layout.rgb_view)
    return f"Choose three, as in dataset.bands=[{shown}], or train an smp model, such as model=unet, on these bands."


def _check_trained_bands(model: LoadedModel, layout: BandLayout | None, trained: TrainedBands) -> None:
    before, subject = layout_of(trained), model.weights or "The model"
    if layout is not None and layout.matches(before):
        # Not refused, since names may hold dates, or be another provider's.
        if layout.is_named_otherwise(before):
            warn("other_bands", f"{subject} was trained on the bands {before}, and is given {layout}.")
        return
    given = "dataset.bands is not set" if layout is None else f"dataset.bands gives {layout}"
    numbers = ",".join(map(str, trained["numbers"]))
    raise UserError(
        f"{subject} was trained on the bands {before}, but {given}. Choose the "
        f"same, which were dataset.bands=[{numbers}] in its training data. If they are the same and these files "
        "number them otherwise, add dataset.check_bands=false."
    )


def _check_scale(model: LoadedModel, sample: Sample, layout: BandLayout) -> None:
    """Catch values and a normalisation on different scales. Means of 0 tell nothing of the scale."""
    assert sample.image is not None
    mean, std = np.array(model.module.mean, float), np.array(model.module.std, float)
    pixels, values, _ = band_moments(sample.image)
    if not mean.any() or not pixels.all() or not values.any():
        return
    facts = (
        f"The values of the sample {sample.id} are around {np.median(values):.4g}, but the model's normalisation "
        f"expects them around {np.median(mean):.4g}."
    )
    too_large = np.median(np.abs(values - mean) / std) > _OTHER_SCALE
    if too_large and layout.white_level == 1:
        raise UserError(
            f"{facts} Give the pixel value of white, by which they are divided, as in dataset.white_level=10000."
        )
    too_small = np.median(np.abs(mean)) > max(_OTHER_SCALE * np.median(np.abs(values)), 1)
    if too_large or too_small:
        warn(
            "other_normalisation",
            f"{facts} model.mean and model.std apply to the values as divided by {layout.white_level:g}. Check "
            "them, and dataset.white_level.",
        )
