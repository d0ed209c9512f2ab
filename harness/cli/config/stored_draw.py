"""A resumed training goes on with the synthetic pairs that it began with."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from ...files import read_text
from ...log import note
from .compose import Config


def with_stored_draw(config: Config, folder: Path) -> Config:
    """On resuming, take `layout` and `ratio` from the config.yaml of the run, or of a sweep's first run.

    Release 0.1 had other defaults: it read every Hub dataset as a table, and its LoveDA study had one ratio for
    both domains.
    """
    synthetic = dict(config["dataset"].get("synthetic") or {})
    stored = _stored_settings(folder) if config["resume"] and synthetic else None
    if stored is None:
        return config
    if synthetic["root"] is None and synthetic["name"] is not None and stored.get("layout", "table") == "table":
        synthetic["layout"] = "table"
    if isinstance(synthetic["ratio"], Mapping) and isinstance(stored.get("ratio"), float):
        synthetic["ratio"] = stored["ratio"]
        note(f"{folder} began with dataset.synthetic.ratio={stored['ratio']}, and resumes with that value.")
    return {**config, "dataset": {**config["dataset"], "synthetic": synthetic}}


def _stored_settings(folder: Path) -> Config | None:
    paths = [path for path in (folder / "config.yaml", *sorted(folder.glob("*/config.yaml"))) if path.is_file()]
    try:
        return dict(yaml.safe_load(read_text(paths[0]))["dataset"]["synthetic"]) if paths else None
    except (yaml.YAMLError, LookupError, TypeError):  # The file is only a record, which a user may have edited.
        return None
