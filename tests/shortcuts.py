"""Work that a test process does not repeat. Hydra and the report's figures are most of a small command's time.

A command in a process of its own gets none of this.
"""

import pickle
import re
from functools import cache

from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins

from segharness.render import figures

_MAY_SET_THE_MODE = re.compile(r"[+~]*(experiment|hydra\.mode|hydra\.searchpath)")


@cache
def _pickled_config(load_config, source_class, provider, package, name):
    return pickle.dumps(load_config(source_class(provider, f"pkg://{package}"), name))


def parse_packaged_configs_once(patch):
    Plugins.instance()  # This makes the sources' classes anew.
    source_class = SourcesRegistry.instance().resolve("pkg")
    load_config = source_class.load_config

    def load_copy(source, config_path):
        return pickle.loads(_pickled_config(load_config, source_class, source.provider, source.path, config_path))

    patch.setattr(source_class, "load_config", load_copy)


def compose_once(patch):
    """Hydra composes each config a first time only to read `hydra.mode`. Of ours, only experiments set it."""
    get_mode = Hydra.get_mode

    def get_mode_if_set(hydra, config_name, overrides):
        has_config_dir = any(source.scheme() == "file" for source in hydra.config_loader.get_sources())
        if has_config_dir or any(map(_MAY_SET_THE_MODE.match, overrides)):
            return get_mode(hydra, config_name, overrides)
        return None

    patch.setattr(Hydra, "get_mode", get_mode_if_set)


def draw_equal_figures_once(patch):
    """Call it before anything imports `plot` by name."""
    plot, pictures = figures.plot, {}

    def plot_once(*arguments, **options):
        try:
            key = pickle.dumps((arguments, options))
        except (pickle.PicklingError, AttributeError):  # A lambda or a closure.
            return plot(*arguments, **options)
        if key not in pictures:
            pictures[key] = plot(*arguments, **options)
        return pictures[key]

    patch.setattr(figures, "plot", plot_once)
