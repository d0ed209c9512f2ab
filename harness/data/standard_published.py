"""The usual protocols, public weights and published scores of Cityscapes, ADE20K, Pascal VOC and the ISPRS sets."""

from .published import Paper, Published, PublishedModel

_SIZES = [f"b{number}" for number in range(6)]
_FIT_512 = {"mode": "whole", "short_side": 512, "max_side": 2048}


def _mmsegmentation_segformers(mious: list[float], protocol: str) -> dict[str, Paper]:
    return {
        "val": Paper(
            "the SegFormer page of github.com/open-mmlab/mmsegmentation",
            ("miou",),
            {f"SegFormer {size.upper()}": (miou,) for size, miou in zip(_SIZES, mious, strict=True)},
            f"{protocol} They are of mmsegmentation's weights, not of NVIDIA's on the Hub.",
        )
    }


CITYSCAPES = Published(
    papers=_mmsegmentation_segformers(
        [76.54, 78.56, 81.08, 81.94, 81.89, 82.25], "One scale, in windows of 1024 with stride 768."
    ),
    models={
        "segformer": PublishedModel(
            {size: f"nvidia/segformer-{size}-finetuned-cityscapes-1024-1024" for size in _SIZES},
            {"mode": "tiled", "window": 1024, "stride": 768},
        )
    },
)
ADE20K = Published(
    papers=_mmsegmentation_segformers(
        [37.41, 40.97, 45.58, 47.82, 48.46, 49.13], "One scale, whole, with the short side at 512."
    ),
    models={
        "segformer": PublishedModel(
            {size: f"nvidia/segformer-{size}-finetuned-ade-512-512" for size in _SIZES[:5]}
            | {"b5": "nvidia/segformer-b5-finetuned-ade-640-640"},
            _FIT_512,
        )
    },
    inference=_FIT_512,
)
VOC = Published(inference=_FIT_512)
# One window is all of a patch of mmsegmentation's, and a whole tile is too large for one pass.
ISPRS = Published(inference={"mode": "tiled", "window": 512})
