"""A task from outside gets all that the built-in ones have, and the package treats none by its name."""

import ast

import numpy as np
import pytest
from scipy import stats

from segharness.tasks.registry import TASKS
from tests.helpers import CHECKOUT, evaluate, finish, records_of, results_of, run, save, spawn
from tests.results.runs import compared

IMAGES = 12
BUILT_IN = {"semantic", "instance", "image_sets"}


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    """The overrides, a finished run, and each image's mean absolute error."""
    root, random, errors = tmp_path_factory.mktemp("rooms"), np.random.default_rng(0), []
    for number in range(IMAGES):
        depth = number + random.uniform(1, 4, (4, 4))
        save(root / f"{number}.png", np.full((4, 4), number))
        np.save(root / f"{number}.npy", depth)
        errors.append(np.mean(depth - number))
    job = ["+dataset._target_=tests.tasks.depth.DepthMaps", f"+dataset.root={root}", "num_workers=0"]
    job += ["+model._target_=tests.tasks.depth.RedIsDepth"]
    evaluate(root / "run", *job)
    return job, root / "run", np.array(errors)


def test_it_gets_slices_intervals_and_a_report(rooms):
    _, folder, errors = rooms
    results = results_of(folder)
    assert results["metrics"] == {"mae": pytest.approx(errors.mean())}
    assert results["slices"]["floor"]["1"]["metrics"]["mae"] == pytest.approx(errors[1::2].mean())
    interval, expected = results["intervals"]["mae"], stats.ttest_1samp(errors, 0).confidence_interval()
    assert (interval["low"], interval["high"]) == pytest.approx(expected, abs=0.02)
    assert results["warning_codes"] == ["small_sample"]
    page = (folder / "report.html").read_text()
    assert "MAE, m" in page
    assert f"{errors.mean():.2f}" in page


def test_it_resumes_on_two_ranks(rooms, tmp_path, forked_ranks, capfd):
    job, whole, _ = rooms
    (tmp_path / "stop").touch()
    job = [*job, "+model.stop_on=5", f"+model.only_if={tmp_path / 'stop'}"]
    assert run("evaluate", *job, f"output_dir={tmp_path / 'run'}").status == 130
    (tmp_path / "stop").unlink()
    results = evaluate(tmp_path / "run", *job, "resume=true", "trainer.devices=2", "trainer.accelerator=cpu")
    assert f"5 of {IMAGES} images" in capfd.readouterr().err
    assert results["provenance"]["devices"]["processes"] == 2
    assert records_of(tmp_path / "run") == records_of(whole)


def test_compare_knows_that_lower_is_better(rooms, tmp_path):
    job, baseline, _ = rooms
    evaluate(tmp_path / "nearer", *job, "+model.offset=1.0")
    content, printed = compared(tmp_path, baseline, tmp_path / "nearer")
    (comparison,) = content["comparisons"]
    assert comparison["delta"] == pytest.approx(-1)
    assert comparison["p_value"] < 0.01
    assert "better" in printed.splitlines()[-1]


@pytest.mark.slow
def test_another_process_reads_its_runs_only_when_told_what_to_import(rooms):
    finish(spawn("report", rooms[1], cwd=CHECKOUT)).refused("There is no task depth", "--import MODULE")
    finish(spawn("--import", "tests.tasks.depth", "report", rooms[1], cwd=CHECKOUT)).ok()


def source_trees():
    for path in sorted([*(CHECKOUT / "harness").rglob("*.py"), *(CHECKOUT / "models").rglob("*.py")]):
        yield path.relative_to(CHECKOUT).as_posix(), ast.parse(path.read_text(encoding="utf-8"))


def test_only_tasks_and_datasets_compare_a_task_s_name():
    assert TASKS.keys() >= BUILT_IN
    comparing = {
        name
        for name, tree in source_trees()
        for comparison in ast.walk(tree)
        if isinstance(comparison, ast.Compare | ast.MatchValue)
        and any(isinstance(node, ast.Constant) and node.value in BUILT_IN for node in ast.walk(comparison))
    }
    assert {name for name in comparing if not name.startswith("harness/tasks/")} == {"harness/data/base.py"}


def test_only_the_public_names_extras_and_the_user_s_own_modules_are_imported_by_a_computed_name():
    importing = {
        name
        for name, tree in source_trees()
        for call in ast.walk(tree)
        if isinstance(call, ast.Call)
        and ast.unparse(call.func).endswith(("import_module", "__import__"))
        and not isinstance(call.args[0], ast.Constant)
    }
    users_modules = {"harness/cli/main.py", "models/module.py"}
    assert importing == {"harness/__init__.py", "models/onnx_runtime.py", *users_modules}
