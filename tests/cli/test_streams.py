"""Standard output and error that are closed, full, or short of characters."""

import contextlib
import io
import json
import os
from pathlib import Path

import pytest

from segharness.cli.main import main
from segharness.labels import LabelSpace
from tests.helpers import finish, results_of, saved_masks, spawn
from tests.results.runs import simulated


def run_into(out, err, *arguments):
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        return main([str(argument) for argument in arguments])


def closed_pipe():
    """Closing it flushes it, as Python does when it exits."""
    reader, writer = os.pipe()
    os.close(reader)
    return os.fdopen(writer, "w")


@pytest.fixture
def masks(tmp_path):
    return saved_masks(tmp_path, [[0, 0, 1, 1]] * 2, [[0, 1, 1, 1]] * 2, ["Kāneʻohe", "sand"])  # noqa: RUF001


@pytest.mark.parametrize("stream", [closed_pipe, contextlib.nullcontext], ids=["pipe", "no stream"])
def test_closed_streams_cost_only_the_printing(masks, tmp_path, stream):
    (instances,) = simulated(tmp_path, (0,), "instance", images=6)
    commands = {
        "run/report.html": ["evaluate", *masks, f"output_dir={tmp_path / 'run'}"],
        "audit/audit.json": ["audit", *masks[:3], "num_workers=0", f"output_dir={tmp_path / 'audit'}"],
        "low/report.html": ["rescore", instances, "metrics.score_threshold=0", f"output_dir={tmp_path / 'low'}"],
        "a/report.html": ["report", instances],
    }
    for file, command in commands.items():
        with stream() as out, stream() as err:
            assert run_into(out, err, *command) == 0
        assert (tmp_path / file).is_file()
    assert results_of(tmp_path / "run")["metrics"]["miou"] == pytest.approx(7 / 12)
    for command, status in [("--help", 0), ("no-such-command", 2)]:
        with stream() as out, stream() as err:
            assert run_into(out, err, command) == status


@pytest.mark.slow
def test_a_process_whose_reader_has_gone_writes_its_files_and_exits_with_0(tmp_path):
    process = spawn("compare", *simulated(tmp_path, (0, 1), images=6), "--json", tmp_path / "compared.json")
    process.stdout.close()
    assert "Error" not in finish(process).ok().err
    assert json.loads((tmp_path / "compared.json").read_text())["comparisons"]


def test_files_are_written_before_the_first_result_is_printed(masks, tmp_path, jobs_in_this_process):
    class Watcher(io.StringIO):
        files = None

        def write(self, text):
            self.files = self.files or set(tmp_path.rglob("*"))
            return super().write(text)

    a, b = simulated(tmp_path, (0, 1), "instance", images=6)
    for command in [
        ["compare", a, b, "--json", tmp_path / "compared.json", "--output-dir", tmp_path / "compared"],
        ["rescore", a, "metrics.score_threshold=0"],
        ["evaluate", "--multirun", *masks, "seed=range(1,2)", f"output_dir={tmp_path / 'sweep'}"],
    ]:
        assert run_into(out := Watcher(), io.StringIO(), *command) == 0
        assert out.files == set(tmp_path.rglob("*"))


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_what_an_encoding_lacks_is_printed_as_an_escape(masks, tmp_path, encoding):
    runs = simulated(tmp_path, (0, 1), images=6, classes=3, labels=LabelSpace.of(["Kāne", "†", "珊瑚"]).describe())
    for command in [["evaluate", *masks, f"output_dir={tmp_path / 'run'}"], ["compare", *runs, "--all"]]:
        with (tmp_path / "out").open("w", encoding=encoding) as out, contextlib.chdir(tmp_path):
            assert run_into(out, out, *command) == 0
        assert r"K\u0101ne" in (tmp_path / "out").read_text(encoding)
    assert ("†" if encoding == "cp1252" else r"\u2020") in (tmp_path / "out").read_text(encoding)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_an_error_once_the_run_is_finished(masks, tmp_path):
    with Path("/dev/full").open("w") as out:
        assert run_into(out, err := io.StringIO(), "evaluate", *masks, f"output_dir={tmp_path / 'run'}") == 2
    assert "standard output: No space left on device" in err.getvalue()
    assert (tmp_path / "run/report.html").is_file()
