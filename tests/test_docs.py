"""The manual's examples and links."""

import re
import sys

import numpy as np
import pytest

from tests.helpers import CHECKOUT, results_of, run, save
from tests.manual import PAGES, blocks, commands


@pytest.mark.slow
def test_a_user_s_own_model_dataset_and_metric_work_as_shown(tmp_path, monkeypatch):
    page = CHECKOUT / "docs/how-to/extend.md"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for block in blocks(page, "python|yaml"):
        if named := re.match(r"# (mine/\S+)", block):
            (tmp_path / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / named[1]).write_text(block)
    mask = np.tile(np.repeat([10, 20], 8), (16, 1))
    for split in ("train", "val", "test"):
        for name in (f"{split}{farm}-{number}" for farm in "ab" for number in range(2)):
            save(tmp_path / "DATA" / split / f"{name}.png", mask)
            save(tmp_path / "DATA" / split / f"{name}.jpg", mask * 10)
    for command in commands(page):
        run(*command).ok()
    trained, (again,) = results_of("RUN"), map(results_of, (tmp_path / "runs").iterdir())
    assert trained["metrics"]["miou"] == again["metrics"]["miou"]
    assert set(trained["slices"]["farm"]) == {"testa", "testb"}
    predicted_water = np.sum(trained["confusion"], axis=0)[1] / np.sum(trained["confusion"])
    assert trained["slices"]["farm"]["testa"]["metrics"]["wet_share"] == predicted_water


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_every_warning_code_is_listed():
    source = "".join(path.read_text(encoding="utf-8") for path in (CHECKOUT / "harness").rglob("*.py"))
    codes = set(re.findall(r'\b(?:warn|RunWarning)\(\s*"(\w+)"', source))
    section = (CHECKOUT / "docs/formats.md").read_text(encoding="utf-8").partition("## Warning codes")[2]
    assert codes - set(re.findall(r"`(\w+)`", section)) == set()
