"""How scores and protocols are put into words, the same on the terminal and on a page."""

import math
import re

from ..schema import InferenceDescription, MetricInfo, SliceScores


def percent(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{100 * value:z.{digits}f}"


def score_text(info: MetricInfo, value: float | None, digits: int = 1, signed: bool = False) -> str:
    """`digits` are the decimals of a percentage. A plain number has those of its `info`."""
    if value is None or not math.isfinite(value):
        return "-"
    text = percent(value, digits) if info.is_percent else f"{value:z.{info.digits}f}"
    # What rounds to zero has no sign.
    return f"+{text}" if signed and float(text) > 0 else text


def image_name(image_id: str) -> str:
    """An id such as `6` would otherwise read as a rank or a count."""
    return f'image "{image_id}"'


def slice_name(value: str, slice_scores: SliceScores) -> str:
    label = slice_scores.get("label") or value
    return label if value.casefold() in label.casefold() else f"{value} ({label})"


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in str(text))


def csv_text(text: object) -> str:
    """Keep a spreadsheet from running text as a formula. A plain number stays one."""
    text = str(text)
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    if risky and not re.fullmatch(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?", text):
        return f"'{text}"
    return text


def inference_phrase(inference: InferenceDescription) -> str:
    mode = inference["mode"]
    if mode == "saved":
        return "saved predictions"
    phrase = "whole images"
    if mode == "tiled":
        window, stride = inference["window"], inference["stride"]
        overlap = "without overlap" if stride == window else f"with stride {stride}, {inference['blend']} blending"
        phrase = f"sliding window of {window} {overlap}"
    elif mode == "resized":
        phrase = "resized to {} x {}".format(*inference["size"])
    if "short_side" in inference:
        phrase += f", short side resized to {inference['short_side']}"
    if "max_side" in inference:
        phrase += f", long side at most {inference['max_side']}"
    if inference["scales"] != [1]:
        phrase += ", scales " + " ".join(f"{scale:g}" for scale in inference["scales"])
        if len(inference["scales"]) > 1:
            phrase += " (multi-scale TTA)"
    if inference["flip"]:
        phrase += ", flip TTA"
    return phrase
