"""The published weights, protocol and scores of LoveDA."""

from .published import Paper, Published, PublishedModel

PUBLISHED = Published(
    papers={
        "val": Paper(
            "Wijenayake et al. 2026, arXiv:2602.04749",
            ("miou",),
            {
                "U-Net": (39.77,),
                "U-Net with synthetic data": (51.36,),
                "PSPNet": (43.01,),
                "PSPNet with synthetic data": (47.45,),
                "FactSeg": (46.01,),
                "FactSeg with synthetic data": (49.95,),
                "HRNet": (47.43,),
                "HRNet with synthetic data": (53.01,),
                "AerialFormer": (53.06,),
                "AerialFormer with synthetic data": (54.26,),
            },
            "Trained and scored on both domains.",
        ),
    },
    models={"segformer": PublishedModel({"b2": "wu-pr-gw/segformer-b2-finetuned-with-LoveDA"}, {"mode": "whole"})},
    recipe="loveda",
)
