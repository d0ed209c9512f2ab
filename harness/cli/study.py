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
_DESIGN = ("arm", "seed", "dataset.train_domain")


def check_study(config: Config) -> None:
    """Before a job trains, so that no arm is spent on a study that cannot be concluded."""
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
    rest = [f"{key}={value}" for key, value in job.swept.items() if key not in (*_DESIGN, "model")]
    return " ".join([job.model_name, *rest])


def _distribution_job(job: Job, judge: Job | None, folder: Path) -> Job:
    """The job's own data and devices, with the study's extractor. A user's own model class cannot be rebuilt."""
    study, common = job.config["study"], shipped_config(".", "common")
    config: Config = {**common, **shipped_config(".", "distribution")}
    config = {key: value for key, value in config.items() if key not in ("defaults", "hydra")}
    config |= {key: job.config[key] for key in ("limits", "num_workers")}
    # The sweep notes its jobs in JSON, which has turned integer keys into text.
    config["dataset"] = yaml.safe_load(read_text(job.folder.config_file))["dataset"]
    config |= {"output_dir": str(folder), "trainer": {key: job.config["trainer"][key] for key in common["trainer"]}}
    config["trainer"] |= {"precision": "32-true", "tf32": False, "num_nodes": 1}
    config["model"] |= shipped_config("model", study["features"])
    config["model"]["weights"] = study.get("features_weights") or config["model"]["weights"]
    config["judge"] |= shipped_config("model", "checkpoint")
    if judge is not None and judge.config["model"]["_target_"].startswith("segharness.models."):
        config["judge"]["weights"] = str(judge.folder.checkpoints / "best.ckpt")
    return replace(job, command="distribution", config=config, choices={"model": study["features"]})


def _check_pairs(job: Job, jobs: Sequence[Job], root: Path) -> dict[str, Any]:
    """Judged by the first model that saw only the real images of the same domain."""
    settings = digest(_data_key(job), str(job.config["study"]))[:6]
    folder = root / "distribution" / f"{slug(_train_domain(job))}-{settings}"
    if not (folder / FILE).is_file():
        if launched_as_rank():
            raise UserError("It starts processes of its own, so run it without torchrun or srun.")
        note(f"\nChecking the synthetic pairs: {folder}")
        judge = next((one for one in jobs if _arm(one) == "real" and _train_domain(one) == _train_domain(job)), None)
        check = _distribution_job(job, judge, folder)
        supervise(check, local_processes(check))
    return read_distribution(folder)


def conclude_study(root: Path, jobs: Sequence[Job]) -> list[Table | str]:
    """`jobs` are those that finished. A check that fails costs only its own columns. Returns what to show."""
    checks: dict[str, dict[str, Any] | None] = {}
    runs, warnings = [], []
    for job in jobs:
        data = _data_key(job)
        if _arm(job) == "synthetic" and job.config["study"].get("features") and data not in checks:
            try:
                checks[data] = _check_pairs(job, jobs, root)
            except (UserError, Crashed) as error:
                checks[data] = None
                warnings.append(f"The distribution check failed, and resume=true tries it again. {error}")
        run = Run.load(job.folder.path)
        runs.append(ArmRun(_arm(job), _train_domain(job), _variant(job), run, checks.get(data)))
    return write_study(root, study_cases(runs), warnings)
