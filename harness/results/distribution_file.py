"""distribution.json, the outcome of a distribution check."""

from pathlib import Path
from typing import Any

from .versioned_json import read_versioned_json

FORMAT_VERSION = 1
FILE = "distribution.json"


def read_distribution(folder: Path) -> dict[str, Any]:
    return read_versioned_json(folder / FILE, FORMAT_VERSION)
