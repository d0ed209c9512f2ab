"""What users see of release 0.1's stored runs changes only on purpose, and what its configs named can be imported.

Change a file in pinned/ only together with the behaviour that it shows.
"""

import html
import json
import re
import shutil

import pytest
from hydra.utils import get_object

import segharness
from segharness.analysis.run_summary import print_results
from segharness.files import to_json_types
from segharness.scores import intervals, jackknife
from segharness.tasks.scoring import summarise
from tests.helpers import CHECKOUT, run

PINNED = CHECKOUT / "tests/pinned"
TASKS = ["semantic", "instance", "image_sets"]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(CHECKOUT / "tests/stored/v1", tmp_path / "stored"))
    return tmp_path / "stored"


def assert_pinned(name, text):
    assert text == (PINNED / f"{name}.txt").read_text(encoding="utf-8")


def content_of(page):
    """A page's words, with a mark for each picture. The pixels depend on the versions of Pillow and matplotlib."""
    body = re.sub(r"<(style|script)\b.*?</\1>", "", page.read_text(encoding="utf-8"), flags=re.S)
    body = re.sub(r"<img\b[^>]*>", "[picture]", body)
    rows = re.split(r"</(?:tr|p|h\d|li|dd|figure|title)>", body)
    lines = (" ".join(html.unescape(re.sub(r"<[^>]*>", " ", row)).split()) for row in rows)
    return "".join(f"{line}\n" for line in lines if line)


def assert_holds(now, before, key=""):
    """Further keys are allowed."""
    if isinstance(before, dict):
        for name, value in before.items():
            assert_holds(now[name], value, f"{key}.{name}")
    elif isinstance(before, list):
        assert len(now) == len(before), key
        for one, other in zip(now, before, strict=True):
            assert_holds(one, other, key)
    else:
        assert now == (pytest.approx(before, rel=1e-6, abs=1e-9) if isinstance(before, float) else before), key


@pytest.mark.parametrize("task", TASKS)
def test_the_terminal_text_and_the_report(stored, capsys, task):
    print_results(segharness.load(task).results)
    assert_pinned(f"{task}-terminal", capsys.readouterr().out)
    run("report", task).ok()
    assert_pinned(f"{task}-report", content_of(stored / task / "report.html"))


@pytest.mark.parametrize("task", TASKS)
def test_the_records_give_every_stored_score(stored, task, monkeypatch):
    """The stored intervals are the plain jackknife's, so they are made again without the stretch."""
    monkeypatch.setattr(intervals, "stretched_reach", jackknife.student_reach)
    monkeypatch.setattr(intervals, "blocks_for", lambda images: jackknife.BLOCKS)
    monkeypatch.setattr(jackknife, "METHOD", "jackknife")
    opened = segharness.load(task)
    about_the_run = ("format_version", "num_samples", "partial", "exposure", "training", "protocol", "provenance")
    before = {key: value for key, value in opened.results.items() if key not in (*about_the_run, "warnings")}
    assert_holds(to_json_types(summarise(opened.records, opened.results["protocol"]).scores), before)


@pytest.mark.parametrize("task", ["semantic", "instance"])
def test_rescoring_renews_the_intervals_and_nothing_else(stored, task):
    run("rescore", task).ok()
    run("rescore", f"{task}-rescored", "output_dir=again").ok()
    before, renewed, again = map(segharness.load, [task, f"{task}-rescored", "again"])
    assert_holds(renewed.metrics, before.metrics)
    old, new = (opened.intervals[opened.results["headline"]] for opened in (before, renewed))
    assert new["method"] == f"stretched {old['method']}"
    assert new["low"] < old["low"] < old["high"] < new["high"]
    assert again.results["warnings"] == renewed.results["warnings"]


def test_rescoring_and_comparing(stored):
    assert_pinned("rescore", run("rescore", "instance", "metrics.score_threshold=0", "output_dir=lower").ok().out)
    assert_pinned("compare", run("compare", "instance", "lower", "--output-dir", "both").ok().out)
    assert_pinned("compare-report", content_of(stored / "both/report.html"))
    assert_pinned("compare-latex", (stored / "both/comparison.tex").read_text(encoding="utf-8"))
    assert_pinned("compare-sweep", run("compare", "sweep").ok().out)
    assert_holds(
        json.loads((stored / "both/comparison.json").read_text()), json.loads((PINNED / "compare.json").read_text())
    )


def test_every_name_in_a_released_config_or_page_can_be_imported():
    for name in (PINNED / "targets.txt").read_text().split():
        assert callable(get_object(name)), name
