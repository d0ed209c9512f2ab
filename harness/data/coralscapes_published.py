"""The published weights, protocols and scores of Coralscapes."""

from .published import Paper, Published, PublishedModel

PUBLISHED = Published(
    papers={
        "test": Paper(
            "Sauder et al. 2025, arXiv:2503.20000",
            ("miou", "pixel_accuracy"),
            {
                "SegFormer B2": (54.682, 80.904),
                "SegFormer B5": (55.031, 80.939),
                "UNet++ ResNet-50": (42.906, 75.593),
                "DeepLabV3+ ResNet-50": (45.720, 78.171),
                "Linear head on DINOv2-B": (52.478, 81.339),
                "SegFormer B2, LoRA": (51.911, 80.987),
                "SegFormer B5, LoRA": (52.775, 80.863),
                "DPT on DINOv2-B": (44.203, 78.124),
                "DPT on DINOv2-B, LoRA": (47.233, 80.053),
                "DPT on DINOv2-G": (50.643, 80.691),
                "DPT on DINOv2-G, LoRA": (54.531, 81.701),
            },
        )
    },
    models={
        "segformer": PublishedModel(
            {size: f"EPFL-ECEO/segformer-{size}-finetuned-coralscapes-1024-1024" for size in ("b2", "b5")},
            {"mode": "tiled", "window": 1024},
            "coralscapes_segformer",
        ),
        "dinov2_linear": PublishedModel(
            inference={"mode": "resized", "size": [518, 1036]}, recipe="coralscapes_dinov2_linear"
        ),
        "dinov2_dpt": PublishedModel(
            inference={"mode": "resized", "size": [518, 1036]}, recipe="coralscapes_dinov2_dpt"
        ),
        "deeplabv3plus": PublishedModel(recipe="coralscapes_deeplabv3plus"),
        "unetplusplus": PublishedModel(recipe="coralscapes_unetplusplus"),
    },
)
