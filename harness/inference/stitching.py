"""Deciding which detections of an image's tiles are one object, and what stands for it."""

from collections.abc import Iterable, Sequence

import numpy as np

from .pieces import Link, Piece, merge_spans

_MIN_IOU = {"overlap": 0.5, "edge": 1 / 3, "near_edge": 0.5}
"""The two lines at a seam are different pixels, so they agree less even for a perfect model."""
_MIN_COVER = 0.8
"""A leftover piece belongs to one that covers this share of it."""
_MIN_SCORE_RATIO = 0.5
"""A piece with less than this share of another's score neither removes it nor is added to it as a leftover."""


def stitch(pieces: Sequence[Piece], links: Iterable[Link]) -> list[list[Piece]]:
    """For each object, the one piece that shows it whole, or else all its pieces with the largest first."""
    groups = {piece: [piece] for piece in pieces}
    # Confidence counts too. Otherwise a weak duplicate could take a confident piece's partner, and leave it doubled.
    best_first = sorted(links, key=lambda link: (link.first.label != link.second.label, -_strength(link)))
    for link in best_first:
        first, second = groups[link.first], groups[link.second]
        # What the model told apart within a tile stays apart, so a crowd never chains into one object.
        if _is_one_object(link) and {piece.tile for piece in first}.isdisjoint(piece.tile for piece in second):
            _merge(groups, first, second)
    for link in best_first:
        _place_leftover(groups, link)
        _place_leftover(groups, link.reversed())
    return [_representatives(group) for piece, group in groups.items() if piece is group[0]]


def joined_runs(pieces: Sequence[Piece]) -> np.ndarray:
    """The union of the pieces' masks, as `Piece.runs`."""
    if len(pieces) == 1:
        return pieces[0].runs
    starts, ends = merge_spans(np.concatenate([piece.spans for piece in pieces], axis=1))
    columns, tops = np.divmod(starts, pieces[0].image_size[0] + 1)
    return np.stack([columns, tops, tops + ends - starts])


def _strength(link: Link) -> float:
    confidence = max(min(link.first.score, link.second.score), 1e-6)
    return link.iou * confidence * (0.5 if link.where == "near_edge" else 1)


def _is_one_object(link: Link) -> bool:
    if link.iou < _MIN_IOU[link.where]:
        return False
    if link.first.label == link.second.label:
        return True
    # A part of an object is easily given another class. But across a seam, two classes are two objects.
    return link.where == "overlap" and (link.first.is_cut or link.second.is_cut)


def _merge(groups: dict[Piece, list[Piece]], first: list[Piece], second: list[Piece]) -> None:
    first += second
    groups.update(dict.fromkeys(second, first))


def _place_leftover(groups: dict[Piece, list[Piece]], link: Link) -> None:
    """Drop or join `link.first`, if it is a cut piece without a partner. A seam may cut one object into several."""
    piece, other = link.first, link.second
    if piece not in groups or other not in groups or len(groups[piece]) > 1 or not piece.is_cut:
        return
    if piece.label != other.label or link.where == "near_edge" or other.score < _MIN_SCORE_RATIO * piece.score:
        return
    if link.where == "overlap" and link.shared >= _MIN_COVER * piece.area:
        del groups[piece]
        return
    continues = other.is_cut and link.shared >= _MIN_COVER * link.first_size
    is_duplicate = any(member.tile == piece.tile and member.shared_pixels(piece) for member in groups[other])
    if continues and not is_duplicate and piece.score >= _MIN_SCORE_RATIO * other.score:
        _merge(groups, groups[other], groups[piece])


def _representatives(group: list[Piece]) -> list[Piece]:
    tiles = [piece.tile for piece in group]
    whole = [
        piece for piece in group if tiles.count(piece.tile) == 1 and all(piece.tile.holds(other.box) for other in group)
    ]
    if whole:
        return [max(whole, key=lambda piece: (not piece.is_cut, piece.score))]
    return sorted(group, key=lambda piece: -piece.area)
