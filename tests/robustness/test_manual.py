"""The commands, the example and the table of docs/robustness.md."""

import re

import pytest
import torch

from segharness import Corruption
from segharness.transforms.catalogue import BUILT_IN
from tests.espnet import espnet_fixture  # noqa: F401
from tests.helpers import CHECKOUT, run
from tests.manual import blocks, commands
from tests.robustness.parts import ANY_REEF_MODEL

PAGE = CHECKOUT / "docs/robustness.md"


def test_the_table_has_every_strength():
    rows = re.findall(r"^\| `(\w+)` \| `(\w+)` \| [^|]+ \| (.*) \| (any|RGB) \|$", PAGE.read_text(), re.MULTILINE)
    listed = {
        name: (family, tuple(map(float, cells.split("|"))), bands == "RGB") for family, name, cells, bands in rows
    }
    assert listed == {name: (entry.family, entry.strengths, entry.needs_rgb) for name, entry in BUILT_IN.items()}


def test_the_example_of_a_corruption_works():
    names = {}
    exec(blocks(PAGE, "python")[0], names)
    silted = Corruption(names["silt"], 5).apply(torch.zeros(3, 64, 64, dtype=torch.uint8))
    assert float((silted == 102).float().mean()) == pytest.approx(0.1, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("command", commands(PAGE), ids=lambda command: command[0])
def test_a_command_runs(command, reef, espnet, tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    monkeypatch.setattr("segharness.analysis.robustness.report.robustness_curves", lambda _: "")
    if "model=espnet" in command:
        stand_ins = [f"model.weights={espnet.weights}", *espnet.dataset(frames=1), "corruptions=haze", "severities=1"]
    else:
        stand_ins = [*ANY_REEF_MODEL, f"dataset.root={reef}", "dataset.limit=1"]
    run(*command, *stand_ins, "examples=0", f"output_dir={tmp_path}").ok()
    assert (tmp_path / "report.html").is_file()
