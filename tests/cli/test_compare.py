import csv
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.simulated_runs import protocol, semantic_records
from segharness.analysis.run_summary import print_results
from segharness.analysis.sweeps import write_sweep
from segharness.labels import LabelSpace
from segharness.results.sweep_jobs import SweepJob
from tests.helpers import evaluate, records_of, results_of, run
from tests.results.runs import AWKWARD, compared, save_run, simulated


def last_line(text):
    return text.strip().splitlines()[-1]


@pytest.mark.parametrize("task", ["semantic", "instance"])
def test_a_run_against_itself_has_no_difference_and_p_of_one(tmp_path, task):
    (only,) = simulated(tmp_path, (0,), task, sites=3)
    found, out = compared(tmp_path, only, only)
    rows = [row for key in ("comparisons", "per_class", "slices") for row in found[key] if row["delta"] is not None]
    assert len(rows) > 15
    assert {(row["delta"], row["p_value"], row["p_holm"]) for row in rows} == {(0, 1, 1)}
    assert (rows[0]["metric"], rows[0]["low"], rows[0]["high"]) == (results_of(only)["headline"], 0, 0)
    assert "no evidence of a difference" in last_line(out)


def test_the_two_loveda_prediction_sets_are_called_no_different(tmp_path, shared_data):
    data = ["dataset=folder", f"dataset.masks={shared_data}/loveda/Val/Rural/masks_png", "dataset.ignore=0"]
    data += ["dataset.classes=[none,a,b,c,d,e,f,g]", "model=predictions", "num_workers=0", "examples=0"]
    for name in ("early", "final"):
        evaluate(tmp_path / name, *data, f"model.path={shared_data}/loveda_predictions/{name}")
    found, out = compared(tmp_path, tmp_path / "early", tmp_path / "final")
    first = found["comparisons"][0]
    assert (first["run"], first["metric"]) == (str(tmp_path / "final"), "miou")
    assert first["delta"] == pytest.approx(0.000265, abs=5e-7)
    assert first["low"] < 0 < first["high"]
    assert first["p_value"] > 0.5
    assert "no evidence of a difference" in last_line(out)


@pytest.mark.parametrize(("task", "metric"), [("semantic", "miou"), ("instance", "f1"), ("instance", "ap")])
def test_real_differences_are_found_and_corrected_over_the_runs(tmp_path, task, metric):
    runs = simulated(tmp_path, (0, 1.5, -1.5), task, images=60)
    found, out = compared(tmp_path, *runs, "--metric", metric)
    better, worse = (row for row in found["comparisons"] if row["family"] == "headline")
    scores = [results_of(folder)["metrics"][metric] for folder in runs]
    assert [better["delta"], worse["delta"]] == pytest.approx([scores[1] - scores[0], scores[2] - scores[0]])
    assert min(better["p_holm"], worse["p_holm"]) == 2 * min(better["p_value"], worse["p_value"])
    assert "b is better than a (" in out
    assert last_line(out).startswith("c is worse than a (")


def test_a_gain_at_one_site_is_claimed_only_on_these_sites(tmp_path):
    rules, (plain, skilled) = protocol("semantic", 4, "site"), semantic_records(0, 600, 4, (0, 3), sites=3)
    mixed = [skilled[i] if i % 3 == 0 else plain[i] for i in range(600)]
    a, b, c = (save_run(tmp_path / name, own, rules) for name, own in zip("abc", (plain, mixed, skilled), strict=True))
    found, out = compared(tmp_path, a, b)
    assert found["comparisons"][0]["groups_favouring"] == {"run": 1, "baseline": 0, "neither": 2}
    assert "Of 3 sites, b leads on 1, a on 0, and neither on 2." in out
    assert found["comparisons"][0]["group_low"] < 0 < found["comparisons"][0]["low"]
    assert [row["p_holm"] < 0.05 for row in found["slices"]] == [True, False, False]
    assert last_line(out).startswith("b is better than a on these sites")
    assert last_line(compared(tmp_path, a, c)[1]).startswith("c is better than a (")


def test_runs_are_paired_by_id_and_read_with_the_baselines_frequency_groups(tmp_path):
    rules, (records,) = protocol("semantic", 6), semantic_records(0, 20, 6)
    a = save_run(tmp_path / "a", records, rules, precision="32-true")
    b = save_run(tmp_path / "b", records[::-1], rules, precision="16-mixed", train_pixels=[1, 2, 3, 4, 5, 6])
    assert results_of(a)["metrics"]["miou_tail"] != results_of(b)["metrics"]["miou_tail"]
    found, out = compared(tmp_path, a, b)
    assert {(row["delta"], row["high"]) for row in found["comparisons"]} == {(0, 0)}
    assert 'number format ("32-true" against "16-mixed")' in out


def test_other_samples_truth_classes_or_tasks_are_refused(tmp_path):
    (a,) = simulated(tmp_path, (0,))
    rules, records = protocol("semantic", 6), records_of(a)
    relabelled = [{**records[0], "digests": {"truth": "other"}}, *records[1:]]
    renamed = save_run(tmp_path / "renamed", records, rules, labels=LabelSpace.of(list("uvwxyz")).describe())
    run("compare", a, save_run(tmp_path / "fewer", records[:-1], rules)).refused("different samples", "29")
    run("compare", a, save_run(tmp_path / "relabelled", relabelled, rules)).refused("different ground truth for 0")
    run("compare", a, renamed).refused("different classes")
    run("compare", a, *simulated(tmp_path / "other", (0,), "instance")).refused("different tasks")


def test_mistakes_on_the_command_line_are_named(tmp_path):
    a, b = simulated(tmp_path, (0, 0), images=6)
    run("compare", a).refused("two runs")
    run("compare", a, tmp_path / "missing").refused("missing", "results.json")
    run("compare", a, b, "--metric", "mIou").refused("Did you mean miou")
    run("compare", a, b, "output_dir=new").refused("Write --output-dir new")
    run("compare", a, b, "--jason", "x").refused("--jason")
    run("compare", a, b, "--json", a / "results.json").refused("never overwritten")
    run("compare", a, b, "--json", ".").refused("is a folder")
    run("compare", a, b, "--output-dir", a).refused("holds a run")
    assert "--latex" in run("compare", "--help").ok().out


def test_two_images_give_a_difference_but_no_interval(tmp_path):
    found, out = compared(tmp_path, *simulated(tmp_path, (0, 2), images=2))
    assert found["comparisons"][0]["delta"] > 0
    assert found["comparisons"][0]["low"] is None
    assert "as a test needs more than 2 images" in last_line(out)


def sweep(root, skills):
    """`skills` has a list for each setting, with an entry for each seed."""
    jobs = [{"model": name, "seed": str(seed)} for name, own in skills.items() for seed in range(len(own))]
    folders = simulated(root, [skill for own in skills.values() for skill in own], images=80)
    finished = [SweepJob(folder, job) for job, folder in zip(jobs, folders, strict=True)]
    write_sweep(root, [*finished, SweepJob(root / "x", {"model": "x", "seed": "0"}, "no")])
    return [results_of(folder)["metrics"]["miou"] for folder in folders]


def test_a_sweep_groups_its_seeds_and_warns_of_training_noise(tmp_path):
    scores = sweep(tmp_path, {"plain": (-0.1, 0, 0.1), "steady": (2, 2.1), "lucky": (-0.5, 2.5)})
    found, out = compared(tmp_path, tmp_path)
    spread = found["settings"][0]["metrics"]["miou"]
    assert [setting["name"] for setting in found["settings"]] == ["model=plain", "model=steady", "model=lucky"]
    assert [spread["mean"], spread["sd"]] == pytest.approx([np.mean(scores[:3]), np.std(scores[:3], ddof=1)])
    assert found["comparisons"][0]["delta"] == pytest.approx(np.mean(scores[3:5]) - np.mean(scores[:3]))
    assert "model=steady is better than model=plain" in out
    assert "other seeds could reverse that" in last_line(out)


def test_a_sweep_over_seeds_alone_gives_their_spread_and_a_report(tmp_path):
    scores = sweep(tmp_path, {"only": (0, 0.2, 0.4)})
    outcome = run("compare", tmp_path).ok()
    assert f"Over 3 seeds, mIoU has a mean of {100 * np.mean(scores):.2f}" in last_line(outcome.out)
    assert "1 of the jobs" in outcome.err
    assert (tmp_path / "comparison" / "report.html").is_file()


@pytest.mark.parametrize("whole", [True, False])
def test_published_rows_appear_only_beside_the_whole_benchmark_split(tmp_path, whole):
    found, out = compared(tmp_path, *simulated(tmp_path, (0, 0), dataset="coralscapes", benchmark=whole))
    rows = [line.split() for line in out.splitlines()]
    assert (["SegFormer", "B2", "published", "54.68", "80.90"] in rows) == whole
    assert [row["metrics"]["miou"] for row in found["published"][:1]] == [0.54682] * whole


def test_awkward_class_names_stay_text_in_every_format(tmp_path, monkeypatch, capsys):
    runs = simulated(tmp_path, (0, 1), classes=5, labels=LabelSpace.of(AWKWARD).describe())
    monkeypatch.chdir(tmp_path)
    print_results(results_of(runs[0]))
    for out in (capsys.readouterr().out, run("compare", *runs).ok().out):
        assert all(name in out for name in AWKWARD[:4])
        assert "\x1b" not in out
    (folder,) = (tmp_path / "runs").iterdir()
    with (folder / "comparison.csv").open(newline="") as file:
        assert [row["name"] for row in csv.DictReader(file) if row["family"] == "class"][:3] == [
            AWKWARD[0],
            "'=1+1",
            "a_b & c",
        ]
    assert r"a\_b \& c" in (folder / "comparison.tex").read_text()
    for name in ("comparison.tex", "comparison.md", "report.html"):
        assert AWKWARD[0] not in (folder / name).read_text()


@pytest.mark.slow
def test_compare_report_and_the_api_import_neither_torch_nor_scipy_stats(tmp_path):
    a, b = map(str, simulated(tmp_path, (0, 1)))
    c, d = map(str, simulated(tmp_path / "instances", (0, 1), "instance"))
    code = f"""
import sys, segharness
from segharness.cli.main import main
assert main(["--help"]) == main(["report", {a!r}]) == main(["report", {c!r}]) == main(["compare", {c!r}, {d!r}]) == 0
segharness.compare(segharness.load({a!r}), {b!r})
segharness.score([[[0, 1]]], [[[0, 1]]], ["a", "b"])
assert not {{"torch", "scipy.stats", "hydra"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_no_other_commands_results_are_replaced(tmp_path):
    a, b = simulated(tmp_path, (0, 0), images=6)
    for mark, target in [("study.json",) * 2, ("distribution.json",) * 2, ("run.json", "results.json")]:
        (folder := tmp_path / f"with-{mark}").mkdir()
        (folder / mark).write_text("{}")
        run("compare", a, b, "--json", folder / target).refused("never overwritten")
        run("compare", a, b, "--output-dir", folder).refused("holds a run")
        assert [(file.name, file.read_text()) for file in folder.iterdir()] == [(mark, "{}")]


def test_a_run_meets_a_sweep_on_its_own_samples_and_each_job_counts_once(tmp_path):
    root, jobs = tmp_path / "sweep", []
    rules, (*seeds, own) = protocol("semantic", 4), semantic_records(0, 12, 4, (0, 0.5, 1))
    for seed, records in enumerate(seeds):
        job = save_run(root / str(seed), records, rules)
        save_run(job / "again", records, rules)
        save_run(job / "other", records[:8], rules, dataset="other")
        jobs.append(SweepJob(job, {"seed": str(seed)}))
    write_sweep(root, jobs)
    assert [len(setting["runs"]) for setting in compared(tmp_path, root)[0]["settings"]] == [2, 2]
    lone = save_run(tmp_path / "lone", own[:8], rules, dataset="other")
    found, _ = compared(tmp_path, root, lone)
    assert found["settings"][0]["runs"] == [str(root / seed / "other") for seed in "01"]
    assert "Only its runs on other" in run("compare", lone, root, "--json", tmp_path / "c.json").ok().err


def test_a_run_that_ignores_classes_is_told_how_to_meet_one_that_does_not(tmp_path):
    (a,) = simulated(tmp_path, (0,), "instance", images=6)
    rules = protocol("instance", 1)
    b = save_run(tmp_path / "b", records_of(a), rules, metrics={**rules["metrics"], "class_agnostic": True})
    run("compare", a, b).refused("only one ignores classes", "segharness rescore")
