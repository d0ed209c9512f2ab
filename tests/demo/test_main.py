import subprocess
import sys

import pytest

from segharness.demo.__main__ import main


@pytest.mark.slow
def test_the_command_draws_both_landcover_sets_and_says_that_they_are_generated(tmp_path):
    command = [sys.executable, "-m", "segharness.demo", "landcover", tmp_path]
    (line,) = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert "is generated" in line
    assert (tmp_path / "real/Val/Urban/masks_png/3514.png").is_file()
    assert (tmp_path / "synthetic/metadata.csv").is_file()


@pytest.mark.parametrize(("demo", "root"), [("reef", "."), ("landcover", "real"), ("mushrooms", "synwbm")])
def test_a_folder_in_use_ends_in_status_2(demo, root, tmp_path, capsys):
    (tmp_path / root / "mine").mkdir(parents=True)
    assert main([demo, str(tmp_path)]) == 2
    assert f"{tmp_path / root} already exists" in capsys.readouterr().err
