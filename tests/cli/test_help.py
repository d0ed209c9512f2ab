"""Each command's --help fits one screen, and what it shows can be typed."""

import re
import shlex
from importlib import import_module

import pytest

from segharness.cli.main import COMMANDS
from tests.helpers import run

HELP = {command: import_module(f"segharness.cli.{command}").HELP for command in COMMANDS}
CHOICES = {"dataset=NAME": "dataset=coralscapes", "model=NAME": "model=unet", "metrics=NAME": "metrics=cost"}
CHOICES["experiment=NAME"] = "experiment=coralscapes_segformer_b2"


def examples_in(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("  segharness ")]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_a_purpose_and_two_examples_on_one_screen(command):
    text = run(command, "--help").ok().out
    assert HELP[command].purpose in " ".join(text.split())
    assert [example[0] for example in examples_in(text)] == [command, command]
    assert len(text.splitlines()) <= 36
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("command", [command for command in COMMANDS if HELP[command].keys])
def test_the_examples_and_the_keys_compose(command):
    text = run(command, "--help").ok().out
    keys = [CHOICES.get(key, key) for key in re.findall(r"[+\w.]+=[^\s;]+", " ".join(HELP[command].keys))]
    for arguments in [*examples_in(text), [command, *keys]]:
        assert "output_dir:" in run(*arguments, "--cfg", "job").ok().out


@pytest.mark.parametrize("command", [command for command in COMMANDS if not HELP[command].keys])
def test_the_examples_on_run_folders_lack_only_the_folders(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in examples_in(run(command, "--help").ok().out):
        assert "usage:" not in run(*arguments).refused(arguments[1]).err
