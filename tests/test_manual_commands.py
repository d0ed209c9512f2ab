"""Every command of the manual runs, with small local stand-ins for its data, its weights and its GPUs."""

import shutil

import numpy as np
import pytest

from segharness.data.coralscapes import LABELS as REEF_LABELS
from segharness.data.loveda import LoveDA
from segharness.demo.landcover import draw_landcover, draw_synthetic_pairs
from segharness.demo.mushrooms import draw_real_beds, draw_synthetic_beds
from tests.helpers import run, save
from tests.manual import PAGES, commands
from tests.models.tiny import save_dinov2, save_segformer
from tests.parquet import write_parquet

pytestmark = pytest.mark.slow

# The commands of these pages build on files of their own, and have their own tests.
OWN_FILES = (
    "robustness",
    "extend",
    "exports",
    "scenes",
    "benchmarks",
    "audit",
    "checkpoint",
    "sam",
    "python",
    "own-loss",
)
OWN_FILES += ("tables-and-figures",)
OWN_FILES += ("predict",)
MANUAL = [page for page in PAGES if "examples" not in page.parts]
COMMANDS = [(page.stem, own) for page in MANUAL if page.stem not in OWN_FILES for own in commands(page)]
ONE_STEP = ["trainer.max_steps=1", "batch_size=2", "logger=none"]
ENCODER = ["model.pretrained=false", "model.encoder=tu-test_resnet"]
MASK_RCNN = ["model=maskrcnn_small", "model.pretrained=false", "model.min_size=32", "model.proposals=10"]
MASK_RCNN += ["model.max_detections=10", "model.encoder=test_resnet"]


@pytest.fixture(scope="module")
def files(tmp_path_factory, reef):
    root = tmp_path_factory.mktemp("manual")
    (root / "coralscapes").symlink_to(reef)
    draw_landcover(root / "loveda", tiles=(4, 2, 1), size=32)
    draw_synthetic_pairs(root / "pairs", count=8, size=32)
    draw_synthetic_beds(root / "synwbm", count=5, size=48)
    draw_real_beds(root / "m18k", count=5, size=(48, 64))
    draw_real_beds(root / "white_only", count=2, size=(48, 64))
    (root / "mushroom_field").symlink_to(root / "white_only/test")
    for number, mask in enumerate(np.random.default_rng(0).integers(2, size=(5, 32, 32))):
        save(root / f"masks/{number}.png", mask)
        save(root / f"images/{number}.png", mask * 200)
    write_parquet(root / "hub/test.parquet", image=[root / "images/0.png"], mask=[root / "masks/0.png"])
    (root / "results.json").write_text("[]")
    save_dinov2(root / "dinov2")
    for dataset, classes in [("coralscapes", REEF_LABELS.outputs), ("loveda", LoveDA.labels.names), ("hub", None)]:
        save_segformer(root / f"segformer-{dataset}", classes or ["road", "water"])
    folder = ["dataset=folder", f"dataset.images={root / 'images'}", f"dataset.masks={root / 'masks'}"]
    for dataset, job in {
        "folder": [*folder, "dataset.classes=[road,water,forest]", "model=unet", *ENCODER],
        "loveda": ["dataset=loveda", f"dataset.root={root / 'loveda'}", "model=unet", *ENCODER],
        "m18k": ["dataset=synwbm", f"dataset.root={root / 'synwbm'}", *MASK_RCNN],
    }.items():
        run("train", *job, *ONE_STEP, "num_workers=0", f"output_dir={root / f'run-{dataset}'}").ok()
    coco = [f"dataset.annotations={root / 'm18k/test/_annotations.coco.json'}", f"model.path={root / 'results.json'}"]
    run("evaluate", "dataset=coco", "model=predictions", *coco, f"output_dir={root / 'run-coco'}").ok()
    reef_model = ["model=segformer", f"model.weights={root / 'segformer-coralscapes'}", "inference=whole"]
    reef_job = ["dataset=coralscapes", f"dataset.root={reef}", *reef_model, "num_workers=0", "examples=0"]
    run("evaluate", *reef_job, f"output_dir={root / 'run-coralscapes'}").ok()
    return root


def stand_ins(command, given, files):
    """The overrides that replace placeholders, downloads and GPUs."""
    experiment = given.get("experiment", "")
    dataset = given.get("dataset") or {"m": "synwbm", "c": "coralscapes", "l": "loveda"}[experiment[0]]
    model = given.get("model") or ("maskrcnn" if dataset == "synwbm" else "segformer")
    places = {"dataset.synthetic.root": "pairs", "dataset.annotations": "m18k/test/_annotations.coco.json"}
    places |= {"dataset.real": "images", "dataset.generated": "masks", "dataset.real.root": "m18k"}
    places |= {"model.path": "results.json" if dataset == "coco" else "masks"}
    places |= dict.fromkeys(["model.weights", "judge.weights"], f"run-{dataset}/checkpoints/best.ckpt")
    places |= {key: key.split(".")[-1] for key in given if key.endswith((".images", ".masks"))}
    places |= {key: key.split(".")[1] for key in given if key.startswith("eval.")}
    chosen = {key: place for key, place in places.items() if key in given}
    if dataset not in ("folder", "image_sets"):
        chosen["dataset.root"] = "m18k/test" if dataset == "coco" else dataset
    if "dataset@dataset.generated" in given:
        chosen["dataset.generated.root"] = "synwbm"
    extra = ["trainer.devices=1", "trainer.accelerator=cpu", "num_workers=0", "examples=0"]
    if dataset == "image_sets" or command == "distribution":
        chosen["model.weights"], extra = "dinov2", [*extra, "model=dinov2_features"]
    elif experiment == "loveda_synthetic":
        extra += [*ENCODER, "model=unet", "seed=0", "dataset.train_domain=urban", "study.features=null"]
    elif model == "segformer":
        chosen["model.weights"] = f"segformer-{dataset}"
        extra += ["inference=whole"]
    elif model.startswith("maskrcnn"):
        extra += MASK_RCNN
    elif model not in ("predictions", "checkpoint"):
        extra += ENCODER
    extra += ONE_STEP if command == "train" else []
    return {**{key: files / place for key, place in chosen.items()}, **dict(own.split("=") for own in extra)}


@pytest.mark.parametrize(("page", "command"), COMMANDS, ids=[f"{page}-{own[0]}" for page, own in COMMANDS])
def test_a_command_of_the_manual_runs(page, command, files, tmp_path, monkeypatch, jobs_in_this_process):
    monkeypatch.chdir(tmp_path)
    name, *arguments = command
    if name in ("compare", "report", "rescore"):
        is_semantic = any(word.startswith("dataset.") for word in arguments)
        shutil.copytree(files / ("run-coralscapes" if is_semantic else "run-coco"), "RUN")
        if arguments[0] in ("SWEEP", "runs/grid"):
            saved = [f"dataset.masks={files / 'masks'}", f"model.path={files / 'masks'}", "dataset.classes=[a,b]"]
            job = ["dataset=folder", "model=predictions", *saved, "model.resize=false,true", "num_workers=0"]
            run("evaluate", "-m", *job, f"output_dir={arguments[0]}").ok()
        run(name, *({"BASELINE": files / "run-coco", "RUN...": "RUN"}.get(word, word) for word in arguments)).ok()
    else:
        flags = [word for word in arguments if word.startswith("-")]
        given = dict(word.split("=", 1) for word in arguments if word not in flags)
        if "hydra/launcher" in given:
            # Only a cluster could run it, but its keys can be checked.
            single = [f"{key}={value}" for key, value in given.items() if key != "seed"]
            assert "SlurmLauncher" in run(name, *single, "--cfg", "hydra").ok().out
            return
        given |= stand_ins(name, given, files) | ({"seed": 1} if "seed" in given else {})
        run(name, *flags, *(f"{key}={value}" for key, value in given.items())).ok()
    assert list(tmp_path.rglob("report.html"))
