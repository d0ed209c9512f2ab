"""distribution.json, the outcome of a distribution check."""

from pathlib import Path
from typing import Any

from ..files import check_version, read_json

FORMAT_VERSION = 1
FILE = "distribution.json"


def read_distribution(folder: Path) -> dict[str, Any]:
    check = read_json(folder / FILE)
    check_version(check.get("format_version") if isinstance(check, dict) else None, FORMAT_VERSION, folder / FILE)
    return check
