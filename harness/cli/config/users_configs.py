"""Hydra takes a shipped config before a user's of the same name. One that release 0.1 lacked must give way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from typing import ClassVar

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin

# These keep their place, so that a user's file that the release passed over is still passed over.
_RELEASED = {
    "arm": "oversampled real synthetic",
    "dataset": "coco coralscapes folder hub image_sets instance_masks loveda m18k mushroom_field synwbm yolo",
    "experiment": "coralscapes_deeplabv3plus coralscapes_dinov2_linear coralscapes_segformer_b2 "
    "coralscapes_segformer_b5 coralscapes_unetplusplus demo demo_loveda demo_mushrooms loveda_synthetic "
    "mushroom_zero_shot",
    "inference": "auto resized tiled whole",
    "logger": "csv default none",
    "metrics": "boundary calibration mcc",
    "model": "checkpoint deeplabv3plus dinov2_features dinov2_linear fpn hrnet inception mask2former maskrcnn "
    "maskrcnn_small maskrcnn_v2 predictions pspnet segformer smp transformers unet unetplusplus",
    "recipe": "auto coralscapes_deeplabv3plus coralscapes_dinov2_linear coralscapes_segformer "
    "coralscapes_unetplusplus instance loveda semantic",
    "trainer": "all_gpus two_cpus",
}


class _Namesakes(FileConfigSource):
    """Of a user's folder, only the options that have the name of one that was shipped later."""

    @staticmethod
    def scheme() -> str:
        return "namesakes"

    def is_config(self, config_path: str) -> bool:
        group, _, name = config_path.removesuffix(".yaml").rpartition("/")
        is_later = group in _RELEASED and name not in _RELEASED[group].split()
        is_shipped_later = is_later and (resources.files("segharness.conf") / group / f"{name}.yaml").is_file()
        return is_shipped_later and super().is_config(config_path)


class _NamesakesFirst(SearchPathPlugin):
    folders: ClassVar[Sequence[str]] = ()

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in self.folders:
            search_path.prepend("user", f"{_Namesakes.scheme()}://{folder}", SearchPathQuery(provider="main"))


@contextmanager
def users_configs_first(config_dirs: Sequence[str]) -> Iterator[None]:
    Plugins.instance().register(_Namesakes)
    Plugins.instance().register(_NamesakesFirst)
    outer, _NamesakesFirst.folders = _NamesakesFirst.folders, config_dirs
    try:
        yield
    finally:
        _NamesakesFirst.folders = outer
