"""Where a result came from."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from ..files import digest
from ..scores.statistic import Record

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


def environment() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"versions": versions, "finished": datetime.now(UTC).isoformat(timespec="seconds")}


def joint_digest(records: Sequence[Record], kind: str) -> str | None:
    """One digest for the samples' `truth`, `image` or `prediction`; None if they have none."""
    if not all(kind in record["digests"] for record in records):
        return None
    return digest(*(part for record in records for part in (record["id"], record["digests"][kind])))
