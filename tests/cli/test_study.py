import json
import shutil

import numpy as np
import pytest
import yaml

from segharness.cli import study
from segharness.cli.launch import entry as launch
from segharness.cli.launch.sweep import Sweep
from segharness.demo.landcover import draw_landcover, draw_synthetic_pairs
from segharness.results.run import Run
from segharness.workflows.synthetic.study import ArmRun, Case, study_cases
from segharness.workflows.synthetic.study_report import _distribution_sentences
from tests.helpers import records_of, results_of, run
from tests.latex import compile_fragments

ARMS = ("real", "oversampled", "synthetic")

pytestmark = [pytest.mark.slow, pytest.mark.slow]


def sweep(root, folder, *overrides):
    """The real sweep, but with each job in this process."""
    data = [f"dataset.root={root / 'real'}", f"dataset.synthetic.root={root / 'pairs'}", "augment.crop=32"]
    small = ["hydra.launcher.n_jobs=1", "trainer.max_steps=3", "global_batch_size=4", "examples=0", "seed=0"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sweep, "_in_own_processes", lambda _, job: launch.run_here(job))
        patch.setattr(study, "supervise", lambda job, _: launch.run_here(job))
        return run("train", "experiment=demo_loveda", *data, *small, *overrides, f"output_dir={folder}")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    root = tmp_path_factory.mktemp("study")
    draw_landcover(root / "real", tiles=(8, 5, 0), size=32)
    draw_synthetic_pairs(root / "pairs", count=16, size=32)
    config = Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, patch_size=56)
    Dinov2Model(config).save_pretrained(root / "dinov2")
    sweep(root, root / "sweep", "dataset.train_domain=all,urban", f"study.features_weights={root / 'dinov2'}").ok()
    return root


def job(root, arm, domain="urban"):
    return root / f"sweep/arm-{arm}_dataset.train_domain-{domain}_seed-0"


def cases(folder):
    return {case["scenario"]: case for case in json.loads((folder / "study.json").read_text())["cases"]}


def test_the_arms_differ_in_their_data_and_not_in_their_steps_or_validation(root):
    training = [results_of(job(root, arm))["training"] for arm in ARMS]
    assert [(one["steps"], one["train_images"], one["validation_images"]) for one in training] == [(3, 8, 5)] * 3
    assert [one["synthetic_images"] for one in training] == [0, 0, 4]
    assert [one["settings"]["sampling"]["rare_classes"] for one in training] == [False, True, False]
    assert len({str(results_of(job(root, arm))["frequency_groups"]) for arm in ARMS}) == 1


def test_a_checkpoint_carries_its_domain_and_its_ranking_to_a_later_evaluation(root, tmp_path):
    model = ["model=checkpoint", f"model.weights={job(root, 'synthetic') / 'checkpoints/best.ckpt'}", "num_workers=0"]
    run("evaluate", "dataset=loveda", f"dataset.root={root / 'real'}", *model, f"output_dir={tmp_path}").ok()
    labels = [own["label"] for own in results_of(tmp_path)["slices"]["domain"].values()]
    assert labels == ["Urban to Rural (cross-domain)", "Urban (in-domain)"]
    pixels = [results_of(path)["protocol"]["train_pixels"] for path in (tmp_path, job(root, "real"))]
    assert pixels[0] == pixels[1] != results_of(job(root, "real", "all"))["protocol"]["train_pixels"]


def test_cross_domain_differences_are_of_the_target_domain_alone(root):
    def rural_iou(arm):
        matrix = np.zeros((8, 8))
        for record in records_of(job(root, arm)):
            for truth, predicted, pixels in record["confusion"] * (record["tags"]["domain"] == "rural"):
                matrix[truth, predicted] += pixels * (truth < 7)
        with np.errstate(invalid="ignore"):
            return (np.diag(matrix) / (matrix.sum(0) + matrix.sum(1) - np.diag(matrix)))[:7]

    found = cases(root / "sweep")
    assert {name: case["num_samples"] for name, case in found.items()} == {"Both domains": 10, "Urban to Rural": 5}
    rows = {(r["arm"], r["baseline"], r["name"] or r["metric"]): r for r in found["Urban to Rural"]["differences"]}
    for arm, baseline in [("oversampled", "real"), ("synthetic", "real"), ("synthetic", "oversampled")]:
        ours, theirs = rural_iou(arm), rural_iou(baseline)
        assert rows[arm, baseline, "miou"]["delta"] == pytest.approx(np.nanmean(ours) - np.nanmean(theirs))
        assert rows[arm, baseline, "agriculture"]["delta"] == pytest.approx(ours[6] - theirs[6])
        assert (arm, baseline, "miou_tail") in rows


def test_the_report_sets_the_distances_beside_the_gain(root):
    distance = cases(root / "sweep")["Urban to Rural"]["distribution"]["images"]["metrics"]["fid"]
    for name in ("report.html", "study.md", "study.tex"):
        text = (root / "sweep" / name).read_text()
        for words in (f"{distance:.2f}", "FD-DINOv2", "Neither distance predicts", "one seed", "data is generated"):
            assert words in text
    (check,) = (root / "sweep/distribution").glob("*urban*/distribution.json")
    assert json.loads(check.read_text())["provenance"]["judge"]["weights"].startswith(str(job(root, "real")))


def test_the_studys_latex_fits_a_two_column_page(root, tmp_path, missing):
    compile_fragments([root / "sweep/study.tex"], tmp_path, missing, packages="booktabs")


def test_an_export_has_the_studys_plots_and_says_how_its_table_differs(root, tmp_path, monkeypatch):
    monkeypatch.setattr("segharness.analysis.export.files.figures_of", lambda *_: [])
    run("export", root / "sweep", "--only", "figures", "table", "--scores", "miou", "--output-dir", tmp_path).ok()
    plots = sorted(file.name for file in (tmp_path / "figures").glob("*.pdf"))
    assert [name.split("-")[:2] for name in plots] == [["gains", "both"], ["gains", "urban"]]
    assert "scores on the whole split" in (tmp_path / "table.md").read_text(encoding="utf-8")


def test_a_failed_check_and_a_missing_arm_still_end_in_a_table_that_says_so(root, tmp_path):
    folder = tmp_path / "sweep"
    for arm in ("real", "synthetic"):
        shutil.copytree(job(root, arm), folder / job(root, arm).name)
    overrides = ["dataset.train_domain=urban", "arm=real,synthetic", f"study.features_weights={tmp_path / 'none.pt'}"]
    outcome = sweep(root, folder, *overrides, "resume=true").ok()
    assert "The distribution check failed" in outcome.out
    assert "no run of the arm oversampled" in outcome.out
    assert cases(folder)["Urban to Rural"]["distribution"] is None


def test_a_seed_that_is_added_later_joins_the_study_of_the_earlier_runs(root, tmp_path):
    folder = shutil.copytree(root / "sweep", tmp_path / "sweep")
    sweep(root, folder, "dataset.train_domain=urban", "arm=real", "seed=1", "resume=true").ok()
    seeds = {name: [len(case["arms"][arm]["runs"]) for arm in ARMS] for name, case in cases(folder).items()}
    assert seeds == {"Both domains": [1, 1, 1], "Urban to Rural": [2, 1, 1]}
    assert cases(folder)["Urban to Rural"]["distribution"] == cases(root / "sweep")["Urban to Rural"]["distribution"]


def test_a_sweep_of_distribution_checks_ends_in_a_table(root, tmp_path, jobs_in_this_process):
    data = ["dataset=loveda", f"dataset.root={root / 'real'}", f"dataset.synthetic.root={root / 'pairs'}"]
    model = ["model=dinov2_features", f"model.weights={root / 'dinov2'}", "num_workers=0", "examples=0"]
    run("distribution", "--multirun", *data, *model, f"output_dir={tmp_path}").ok()
    (row,) = json.loads((tmp_path / "sweep.json").read_text())["runs"]
    check = json.loads((tmp_path / row["run"] / "distribution.json").read_text())
    assert row["metrics"]["fid"] == check["all"]["images"]["metrics"]["fid"] > 0


def test_a_study_without_its_pairs_trains_nothing(root, tmp_path):
    sweep(root, tmp_path, "dataset.train_domain=all", f"dataset.synthetic.root={tmp_path}/none").refused("not a folder")
    assert not list(tmp_path.rglob("*.ckpt"))


@pytest.mark.parametrize("arm", ARMS)
def test_in_the_full_study_only_one_arm_gets_the_pairs_whatever_is_asked_of_them(arm):
    outcome = run("train", "experiment=loveda_synthetic", f"arm={arm}", "dataset.synthetic.ratio=2", "--cfg", "job")
    assert yaml.safe_load(outcome.ok().out)["dataset"]["synthetic"]["use"] == (arm == "synthetic")


@pytest.mark.parametrize(
    ("rural", "words"),
    [
        ({"relation": "cross_domain"}, None),
        ({"relation": "in_domain", "label": "Rural (in-domain)"}, "not wholly unseen"),
        ({}, "may have seen the target domain"),
    ],
)
def test_starting_weights_that_saw_the_target_domain_are_said(root, rural, words):
    runs = [ArmRun(arm, "urban", "unet", Run.load(job(root, arm))) for arm in ARMS]
    for one in runs:
        one.run.slices["domain"]["rural"] = rural
    said = [warning for warning in study_cases(runs)[0].warnings if "target domain" in warning]
    assert [words in warning for warning in said] == [True] * bool(words)


def test_a_check_that_passed_names_its_scenario():
    passed = Case("Urban to Rural", "unet", {}, {"intended": [], "findings": [], "passed": True})
    assert _distribution_sentences([passed]) == ["Urban to Rural: no unintended shift was found."]
