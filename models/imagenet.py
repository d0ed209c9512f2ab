"""ImageNet weights for encoders, fetched like any other weights so that failures read the same."""

from __future__ import annotations

from typing import Any

from .sources import Source, fetch

REMEDY = "Set model.pretrained=false to start from random weights, or give model.weights=FILE."


def fetch_encoder(repo: str, revision: str | None = None) -> Source:
    return fetch(repo, revision, remedy=f"It holds the encoder's ImageNet weights. {REMEDY}")


def timm_config(name: str) -> Any:
    """timm's record of a model's pretrained weights, or None if it has none."""
    import timm

    if not timm.is_model(name):
        raise ValueError(f"timm has no model named {name}. Check model.encoder against timm.list_models().")
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise ValueError(f"timm has no weights named {name}. Check the tag after the dot.") from error


def timm_repo(name: str) -> str:
    config = timm_config(name)
    if config is None or not config.hf_hub_id:
        raise ValueError(f"timm has no pretrained weights for {name}. {REMEDY}")
    return config.hf_hub_id


def timm_overlay(name: str) -> dict[str, Any]:
    """The `pretrained_cfg_overlay` with which timm loads its weights from our download."""
    return {"file": str(fetch_encoder(timm_repo(name)).weights_file()), "custom_load": False}
