"""One job: a command with its resolved config, in plain data that any process can be given."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from ...errors import UserError, format_list, require_choice, require_whole
from ...files import as_path, digest
from ...results.folder import RunFolder
from ..config.compose import Config, shipped

RUNS = Path("runs")
_SWITCHES = (
    *("resume", "save_predictions", "submission", "freeze_backbone", "augment.flip", "augment.vertical_flip"),
    *("trainer.tf32", "trainer.find_unused_parameters", "metrics.box_ap", "metrics.class_agnostic"),
    *("trainer.fast_kernels", "model.allow_untrained"),
)
# What may differ when a command is resumed.
_PLACEMENT_KEYS = (
    "resume=",
    "labels=",
    "subset=",
    "num_workers=",
    "trainer=",
    "trainer.devices=",
    "trainer.num_nodes=",
    "trainer.accelerator=",
    "hydra",
)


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
    interpolated: list[str] = field(default_factory=list)
    """The keys that another key's `${...}` refers to."""
    config_dirs: list[str] = field(default_factory=list)

    def check(self) -> None:
        """Refuse a config without a dataset or a model, or with a bad seed or switch."""
        for group in ("dataset", "model"):
            if group in self.config and "_target_" not in self.config[group]:
                raise UserError(
                    f"Choose a {group} with {group}=NAME. The names are: {format_list(shipped(group), 40)}."
                )
        require_whole("seed", self.config["seed"], least=0)
        for key in _SWITCHES:
            group, _, name = key.rpartition(".")
            section = self.config.get(group, {}) if group else self.config
            value = section.get(name)
            # Hydra reads `no` and `off` as text, which would count as true.
            if value is not None:
                require_choice(key, value, [True, False])

    @property
    def folder(self) -> RunFolder:
        return RunFolder(as_path(self.config["output_dir"]))

    @property
    def model_name(self) -> str:
        return self.choices.get("model", "model")

    @property
    def trains(self) -> bool:
        return self.command == "train"

    def is_referred_to(self, key: str) -> bool:
        """Whether a `${...}` refers to the key or to a group that holds it. Such a key acts through that reference."""
        for reference in self.interpolated:
            is_relative = reference.startswith(".")
            if is_relative and f"{reference}." in f".{key}.":
                return True
            if not is_relative and f"{key}.".startswith(f"{reference}."):
                return True
        return False

    def choose_folder(self) -> str:
        """`output_dir`, or else a folder in runs/ that is named after the command, the dataset and the model."""
        if self.config["output_dir"] is not None:
            return str(self.config["output_dir"])
        input_name = as_path(self.config["input"]).stem if self.config.get("input") else "dataset"
        names = [self.command, self.choices.get("dataset", input_name), self.choices.get("model")]
        stem = "-".join(slug(name) for name in names if name)
        return str(self.default_folder(stem, self.config["resume"]))

    def default_folder(self, stem: str, resume: bool) -> Path:
        """A new folder, or on resuming the newest one of the same command. Its name ends in the command's digest."""
        ignored = _PLACEMENT_KEYS if self.trains else (*_PLACEMENT_KEYS, "batch_size=")
        identifying = sorted(argument for argument in self.arguments if not argument.startswith(ignored))
        command_digest = digest(self.command, *identifying)[:6]
        if not resume:
            return RUNS / f"{stem}-{timestamp()}-{command_digest}"
        if earlier := sorted(RUNS.glob(f"{stem}-*-{command_digest}")):
            return earlier[-1]
        raise UserError(f"No run in {RUNS}/ began with this command. Name the one to resume with output_dir=DIR.")


def timestamp() -> str:
    return datetime.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]


def slug(text: str) -> str:
    """Text as part of a file name that needs no quotes in a shell or an override."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")
