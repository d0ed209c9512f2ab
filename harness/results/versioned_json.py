"""Reading a JSON file that states its `format_version`."""

from pathlib import Path
from typing import Any

from ..files import check_version, read_json


def read_versioned_json(path: Path, newest_version: int) -> dict[str, Any]:
    """Refuses a file without a version, or with a newer one."""
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    check_version(version, newest_version, path)
    return content
