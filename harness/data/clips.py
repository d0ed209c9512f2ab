"""Clips: groups of neighbouring frames, for footage that has no other groups."""

from collections.abc import Sequence
from dataclasses import replace

from .sample import Item


def clip_kind(length: int) -> str:
    """The length is part of the name, so that a run is never resumed with other clips."""
    return f"{length}-frame clip"


def tag_clips(frames: Sequence[Item], length: int) -> list[Item]:
    """Each clip is named after its first frame."""
    return [
        replace(frame, tags={**frame.tags, clip_kind(length): frames[position - position % length].id})
        for position, frame in enumerate(frames)
    ]
