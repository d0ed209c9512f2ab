"""Where a result came from."""

import platform
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

_PACKAGES = (
    "segharness",
    "torch",
    "torchvision",
    "lightning",
    "transformers",
    "segmentation-models-pytorch",
    "timm",
    "datasets",
    "numpy",
    "pillow",
)


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def versions_and_time() -> dict[str, Any]:
    return {"versions": dict(_versions()), "finished": datetime.now(UTC).isoformat(timespec="seconds")}
