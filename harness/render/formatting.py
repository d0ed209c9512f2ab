"""How scores and protocols are put into words, the same on the terminal and on a page."""

import math
import re
from collections.abc import Mapping
from typing import Any

from ..errors import count
from ..scores.statistic import UNBOUNDED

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
    "f1_ap_ar": "harmonic mean of AP and AR",
    **{f"{k}_{size}": f"{k.upper()}, {size} objects" for k in ("ap", "ar") for size in ("small", "medium", "large")},
    "ar_1": "AR, 1 detection an image",
    "ar_10": "AR, 10 detections an image",
    "f1_ignoring_unlabelled": "F1 if detections on no label were ignored",
    "ap_ignoring_unlabelled": "AP if detections on no label were ignored",
    **{f"box_{key}": f"box {key.upper()}" for key in ("ap", "ap50", "ap75", "ar")},
    "fid": "FID",
    "kid": "KID",
    "ece": "ECE",
    **{f"accuracy_at_{share}": f"accuracy, surest {share}% of pixels" for share in (90, 75, 50)},
    "boundary_iou": "Boundary IoU",
    "boundary_miou": "Boundary mIoU",
}


def metric_name(key: str) -> str:
    return _NAMES.get(key, key.replace("_", " "))


def score_name(results: Mapping[str, Any], key: str) -> str:
    """A run may have its own name for a score, as FID has with another extractor than Inception."""
    return results.get("score_names", {}).get(key) or metric_name(key)


def percent(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{100 * value:.{digits}f}"


def score_text(key: str, value: float | None, digits: int = 1, signed: bool = False) -> str:
    """A percentage, or for FID and KID a plain number."""
    if value is None or not math.isfinite(value):
        return "-"
    sign = "+" if signed and value else ""
    if key in UNBOUNDED:
        return f"{value:{sign}.{4 if key == 'kid' else 2}f}"
    return f"{100 * value:{sign}.{digits}f}"


def slice_name(value: str, entry: Mapping[str, Any]) -> str:
    """`entry` is the slice's own part of results.json."""
    label = entry.get("label") or value
    return label if value.casefold() in label.casefold() else f"{value} ({label})"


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


def _matching(settings: Mapping[str, Any], model_cap: int | None) -> str:
    caps = []
    if settings["max_detections"] is not None:
        caps.append(f"at most {count(settings['max_detections'], 'detection')} an image and class")
    if model_cap is not None:
        caps.append(f"at most {count(model_cap, 'detection')} an image from the model")
    cap = ", ".join(caps) or "no cap on detections"
    words = f"score at least {settings['score_threshold']:g}, mask IoU at least {settings['iou_threshold']:g}, {cap}"
    return words + (", classes ignored" if settings.get("class_agnostic") else "")


def protocol_sentence(results: Mapping[str, Any]) -> str:
    protocol = results["protocol"]
    size = count(results["num_samples"], "image")
    size = f"the first {size} only" if results["partial"] else size
    split = "" if protocol["task"] == "image_sets" else f", {protocol['split']} split"
    parts = [f"{protocol['dataset']}{split}, {size}"]
    if "inference" in protocol:
        parts.append(_inference(protocol["inference"]))
    if protocol["task"] == "instance" and "score_threshold" in protocol["metrics"]:
        parts.append(_matching(protocol["metrics"], protocol.get("model_settings", {}).get("max_detections")))
    if "precision" in protocol:
        parts.append(f"precision {protocol['precision']}")
    return "; ".join(parts) + "."
