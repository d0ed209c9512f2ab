"""`metrics=cost` through the commands."""

import csv
import json

import numpy as np
import pytest

from segharness.analysis.cost_plots import cost_plots
from segharness.analysis.pairing import settings_to_compare
from tests.forks import Command, forked_rank
from tests.helpers import evaluate, records_of, results_of, run
from tests.latex import compile_fragments
from tests.stubs import oracle_data, own_model

PARAMETERS = 3 * 8 * 9 + 8 + 2 * 8 + 8 * 2 + 2
PER_PIXEL = 3 * 8 * 9 + 8 * 2
QUICK = ["metrics=cost", "metrics.extra.cost.images=2", "metrics.extra.cost.repeats=1", "examples=0"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    masks = np.random.default_rng(0).integers(0, 2, (6, 16, 24))
    return [*oracle_data(tmp_path_factory.mktemp("data"), masks, masks), *own_model("Small")]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, data):
    """Its jobs are forked processes, each of which warns that the result is partial."""
    folder = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("segharness.cli.launch.processes._start_rank", forked_rank)
        swept = ["inference.flip=false,true", "dataset.limit=5", f"output_dir={folder}"]
        outcome = Command("evaluate", "--multirun", *data, *QUICK, *swept).finish().ok()
    return folder, outcome


def test_a_sweep_has_cost_columns_and_says_each_warning_once(sweep):
    folder, outcome = sweep
    assert outcome.err.count("Warning: This is a partial result") == 1
    assert "MACs (G)" in outcome.out
    with (folder / "sweep.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["cost.macs"]) for row in rows] == [16 * 24 * PER_PIXEL, 2 * 16 * 24 * PER_PIXEL]
    for row in rows:
        cost = results_of(folder / row["run"])["cost"]
        assert "partial result" in row["warnings"]
        assert int(row["cost.parameters"]) == cost["parameters"] == PARAMETERS
        assert float(row["cost.latency_ms"]) == cost["latency_ms"] > 0
        # Two maps of eight channels live at once, beside the weights and the image.
        assert 2 * 8 * 16 * 24 * 4 < cost["peak_memory"] < 6 * 8 * 16 * 24 * 4
        assert row["cost.device"].startswith(cost["device"])
        assert "MACs (G)" in (folder / row["run"] / "report.html").read_text()


def test_a_comparison_has_the_columns_in_every_format(sweep, tmp_path):
    shown = run("compare", sweep[0], "--output-dir", tmp_path).ok().out
    files = [(tmp_path / name).read_text() for name in ("comparison.md", "comparison.tex", "report.html")]
    for text in [shown, *files]:
        assert "MACs (G)" in text
        assert "0.000178" in text
        assert "per image of 16 x 24 pixels" in " ".join(text.split())
    assert "mIoU against multiply-accumulates per image" in files[-1]
    with (tmp_path / "comparison.csv").open() as file:
        macs = [int(row["value"]) for row in csv.DictReader(file) if row["metric"] == "cost.macs"]
    assert macs == [16 * 24 * PER_PIXEL, 2 * 16 * 24 * PER_PIXEL]


def test_an_export_has_the_columns_and_the_plots(sweep, tmp_path, missing, monkeypatch):
    run("export", sweep[0], "--only", "table", "--output-dir", tmp_path).ok()
    with (tmp_path / "table.csv").open() as file:
        rows = list(csv.DictReader(file))
    methods = settings_to_compare([sweep[0]])[0]
    for key in ("parameters", "macs", "latency_ms", "peak_memory"):
        assert [float(row[f"cost.{key}"]) for row in rows] == [method.costs[0][key] for method in methods]
    assert "0.000178" in (tmp_path / "table.tex").read_text()
    compile_fragments(["table.tex"], tmp_path, missing, packages="booktabs,graphicx,amsmath,amssymb")
    run("export", sweep[0], "--only", "table", "--scores", "miou", "cost.macs", "--output-dir", tmp_path).ok()
    assert "| method | mIoU | MACs (G) |" in (tmp_path / "table.md").read_text()
    monkeypatch.setattr("segharness.analysis.export.figures._report_sections", lambda _: [])
    monkeypatch.setattr("segharness.analysis.export.files.save_drawing", lambda *_: True)
    run("export", sweep[0], "--scores", "pixel_accuracy", "--output-dir", tmp_path).ok()
    assert "pixel accuracy against multiply-accumulates" in (tmp_path / "figures.tex").read_text()
    methods[1].costs[0]["device"] = "another"
    assert [plot.drawing.name for plot in cost_plots(methods, "miou")] == ["cost-macs"]


def test_tiles_and_scales_count_and_the_scores_are_as_without(data, tmp_path):
    protocol = ["inference=tiled", "inference.window=16", "inference.stride=8", "inference.scales=[1,2]"]
    measured = evaluate(tmp_path / "a", *data, *protocol, *QUICK)
    plain = evaluate(tmp_path / "b", *data, *protocol, "examples=0")
    assert measured["cost"]["macs"] == (2 + 3 * 5) * 16 * 16 * PER_PIXEL
    assert measured["cost"]["images"] == ["1", "4"]
    assert measured["warnings"] == plain["warnings"]
    assert measured["protocol"] == plain["protocol"]
    assert records_of(tmp_path / "a") == records_of(tmp_path / "b")
    again = run("evaluate", *data, *protocol, *QUICK, f"output_dir={tmp_path / 'b'}", "resume=true").ok()
    assert "metrics=cost has no effect: the run is finished" in again.err

    measured["cost"]["device"] = "another"
    (tmp_path / "b/results.json").write_text(json.dumps(measured))
    shown = run("compare", tmp_path / "a", tmp_path / "b", "--csv", tmp_path / "c.csv").ok().out
    assert "protocols differ" not in shown
    assert "are not comparable, as the devices differ" in " ".join(shown.split())


def test_a_run_begun_without_it_is_resumed_with_it_on_two_ranks(tmp_path, forked_ranks):
    masks = [np.full((4, 4), number // 3) for number in range(4)]
    (tmp_path / "fails").touch()
    model = own_model("Oracle", fail_on=1, only_if=tmp_path / "fails", how="interrupt")
    command = ["evaluate", *oracle_data(tmp_path, masks, masks), *model, f"output_dir={tmp_path / 'run'}"]
    assert run(*command).status != 0
    (tmp_path / "fails").unlink()
    run(*command, *QUICK, "resume=true", "trainer.devices=2").ok()
    results = results_of(tmp_path / "run")
    assert results["metrics"]["miou"] == 1
    assert (results["cost"]["parameters"], results["cost"]["macs"]) == (1, None)
    assert results["warning_codes"] == ["cost_incomplete"]
