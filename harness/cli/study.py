"""The end of a sweep over the arms of a study: check the synthetic pairs, then compare the arms."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ..engine.cluster import launched_as_rank
from ..errors import UserError, require_choice
from ..files import as_path, digest, read_text
from ..log import note
from ..render.table import Table
from ..results.distribution_file import FILE, read_distribution
from ..results.run import Run
from ..workflows.synthetic.study import ARMS, ArmRun, study_cases
from ..workflows.synthetic.study_report import write_study
from .config.compose import Config, shipped_config
from .console import Crashed
from .launch.job import Job, slug
from .launch.processes import local_processes, supervise

_EXTRACTORS = ("inception", "dinov2_features")
_DESIGN_KEYS = ("arm", "seed", "dataset.train_domain")


def check_study(config: Config) -> None:
    """Check a study's keys before a job trains, so that a mistake in them costs no training time."""
    study, synthetic = config["study"], config["dataset"]["synthetic"]
    require_choice("study.arm", study.get("arm"), ARMS)
    require_choice("study.features", study.get("features"), [*_EXTRACTORS, None])
    if synthetic["root"] is not None:
        if not as_path(synthetic["root"]).is_dir():
            raise UserError(f"dataset.synthetic.root={synthetic['root']} is not a folder. Check the path.")
    elif synthetic["name"] is None:
        raise UserError("A study needs synthetic pairs: dataset.synthetic.root=DIR or dataset.synthetic.name=HUB_ID.")


def _arm(job: Job) -> str:
    return job.config["study"]["arm"]


def _train_domain(job: Job) -> str:
    return str(job.config["dataset"].get("train_domain", "all")).lower()


def _data_key(job: Job) -> str:
    """Equal for the jobs that mix the same pairs into the same images."""
    return json.dumps(job.config["dataset"], sort_keys=True)


def _variant(job: Job) -> str:
    """The model, and whatever else was swept apart from the arm, the domain and the seed."""
    overrides = [f"{key}={value}" for key, value in job.swept.items() if key not in (*_DESIGN_KEYS, "model")]
    return " ".join([job.model_name, *overrides])


def _distribution_job(job: Job, judge: Job | None, folder: Path) -> Job:
    """A `distribution` job on the data and devices of `job`, with the study's feature extractor."""
    study, common = job.config["study"], shipped_config(".", "common")
    config: Config = {**common, **shipped_config(".", "distribution")}
    config = {key: value for key, value in config.items() if key not in ("defaults", "hydra")}
    config |= {key: job.config[key] for key in ("limits", "num_workers")}
    # The sweep notes its jobs in JSON, which has turned integer keys into text.
    config["dataset"] = yaml.safe_load(read_text(job.folder.config_file))["dataset"]
    config["output_dir"] = str(folder)
    config["trainer"] = {key: job.config["trainer"][key] for key in common["trainer"]}
    config["trainer"] |= {"precision": "32-true", "tf32": False, "num_nodes": 1}
    config["model"] |= shipped_config("model", study["features"])
    config["model"]["weights"] = study.get("features_weights") or config["model"]["weights"]
    config["judge"] |= shipped_config("model", "checkpoint")
    # A user's own model class cannot be rebuilt from its checkpoint.
    if judge is not None and judge.config["model"]["_target_"].startswith("segharness.models."):
        config["judge"]["weights"] = str(judge.folder.checkpoints / "best.ckpt")
    return replace(job, command="distribution", config=config, choices={"model": study["features"]})


def _judge_for(job: Job, jobs: Sequence[Job]) -> Job | None:
    """The first job that trained only on the real images of the same domain."""
    for candidate in jobs:
        if _arm(candidate) == "real" and _train_domain(candidate) == _train_domain(job):
            return candidate
    return None


def _check_pairs(job: Job, jobs: Sequence[Job], root: Path) -> dict[str, Any]:
    """The distribution check of the job's synthetic pairs. It is run unless the sweep's folder holds it."""
    settings_digest = digest(_data_key(job), str(job.config["study"]))[:6]
    folder = root / "distribution" / f"{slug(_train_domain(job))}-{settings_digest}"
    if not (folder / FILE).is_file():
        if launched_as_rank():
            raise UserError("It starts processes of its own, so run it without torchrun or srun.")
        note(f"\nChecking the synthetic pairs: {folder}")
        check = _distribution_job(job, _judge_for(job, jobs), folder)
        supervise(check, local_processes(check))
    return read_distribution(folder)


def conclude_study(root: Path, jobs: Sequence[Job]) -> list[Table | str]:
    """Write the study's report from its finished jobs, and return what to print.

    If a distribution check fails, the report lacks only that check's columns.
    """
    checks: dict[str, dict[str, Any] | None] = {}
    runs, warnings = [], []
    for job in jobs:
        data_key = _data_key(job)
        if _arm(job) == "synthetic" and job.config["study"].get("features") and data_key not in checks:
            try:
                checks[data_key] = _check_pairs(job, jobs, root)
            except (UserError, Crashed) as error:
                checks[data_key] = None
                warnings.append(f"The distribution check failed, and resume=true tries it again. {error}")
        run = Run.load(job.folder.path)
        runs.append(ArmRun(_arm(job), _train_domain(job), _variant(job), run, checks.get(data_key)))
    return write_study(root, study_cases(runs), warnings)
