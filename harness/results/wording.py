"""How scores and protocols are put into words, the same on the terminal and on a page."""

import re
from collections.abc import Mapping
from typing import Any

from ..errors import count

_NAMES = {
    "miou": "mIoU",
    "miou_absent_as_one": "mIoU, absent classes as 1",
    "miou_absent_as_zero": "mIoU, absent classes as 0",
    "miou_per_image": "mIoU, averaged per image",
    "miou_head": "mIoU, head classes",
    "miou_middle": "mIoU, middle classes",
    "miou_tail": "mIoU, tail classes",
    "iou": "IoU",
    "dice": "Dice",
    "f1": "F1",
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ar": "AR",
    "matched_iou": "mask IoU of matches",
    "instance_miou": "mask IoU, misses as 0",
    "fid": "FID",
    "kid": "KID",
}


def metric_name(key: str) -> str:
    return _NAMES.get(key, key.replace("_", " "))


def percent(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{100 * value:.{digits}f}"


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def csv_text(text: object) -> str:
    """Keep a spreadsheet from running text as a formula. A plain number stays one."""
    text = str(text)
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky and not re.fullmatch(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?", text) else text


def _inference(inference: Mapping[str, Any]) -> str:
    mode = inference["mode"]
    if mode == "saved":
        return "saved predictions"
    words = "whole images"
    if mode == "tiled":
        window, stride = inference["window"], inference["stride"]
        overlap = "without overlap" if stride == window else f"every {stride}, {inference['blend']} blend"
        words = f"tiles of {window} {overlap}"
    elif mode == "resized":
        words = "resized to {} x {}".format(*inference["size"])
    if inference["scales"] != [1]:
        words += ", scales " + " ".join(f"{scale:g}" for scale in inference["scales"])
    return words + (", with flip" if inference["flip"] else "")


def protocol_sentence(results: Mapping[str, Any]) -> str:
    protocol = results["protocol"]
    size = count(results["num_samples"], "image")
    size = f"the first {size} only" if results["partial"] else size
    parts = [f"{protocol['dataset']}, {protocol['split']} split, {size}"]
    if "inference" in protocol:
        parts.append(_inference(protocol["inference"]))
    if "precision" in protocol:
        parts.append(f"precision {protocol['precision']}")
    return "; ".join(parts) + "."
