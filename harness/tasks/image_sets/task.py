"""FID and KID between two sets of images."""

from typing import Any

from ...data.base import SegmentationData
from ...data.downloads import cache_folder
from ...data.image_sets import ImageSets
from ...errors import UserError, as_switch, require_between, require_whole
from ...inference.features import FeatureCache, FeaturePredictor
from ...inference.model import LoadedModel
from ...inference.predictor import Predictor
from ...inference.protocol import InferenceSettings
from ...metrics.base import MetricCallback
from ...metrics.features import Features
from ...scores.distances import SEED, SUBSET_SIZE, SUBSETS
from ..task import Task


def feature_predictor(model: LoadedModel, data: SegmentationData, cached: object) -> FeaturePredictor:
    """A predictor of feature vectors. `cached` is the value of `metrics.feature_cache`.

    Only an extractor with `settings` is cached: one typed in a notebook has no file that would show a change.
    """
    if model.family != "features" or not model.is_live:
        raise UserError(f"model={model.name} is not a feature extractor. Use model=inception or model=dinov2_features.")
    module = model.module
    if not as_switch("metrics.feature_cache", cached) or not hasattr(module, "settings"):
        return FeaturePredictor(module)
    identity = [type(module).__qualname__, module.settings, model.fingerprint().digest, data.options.white_level]
    if data.options.bands is not None:
        # Image sets are rounded to 8 bits as they are read, while a dataset's bands are stretched.
        identity += [data.options.reading["bands"], data.options.reading.get("rgb_bands"), data.has_labels]
    return FeaturePredictor(module, FeatureCache(cache_folder(), identity))


class ImageSetsTask(Task):
    option_keys = ("kid_subsets", "kid_subset_size", "kid_seed", "feature_cache")

    def unused_settings(self) -> dict[str, str]:
        about_classes = ("model.classes", "model.class_map", "model.trained_on", "dataset.palette")
        return {
            **super().unused_settings(),
            **dict.fromkeys([*about_classes, *self.data.options.class_keys], "FID and KID use no classes"),
            **dict.fromkeys(["dataset.soft_edges", "dataset.check_grids"], "FID and KID read no masks"),
            "dataset.check_bands": "a feature extractor has no record of its training bands to check",
            "examples": "a report on FID and KID shows no examples",
        }

    def metrics(self) -> list[MetricCallback]:
        defaults = {"kid_subsets": SUBSETS, "kid_subset_size": SUBSET_SIZE, "kid_seed": SEED}
        settings = {key: self.options.get(key, default) for key, default in defaults.items()}
        for key, least in {"kid_subsets": 1, "kid_subset_size": 2, "kid_seed": 0}.items():
            require_whole(f"metrics.{key}", settings[key], least)
        require_between("metrics.kid_seed", settings["kid_seed"], 0, 2**32 - 1)
        return [Features(settings)]

    def check_model_family(self, family: str | None) -> None:
        if family not in (None, "features"):
            raise UserError("dataset=image_sets needs model=inception or model=dinov2_features.")

    def predictor(self, model: LoadedModel, inference: InferenceSettings, needs: frozenset[str]) -> Predictor:
        if inference.describe() != InferenceSettings().describe():
            raise UserError("The extractor decides how images are resized, so inference.* does not apply. Remove it.")
        return feature_predictor(model, self.data, self.options.get("feature_cache", True))

    def describe(self, model: LoadedModel) -> dict[str, Any]:
        return {"sets": self.data.sources()} if isinstance(self.data, ImageSets) else {}
