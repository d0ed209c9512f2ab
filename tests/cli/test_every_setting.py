"""For each key of the shipped configs and each task, a changed value takes effect, is refused, or is warned of."""

import copy
import json

import numpy as np
import pytest
import torch
import yaml

from segharness import UserError
from segharness.cli.config.changed_settings import shipped_defaults
from segharness.cli.launch import entry as launch
from tests.cli.test_image_sets import FirstRow, noise, sets
from tests.helpers import results_of, run
from tests.scenes import PaintDetector, coco, entry, grid, paint, painter, saved
from tests.stubs import oracle_data, own_model

pytestmark = pytest.mark.slow

EVALUATION = {
    "dataset.split": "val",
    "dataset.limit": 1,
    "dataset.metadata": "{root}/metadata.csv",
    "dataset.group": "site",
    "dataset.clip_length": 2,
    "dataset.val_fraction": 0.5,
    "dataset.split_seed": 3,
    "dataset.white_level": 100,
    "dataset.palette": "index",
    "dataset.bands": "[2,1,3]",
    "dataset.rgb_bands": "[1]",
    "dataset.soft_edges": "ignore",
    "dataset.check_grids": False,
    "dataset.window": 8,
    "dataset.class_map": "{{c0: other}}",
    "dataset.exclude_from_mean": "[c0]",
    "model.weights": "{root}/absent.pt",
    "model.weights_key": "ema",
    "model.weights_prefix": "net.",
    "model.classes": "[c1,c0]",
    "model.class_map": "{{c0: c1}}",
    "model.trained_on": "elsewhere",
    "inference.mode": "tiled",
    "inference.window": 8,
    "inference.stride": 4,
    "inference.blend": "gaussian",
    "inference.size": "[8,8]",
    "inference.short_side": "16",
    "inference.max_side": "16",
    "inference.flip": True,
    "inference.scales": "[1,2]",
    "metrics.score_threshold": 0.95,
    "metrics.iou_threshold": 0.75,
    "metrics.max_detections": 1,
    "metrics.box_ap": True,
    "metrics.class_agnostic": True,
    "trainer.precision": "64-true",
    "trainer.tf32": True,
    "limits.pixels": 1,
    "batch_size": 3,
    "seed": 5,
    "save_predictions": True,
    "submission": True,
    "examples": 1,
    "compile": "absent",
    **{f"dataset.synthetic.{key}": "x" for key in ("root", "name", "domain", "config", "revision", "split")},
    **{f"dataset.synthetic.{key}": "x" for key in ("image_column", "mask_column", "domain_column")},
    **{f"dataset.synthetic.{key}": 1 for key in ("count", "ratio", "seed")},
    "dataset.synthetic.use": False,
    "dataset.synthetic.layout": "table",
}
TRAINING = {
    "batch_size": 3,
    "global_batch_size": 3,
    "max_batch_size": 1,
    "seed": 5,
    "trainer.max_steps": 3,
    "trainer.max_epochs": 3,
    "trainer.val_check_interval": 3,
    "trainer.check_val_every_n_epoch": 2,
    "trainer.accumulate_grad_batches": 2,
    "trainer.gradient_clip_val": 1e-9,
    "trainer.log_every_n_steps": 1,
    "trainer.sync_batchnorm": False,
    "trainer.find_unused_parameters": True,
    "optimizer.name": "SGD",
    "optimizer.lr": 0.5,
    "optimizer.weight_decay": 5,
    "optimizer.momentum": 0.1,
    "optimizer.backbone_lr_factor": 3,
    "schedule.name": "constant",
    "schedule.power": 3,
    "schedule.warmup": 0.9,
    "loss.cross_entropy": 1e-9,
    "loss.dice": 1,
    "loss.focal": 1,
    "loss.focal_gamma": 4,
    "loss.lovasz": 1,
    "loss.aux_weight": 1,
    "ema.decay": 0.5,
    "loss.class_weights": "[1,9]",
    "augment.resize": "[8,8]",
    "augment.scale": "[2,2]",
    "augment.rotation": 40,
    "augment.crop": 8,
    "augment.flip": False,
    "augment.vertical_flip": True,
    "augment.colour": 0.9,
    "sampling.rare_classes": True,
    "sampling.temperature": 5,
    "freeze_backbone": True,
    "lora.rank": 2,
    "lora.alpha": 8,
    "lora.dropout": 0.5,
    "lora.bias": "all",
    "select_by": "absent",
    "eval_split": "val",
    "eval_datasets": "[absent]",
}
# These decide where and how fast a job runs, or what is refused, and have tests of their own.
ABOUT_THE_PROCESS = {
    "model.family",  # A model's config states it, to choose the default protocol and recipe.
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.deterministic", "num_workers"),
    *("output_dir", "resume", "checkpoint_minutes", "model.allow_untrained", "dataset.check_bands"),
    *("limits.classes", "limits.instances", "limits.text_bytes", "limits.json_depth", "trainer.fast_kernels"),
}


class Trainable(PaintDetector):
    """The least that an instance model needs to be trained. Its loss depends on each pixel's place."""

    lora_targets = ("0",)

    def __init__(self):
        super().__init__()
        self.backbone, self.head = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3, padding=1)), torch.nn.Conv2d(2, 1, 1)

    def loss(self, images, targets):
        errors = [
            self.head(self.backbone(image)) - target["masks"].any(0).float()
            for image, target in zip(images, targets, strict=True)
        ]
        return sum(error.square().mean() for error in errors)


def semantic(root, live):
    masks = [np.random.default_rng(seed).random((16, 16)) < seed / 8 for seed in range(1, 5)]
    data = oracle_data(root, masks, masks)
    (root / "metadata.csv").write_text("id,site\n" + "".join(f"{n},s{n % 2}\n" for n in range(4)))
    return [*data, *(own_model("Oracle") if live else ["model=predictions", f"model.path={root / 'masks'}"])]


def instance(root, live):
    objects = {image: grid(image, size=(16, 16)) for image in (1, 2, 3, 4)}
    content = coco([entry(m, image) for image, masks in objects.items() for m in masks], tuple(objects), size=(16, 16))
    for image, masks in objects.items():
        paint(root / "images" / f"bed{image}.png", masks, size=(16, 16))
    (root / "metadata.csv").write_text("id,site\n" + "".join(f"bed{n},s{n % 2}\n" for n in objects))
    job = [*saved(root, content)[:-1], f"dataset.root={root / 'images'}"]
    return [*job[:2], job[-1], *painter(root)] if live else job


def image_sets(root, live):
    (root / "metadata.csv").write_text("id,site\n" + "".join(f"{n},s{n % 2}\n" for n in range(4)))
    return [*sets(root, noise(4), noise(4, seed=1)), f"model._target_={FirstRow.__module__}.FirstRow", "num_workers=0"]


def outcome_of(folder):
    """What a run did, without the places where a setting is merely written down."""
    results = results_of(folder)
    provenance = {key: results["provenance"][key] for key in ("batch_size", "weights_hash")}
    written_down = ("provenance", "warnings", "warning_codes", "training")
    scores = {key: value for key, value in results.items() if key not in written_down}
    files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
    logged = [path.read_text() for path in folder.glob("logs/csv/**/metrics.csv")]
    seed = torch.initial_seed() if "precision" in results["protocol"] else None
    return json.dumps([scores, provenance, files, logged, seed], sort_keys=True)


@pytest.fixture
def misjudged_keys(tmp_path, monkeypatch):
    """Gives the keys that change nothing and draw no warning, and those that are warned of and do change something."""
    monkeypatch.setattr("segharness.cli.jobs.session.write_report", lambda folder: None)

    def attempt(job, name, changes):
        job = copy.deepcopy(job)
        for key, value in {**changes, "output_dir": f"{{root}}/{name}"}.items():
            *groups, last = key.split(".")
            section = job.config
            for group in groups:
                section = section[group]
            section[last] = yaml.safe_load(value.format(root=tmp_path)) if isinstance(value, str) else value
        launch.run_here(job)
        return outcome_of(tmp_path / name), results_of(tmp_path / name)["warnings"]

    def misjudged(command, overrides, changes):
        # Composing a config costs more than these runs, so it is done once.
        jobs = []
        with monkeypatch.context() as patch:
            patch.setattr(launch, "run_here", jobs.append)
            run(command, *overrides, "examples=0", f"output_dir={tmp_path / 'composed'}").ok()
        unchanged, _ = attempt(jobs[0], "unchanged", {})
        synthetic = {key: value for key, value in changes.items() if key.startswith("dataset.synthetic.")}
        trials = [{key: value} for key, value in changes.items() if key not in synthetic] + [synthetic]
        silent, wrongly_warned = [], []
        for number, trial in enumerate(filter(None, trials)):
            try:
                outcome, warnings = attempt(jobs[0], f"run{number}", trial)
            except UserError:
                continue
            for key in trial:
                warned = any(text.startswith(key) and "no effect" in text for text in warnings)
                if outcome == unchanged and not warned:
                    silent.append(key)
                if outcome != unchanged and warned:
                    wrongly_warned.append(key)
        return [f"silent: {key}" for key in silent] + [f"wrongly warned of: {key}" for key in wrongly_warned]

    return misjudged


ABOUT_CLASS_MASKS = ["dataset.palette", "dataset.soft_edges"]


def test_every_shipped_key_is_tried():
    assert shipped_defaults("evaluate").keys() - ABOUT_THE_PROCESS == EVALUATION.keys()
    assert shipped_defaults("train").keys() - ABOUT_THE_PROCESS == EVALUATION.keys() | TRAINING.keys()


@pytest.mark.parametrize(
    ("task", "live"), [(semantic, True), (semantic, False), (instance, True), (instance, False), (image_sets, True)]
)
def test_no_setting_of_an_evaluation_is_silently_ignored(tmp_path, misjudged_keys, task, live):
    # A result notes these as given, and says that they did nothing.
    only_noted = {
        semantic: [],
        instance: ABOUT_CLASS_MASKS,
        image_sets: [*ABOUT_CLASS_MASKS, "dataset.check_grids", "model.trained_on"],
    }[task]
    misjudged = misjudged_keys("evaluate", task(tmp_path, live), EVALUATION)
    assert misjudged == [f"wrongly warned of: {key}" for key in only_noted]


@pytest.mark.parametrize(
    ("task", "model"), [(semantic, "tests.stubs.Small"), (instance, "tests.cli.test_every_setting.Trainable")]
)
def test_no_setting_of_a_training_is_silently_ignored(tmp_path, misjudged_keys, task, model):
    dataset, *keys = (word for word in task(tmp_path, False) if word.startswith("dataset"))
    files = [key for key in keys if not key.startswith("dataset.classes")]
    splits = [key.replace("dataset.", f"dataset.{split}.", 1) for key in files for split in ("train", "val", "test")]
    recipe = ["+recipe.global_batch_size=2", "+recipe.trainer.max_epochs=2", "+recipe.augment.crop=12", "logger=csv"]
    job = [dataset, *set(keys) - set(files), *splits, f"+model._target_={model}", *recipe, "num_workers=0"]
    assert misjudged_keys("train", job, TRAINING) == []
