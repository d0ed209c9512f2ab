"""Running the real commands, and making small datasets for them."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from segharness.cli.main import main
from segharness.log import collect_warnings

CHECKOUT = Path(__file__).resolve().parents[1]


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *words):
        """A user's mistake: status 2, no traceback, and these words in the message."""
        assert self.status == 2, self.out + self.err
        assert "Traceback" not in self.err
        for word in words:
            assert str(word) in self.err, self.err
        return self


def run(*arguments):
    """The real command in this process, which saves importing torch again."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())


def spawn(*arguments, launcher=(), env=None, cwd=None):
    """The real command in a process of its own."""
    command = [sys.executable, *launcher, "-m", "segharness", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env={**os.environ, **(env or {})}, cwd=cwd, **pipes)


def finish(process, timeout=300):
    """Wait for a command. Its output ends only when every process that it started has gone too."""
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return Outcome(process.returncode, out, err)


@contextlib.contextmanager
def warning_texts():
    """Yields a list that holds the text of each warning once the block has ended."""
    texts = []
    with collect_warnings() as warnings:
        try:
            yield texts
        finally:
            texts += [warning.text for warning in warnings]


def results_of(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads((Path(folder) / "results.json").read_text(), parse_constant=refuse)


def records_of(folder):
    return [json.loads(line) for line in (Path(folder) / "records.jsonl").read_text().splitlines()]


def evaluate(folder, *overrides):
    run("evaluate", *overrides, f"output_dir={folder}").ok()
    return results_of(folder)


def save(path, pixels, dtype=np.uint8):
    """A flat list is a one-row mask."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.atleast_2d(np.asarray(pixels, dtype))).save(path)
    return path


def saved_masks(root, truths, predictions, classes):
    """Write masks and predictions, and return the overrides that score them."""
    for number, (truth, prediction) in enumerate(zip(truths, predictions, strict=True)):
        save(root / "masks" / f"{number}.png", truth)
        save(root / "predicted" / f"{number}.png", prediction)
    names = [f"c{number}" for number in range(classes)] if isinstance(classes, int) else classes
    data = ["dataset=folder", f"dataset.masks={root / 'masks'}", f"dataset.classes=[{','.join(names)}]"]
    return [*data, "model=predictions", f"model.path={root / 'predicted'}", "num_workers=0"]
