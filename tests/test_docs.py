"""The manual's examples and links."""

import re
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from segharness.cli.main import COMMANDS
from segharness.demo.aerial import draw_aerial
from tests.helpers import CHECKOUT, results_of, run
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
    draw_aerial(tmp_path / "data/aerial", tiles_per_site=2, size=16)
    for command in commands(page):
        shorter = [word.replace("max_steps=100", "max_steps=4") for word in command]
        run(*shorter, "num_workers=0", "examples=0").ok()
    trained, again = results_of("runs/tiny"), results_of("runs/tiny-test")
    assert trained["metrics"]["miou"] == again["metrics"]["miou"]
    assert set(trained["slices"]["site"]) == {"site8", "site9"}
    predicted_water = np.sum(trained["confusion"], axis=0)[1] / np.sum(trained["confusion"])
    assert trained["metrics"]["wet_share"] == predicted_water
    site_shares = [site["metrics"]["wet_share"] for site in trained["slices"]["site"].values()]
    assert np.mean(site_shares) == pytest.approx(predicted_water)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(CHECKOUT).as_posix())
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_commands_named_in_the_text_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    targets = re.findall(r"^([\w -]+):(?!=)", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:`|^)make ([\w-]+)", text, re.MULTILINE)) <= set(" ".join(targets).split())
    assert [module for module in set(re.findall(r"python -m ([\w.]+)", text)) if not find_spec(module)] == []
    assert set(re.findall(r"`segharness (\w+)", text)) <= set(COMMANDS)


def test_code_and_messages_name_pages_that_exist():
    folders = [CHECKOUT / name for name in ("harness", "models", "conf", "benchmarks")]
    files = [file for folder in folders for file in folder.rglob("*") if file.suffix in (".py", ".yaml")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8"))}
    assert [page for page in named if not (CHECKOUT / page).is_file()] == []


def test_every_warning_code_is_listed():
    source = "".join(path.read_text(encoding="utf-8") for path in (CHECKOUT / "harness").rglob("*.py"))
    codes = set(re.findall(r'\b(?:warn|RunWarning)\(\s*"(\w+)"', source))
    section = (CHECKOUT / "docs/formats.md").read_text(encoding="utf-8").partition("## Warning codes")[2]
    assert codes - set(re.findall(r"`(\w+)`", section)) == set()
