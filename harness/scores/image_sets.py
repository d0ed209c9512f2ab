"""FID and KID, read from feature records."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from statistics import NormalDist
from typing import Any, NotRequired, cast

import numpy as np

from ..errors import format_list
from ..schema import MetricInfo, Record, RunProtocol, RunWarning, metric_part
from .distances import fid, kid_standard_error, kid_subsets, yardstick
from .jackknife import LEVEL
from .slices import slice_members
from .statistic import Scoring

ENOUGH_FOR_FID = 10_000


class ImageSetsProtocol(RunProtocol):
    extractor: dict[str, Any]
    sets: NotRequired[dict[str, str]]
    """Where the real and the generated images came from."""


def extractor_name(protocol: RunProtocol) -> str:
    return cast(ImageSetsProtocol, protocol)["extractor"]["name"]


def pack_vector(vector: np.ndarray) -> str:
    """Exact, and a quarter of the size of the numbers as text."""
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def unpack_vectors(packed: Sequence[str]) -> np.ndarray:
    return np.array([np.frombuffer(base64.b64decode(text), "<f4") for text in packed], np.float64)


def score_names(extractor: str) -> dict[str, str]:
    """Only Inception's distances are the FID and KID of papers."""
    if extractor == "Inception":
        return {"fid": "FID", "kid": "KID"}
    return {"fid": f"FD-{extractor}", "kid": f"KD-{extractor}"}


def metric_info(extractor: str) -> dict[str, MetricInfo]:
    names = score_names(extractor)
    return {
        "fid": MetricInfo(names["fid"], unit="", direction="lower", prominence="primary"),
        "kid": MetricInfo(names["kid"], unit="", direction="lower", prominence="primary", digits=4),
    }


def kid_interval(generated: np.ndarray, real: np.ndarray, by_subset: np.ndarray) -> dict[str, Any]:
    error = kid_standard_error(generated, real, by_subset)
    reach, kid = NormalDist().inv_cdf((1 + LEVEL) / 2) * error, float(by_subset.mean())
    return {"low": kid - reach, "high": kid + reach, "standard_error": error, "method": "jackknife over both sets"}


def _sides(records: Sequence[Record]) -> tuple[np.ndarray, np.ndarray]:
    """The generated and the real features, by file name: the order in which torch-fidelity draws subsets."""
    ordered = sorted(records, key=lambda record: record["id"])
    generated, real = (
        unpack_vectors(
            [metric_part(record, "features")["vector"] for record in ordered if record["id"].startswith(f"{side}/")]
        )
        for side in ("generated", "real")
    )
    return generated, real


def distances(generated: np.ndarray, real: np.ndarray, settings: Mapping[str, int]) -> dict[str, Any]:
    if (fewest := min(len(generated), len(real))) < 2:
        return {"metrics": {"fid": None, "kid": None}, "intervals": {}}
    size = min(settings["kid_subset_size"], fewest)
    by_subset = kid_subsets(generated, real, settings["kid_subsets"], size, settings["kid_seed"])
    interval = kid_interval(generated, real, by_subset)
    return {
        "metrics": {"fid": fid(generated, real), "kid": float(by_subset.mean())},
        "intervals": {"kid": interval} if np.isfinite(interval["low"]) else {},
        "kid": {"subsets": len(by_subset), "subset_size": size, "subset_std": float(by_subset.std())},
    }


def _describe(records: Sequence[Record], side: str) -> dict[str, Any]:
    own = [metric_part(record, "features") for record in records if record["id"].startswith(f"{side}/")]
    return {
        "images": len(own),
        "formats": dict(Counter(part["format"] for part in own).most_common()),
        "sizes": dict(Counter("{} x {}".format(*part["size"]) for part in own).most_common()),
    }


def _warnings(records: Sequence[Record], sets: Mapping[str, Any], names: Mapping[str, str]) -> list[RunWarning]:
    real, generated, warnings = sets["real"], sets["generated"], []
    if min(real["images"], generated["images"]) < ENOUGH_FOR_FID:
        warnings.append(
            RunWarning(
                "small_sets",
                f"{names['fid']} is biased upwards in small samples, and these have {real['images']:,} real and "
                f"{generated['images']:,} generated images. Compare it only between sets of equal sizes, "
                f"or read {names['kid']}.",
            )
        )
    if ("JPEG" in real["formats"]) != ("JPEG" in generated["formats"]):
        warnings.append(
            RunWarning(
                "mixed_formats",
                f"The real images are {format_list(real['formats'])} and the generated ones "
                f"{format_list(generated['formats'])}. "
                "JPEG compression alone moves both scores: save the two sets alike.",
            )
        )
    if not real["sizes"].keys() & generated["sizes"].keys():
        warnings.append(
            RunWarning(
                "mixed_sizes",
                f"The real images are {format_list(real['sizes'], 2)} and the generated ones "
                f"{format_list(generated['sizes'], 2)}. "
                "Resizing from different sizes alone moves both scores.",
            )
        )
    files = [{r["digests"]["image"] for r in records if r["id"].startswith(f"{side}/")} for side in sets]
    if shared := len(files[0] & files[1]):
        warnings.append(
            RunWarning("shared_files", f"Both sets hold the same file in {shared:,} cases, which lowers both scores.")
        )
    return warnings


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    generated, real = _sides(records)
    sets = {side: _describe(records, side) for side in ("real", "generated")}
    names = score_names(extractor_name(protocol))
    slices: dict[str, Any] = {}
    for (kind, value), chosen in slice_members(records)[0].items():
        own = distances(*_sides(list(compress(records, chosen))), protocol["metrics"])
        slices.setdefault(kind, {})[value] = {"num_samples": int(chosen.sum()), **own}
    return Scoring(
        statistics=[],
        details={
            **distances(generated, real, protocol["metrics"]),
            "interval_level": LEVEL,
            "slices": slices,
            "score_names": names,
            "sets": sets,
            "yardstick": yardstick(generated, real),
        },
        warnings=_warnings(records, sets, names),
        headline="fid",
    )
