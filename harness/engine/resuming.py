"""Tying the work in a run folder to the model that did it."""

from collections.abc import Mapping
from typing import Any

from ..inference.fingerprint import Fingerprint
from ..log import warn
from ..results.folder import RunFolder


def bind_to_model(folder: RunFolder, stage: str, identity: Mapping[str, Any], model: Fingerprint | None) -> None:
    """Refuse to resume with another model. `identity` holds the rest, the weights included.

    Edited code only draws a warning, since a crash is mended that way. A model without weights is nothing but its code.
    """
    if model is None:
        folder.bind(stage, identity)
        return
    must_match: dict[str, Any] = {"architecture": model.architecture, "arguments": model.arguments}
    if not model.has_weights:
        must_match["code"] = model.code
    code_changed = folder.bind(stage, {**identity, "model": must_match}, watched={"model_code": model.code})
    if code_changed:
        warn(
            "code_changed",
            f"The model's source code changed since the {stage} in {folder.path} began. If the change alters "
            "predictions, this result mixes two models: start anew in another output_dir.",
        )
