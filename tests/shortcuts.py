"""Work that a test process does not repeat. Hydra and the report's figures are most of a small command's time.

A command in a process of its own gets none of this.
"""

import copy
import gc
import pickle
import re
from dataclasses import replace
from functools import cache

from hydra._internal import config_loader_impl
from hydra._internal.defaults_list import Overrides
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from omegaconf.base import Metadata

from segharness.render import figures

_MAY_SET_THE_MODE = re.compile(r"[+~]*(experiment|hydra\.mode|hydra\.searchpath)")


def take_all(patch):
    gc.set_threshold(50_000)  # At the default of 700, collecting takes a twelfth of the time.
    parse_packaged_configs_once(patch)
    compose_once(patch)
    merge_equal_choices_once(patch)
    copy_configs_directly(patch)
    list_entry_points_once(patch)
    draw_equal_figures_once(patch)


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


def _packaged_sources(repository):
    """The search path, or None if it has a user's configs, which may change."""
    sources = tuple((source.provider, source.full_path()) for source in repository.get_sources())
    has_users = any(provider.startswith("hydra.searchpath") or path.startswith("file:") for provider, path in sources)
    return None if has_users else sources


def merge_equal_choices_once(patch):
    """Commands that choose the same packaged configs start from a copy of one merge. Hydra then sets their values."""
    create_list = config_loader_impl.create_defaults_list
    merge = config_loader_impl.ConfigLoaderImpl._compose_config_from_defaults_list
    lists, merged = {}, {}

    def create_list_once(repo, config_name, overrides_list, **options):
        if not (sources := _packaged_sources(repo)):
            return create_list(repo, config_name, overrides_list, **options)
        values = Overrides(repo, overrides_list).config_overrides
        choices = tuple(override.input_line for override in overrides_list if override not in values)
        key = (sources, config_name, choices, *options.items())
        if key not in lists:
            lists[key] = create_list(repo, config_name, overrides_list, **options)
        return replace(lists[key], config_overrides=values)

    def merge_once(loader, defaults, repo):
        if not (sources := _packaged_sources(repo)):
            return merge(loader, defaults, repo)
        key = (sources, repr(defaults))
        if key not in merged:
            merged[key] = pickle.dumps(merge(loader, defaults, repo))
        return pickle.loads(merged[key])

    patch.setattr(config_loader_impl, "create_defaults_list", create_list_once)
    patch.setattr(config_loader_impl.ConfigLoaderImpl, "_compose_config_from_defaults_list", merge_once)


def copy_configs_directly(patch):
    """Each node of a config has metadata, of which only two fields can change in place."""

    def copied(metadata, memo):
        twin = object.__new__(type(metadata))
        vars(twin).update(vars(metadata), flags=copy.copy(metadata.flags))
        resolved = metadata.resolver_cache
        twin.resolver_cache = copy.deepcopy(resolved, memo) if resolved else resolved.copy()
        return twin

    patch.setattr(Metadata, "__deepcopy__", copied, raising=False)


def list_entry_points_once(patch):
    """Each Trainer reads the metadata of every installed package, to look for callbacks."""
    from lightning.fabric.utilities import registry

    patch.setattr(registry, "entry_points", cache(registry.entry_points))


def draw_equal_figures_once(patch):
    """Call it before anything imports `plot` by name."""
    plot, pictures = figures.plot, {}

    def plot_once(draw, caption, *arguments, **options):
        try:
            key = pickle.dumps((draw, arguments, options))
        except (pickle.PicklingError, AttributeError):  # A lambda or a closure.
            return plot(draw, caption, *arguments, **options)
        if key not in pictures:
            pictures[key] = plot(draw, caption, *arguments, **options)
        return replace(pictures[key], caption=caption)

    patch.setattr(figures, "plot", plot_once)
