import inspect
from pathlib import Path

import pytest
import yaml
from hydra.utils import get_object

from segharness import conf
from segharness.models.checkpoint import FAMILIES

CONFIGS = {file.stem: yaml.safe_load(file.read_text()) for file in Path(conf.__file__).parent.glob("model/*.yaml")}


@pytest.mark.parametrize("name", sorted(name for name in CONFIGS if CONFIGS[name].get("family") in FAMILIES))
def test_a_config_passes_only_arguments_that_its_loader_takes(name):
    arguments = {key: value for key, value in CONFIGS[name].items() if key not in ("_target_", "family")}
    bound = inspect.signature(get_object(CONFIGS[name]["_target_"])).bind(**arguments)
    assert bound.arguments["weights"] is None
