"""One job: a command with its resolved config, in plain data that any process can be given."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import yaml

from ..errors import UserError, require_choice, require_whole, some
from ..files import as_path, read_text
from ..results.folder import RunFolder
from .compose import Config, shipped

RUNS = Path("runs")


@dataclass
class Job:
    command: str
    config: Config
    choices: dict[str, str]
    """The option chosen in each config group, such as `{"model": "unet"}`."""
    arguments: list[str]
    """The command line as typed."""
    code_folders: list[str] = field(default_factory=list)
    swept: dict[str, str] = field(default_factory=dict)
    """The overrides that set this job apart within its sweep."""

    def check(self) -> None:
        for group in ("dataset", "model"):
            if group in self.config and "_target_" not in self.config[group]:
                raise UserError(f"Choose a {group} with {group}=NAME. The names are: {some(shipped(group), 40)}.")
        require_whole("seed", self.config["seed"], least=0)
        for key in ("resume", "save_predictions", "submission"):
            require_choice(key, self.config.get(key, False), [True, False])

    @property
    def folder(self) -> RunFolder:
        return RunFolder(as_path(self.config["output_dir"]))

    def choose_folder(self) -> str:
        """`output_dir`, or else a new folder, or on resuming the newest run of this dataset and model."""
        if self.config["output_dir"] is not None:
            return str(self.config["output_dir"])
        names = [self.command, self.choices.get("dataset", "dataset"), self.choices.get("model")]
        stem = "-".join(slug(name) for name in names if name)
        if not self.config["resume"]:
            return str(RUNS / f"{stem}-{timestamp()}")
        for path in sorted(RUNS.glob(f"{stem}-*"), reverse=True):
            folder = RunFolder(path)
            if folder.config_file.is_file() and self._began(yaml.safe_load(read_text(folder.config_file))):
                return str(path)
        raise UserError(f"No run in {RUNS}/ began with these settings. Name the one to resume with output_dir=DIR.")

    def _began(self, saved: Config) -> bool:
        """A saved config holds the defaults that were filled in, so only the values given are compared."""
        return all(
            saved.get(group, {}).get(key) == value
            for group in ("dataset", "model", "inference", "optimizer")
            for key, value in self.config.get(group, {}).items()
            if value not in (None, "auto")
        )


def timestamp() -> str:
    return datetime.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]


def slug(text: str) -> str:
    """Text as part of a file name that needs no quotes in a shell or an override."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")
