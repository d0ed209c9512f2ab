"""`segharness audit`."""

from collections.abc import Sequence

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from ..errors import UserError, require_whole
from ..locks import try_lock
from ..log import warn_of_unused
from .config.changed_settings import changed_settings, unknown_settings
from .config.compose import code_folders, config_dirs, interpolated_keys, resolved, run_hydra, shipped
from .config.overrides import is_multirun, split_arguments
from .help import Help, asks_for_help
from .launch.entry import job_environment
from .launch.job import Job

HELP = Help(
    "audit",
    "Find faults in a dataset, with no model: unreadable files, wrong label values, and duplicates across splits "
    "(data leakage). Writes audit.json and audit.html. The exit status is 0 without errors, 1 with errors in the "
    "data, and 2 if the audit could not run.",
    (
        "dataset=coralscapes dataset.root=DIR",
        "dataset=folder dataset.images=DIR dataset.masks=DIR\n'dataset.classes=[road,water]'",
    ),
    {
        "dataset=NAME": ", ".join(shipped("dataset")),
        "dataset.root=DIR": "where the dataset is",
        "dataset.split=test": "one split; the default is all",
        "copies.similarity=0.8": "the similarity from which two images count as duplicates",
        "output_dir=DIR": "where the report goes",
    },
)


class _ErrorsFound(Exception):
    """The audit is finished and written, and the data has errors."""


def run(arguments: Sequence[str]) -> int:
    if not arguments or asks_for_help(arguments):
        print(HELP)
        return 0
    flags, overrides = split_arguments(arguments)
    if is_multirun(flags):
        raise UserError("An audit takes one dataset, with all its splits. Leave out --multirun.")

    def start(composed: DictConfig) -> None:
        interpolated = interpolated_keys(composed)
        config = {key: value for key, value in resolved(composed).items() if key != "model"} | {"resume": False}
        chosen = {"dataset": str(HydraConfig.get().runtime.choices.get("dataset"))}
        job = Job(
            "audit",
            config,
            chosen,
            list(arguments),
            code_folders(flags),
            interpolated=interpolated,
            config_dirs=config_dirs(flags),
        )
        job.check()
        job.config["output_dir"] = job.choose_folder()
        with job_environment(job):
            _audit(job)

    try:
        run_hydra("audit", [*flags, *overrides], start)
    except _ErrorsFound:
        return 1
    return 0


def _audit(job: Job) -> None:
    # Imported here, so that --help and a mistyped key need no torch.
    from ..workflows.audit.audit import run_audit
    from ..workflows.audit.pictures import draw_examples
    from ..workflows.audit.report import FILE, PAGE, print_audit, write_audit
    from .config.datasets import build_jobs_data
    from .console import mute

    config, folder = job.config, job.folder.path
    require_whole("examples", config["examples"], least=0)
    warn_of_unused(changed_settings(job), unknown_settings(job))
    data = build_jobs_data(config["dataset"], job)
    with try_lock(folder / ".lock") as held:
        if not held:
            raise UserError(f"Another run is writing to {folder}. Wait for it, or choose another output_dir.")
        if (folder / FILE).exists():
            raise UserError(f"{folder} holds a finished audit, which is never overwritten. Choose another output_dir.")
        # Warnings become findings, and are shown with the others.
        mute()
        audit = run_audit(data, config["copies"]["similarity"], config["num_workers"])
        outcome = audit.describe()
        write_audit(folder, outcome, draw_examples(data, audit, config["examples"]))
    print_audit(outcome, folder / PAGE)
    if outcome["errors"]:
        raise _ErrorsFound
