"""Find weights on this machine or on the Hugging Face Hub."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .base import logger

# In order of preference. An index lists the shards of a large model.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
WEIGHT_SUFFIXES = (".safetensors", ".ckpt", ".pt", ".pth", ".bin")
DESCRIPTIONS = ("config.json", "preprocessor_config.json", "processor_config.json")
# Backbones that saw no segmentation dataset. ImageNet encoders, which no `weights` names, count too.
GENERIC_BACKBONES = re.compile(r"nvidia/mit-b[0-5]|facebook/dinov2-(with-registers-)?(small|base|large|giant)")
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
HUB_TIMEOUT_S = 10
LOCAL_COPY_REMEDY = "Download it elsewhere and pass the folder as model.weights=FOLDER."


@dataclass(frozen=True)
class Source:
    name: str
    """What the user typed."""
    path: Path
    """A local file or folder."""
    revision: str | None = None
    """The commit, for a Hub id."""

    @property
    def generic(self) -> bool:
        """Whether this is a Hub backbone that is known to have seen no segmentation dataset."""
        return self.revision is not None and GENERIC_BACKBONES.fullmatch(self.name) is not None

    def weights_file(self) -> Path:
        if not self.path.is_dir():
            return self.path
        names = _weight_files([file.name for file in self.path.iterdir()])
        if not names and (best := self.path / "checkpoints" / "best.ckpt").is_file():
            raise ValueError(f"{self.name} is a run folder. Name its checkpoint, as in model.weights={best}.")
        if len(names) != 1:
            contents = f"several weights files ({', '.join(names)})" if names else "no weights file"
            raise ValueError(
                f"{self.name} holds {contents}. Point model.weights at one file, or at a folder with {WEIGHT_FILES[0]}."
            )
        return self.path / names[0]

    def description(self, name: str) -> dict[str, Any]:
        """The JSON file of this name beside the weights, or an empty dict if there is none."""
        file = (self.path if self.path.is_dir() else self.path.parent) / name
        return read_json(file) if file.is_file() else {}


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{file} is not valid JSON ({error}). Copy or download it again.") from error
    if not isinstance(content, dict):
        raise ValueError(f"{file} does not hold a JSON object. Copy or download it again.")
    return content


def locate(weights: str | Path, revision: str | None = None) -> Source:
    """Resolve a file, a folder or a Hub id, downloading if need be."""
    name = str(weights)
    path = Path(name).expanduser()
    if name and path.exists():
        return Source(name, path)
    is_path = isinstance(weights, Path) or path.suffix in WEIGHT_SUFFIXES or path.parent.is_dir()
    if is_path or not HUB_ID.fullmatch(name):
        raise FileNotFoundError(
            f"The weights {name} do not exist (looked for {path.absolute()}). "
            "Set model.weights to a file, a folder or a Hub id such as owner/name."
        )
    return fetch(name, revision)


def fetch(repo: str, revision: str | None = None, remedy: str = LOCAL_COPY_REMEDY) -> Source:
    """Download a Hub model's weights and descriptions. Without a connection, use the cached copy."""
    revision = None if revision is None else str(revision)
    try:
        file = _download(repo, revision)
    except Exception as error:  # The client's transport errors share no base class with its own.
        cached = _cached_weights(repo, revision)
        if cached is None:
            wanted = f"{repo} at revision {revision}" if revision else repo
            cause = _describe_failure(error)
            raise OSError(f"Could not fetch {wanted} from the Hugging Face Hub: {cause}. {remedy}") from error
        file = cached
    return Source(repo, file.parent, revision=file.parent.name)  # The cache names a folder by its commit.


def _download(repo: str, revision: str | None) -> Path:
    """Download a repository's descriptions and weights into the Hub cache, and return the weights file."""
    import huggingface_hub as hub

    # This one request is never retried, unlike a download, so a dead connection shows at once.
    info = hub.model_info(repo, revision=revision, timeout=HUB_TIMEOUT_S)
    names = [sibling.rfilename for sibling in info.siblings or []]
    candidates = _weight_files(names)
    if not candidates:
        raise FileNotFoundError("it holds no weights file")
    if len(candidates) > 1:
        logger.warning(
            f"{repo} holds several weights files ({', '.join(candidates)}), and {candidates[0]} was taken. "
            "For another, download it and give its path as model.weights."
        )
    for name in DESCRIPTIONS:
        if name in names:
            hub.hf_hub_download(repo, name, revision=revision)
    file = Path(hub.hf_hub_download(repo, candidates[0], revision=revision))
    for shard in shard_names(file):
        hub.hf_hub_download(repo, shard, revision=revision)
    return file


def _cached_weights(repo: str, revision: str | None) -> Path | None:
    import huggingface_hub as hub

    for name in WEIGHT_FILES:
        cached = hub.try_to_load_from_cache(repo, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
    return None


def shard_names(file: Path) -> list[str]:
    """The files that an index lists, or none if this is no index."""
    if not file.name.endswith(".index.json"):
        return []
    return sorted({Path(name).name for name in read_json(file).get("weight_map", {}).values()})


def _weight_files(names: list[str]) -> list[str]:
    """The most preferred of the standard file names, or else every top-level file with a weights suffix."""
    for name in WEIGHT_FILES:
        if name in names:
            return [name]
    return sorted(name for name in names if name.endswith(WEIGHT_SUFFIXES) and "/" not in name)


def _describe_failure(error: Exception) -> str:
    from huggingface_hub.errors import OfflineModeIsEnabled

    if isinstance(error, OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set and the cache has no copy"
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"it does not exist there or needs a login (HTTP {status}), and it is not a local path either"
    if status is not None:
        return f"the server answered HTTP {status}"
    reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return reason if isinstance(error, OSError) else f"no connection ({reason})"
