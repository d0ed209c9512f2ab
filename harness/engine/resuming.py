"""Tying the work in a run folder to the model that did it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..data.sample import Item
from ..errors import UserError
from ..inference.fingerprint import Fingerprint
from ..log import warn
from ..results.folder import RunFolder
from ..schema import Record
from .module import SampleReader


def refuse_changed_files(
    folder: RunFolder, items: Sequence[Item], records: Mapping[str, Record], read_sample: SampleReader
) -> None:
    """Refuse to resume if a file behind one of the records has changed."""
    for item in items:
        if item.id not in records:
            continue
        stored, current = records[item.id]["digests"], read_sample.file_digests(item)
        changed = [kind for kind in current if stored.get(kind) != current[kind]]
        if changed:
            raise UserError(
                f"Cannot resume {folder.path}: the {changed[0].replace('_', ' ')} of {item.id} changed after it was "
                "scored. Restore the file, or start again in another output_dir."
            )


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
            "predictions, this result mixes two models: start again in another output_dir.",
        )
