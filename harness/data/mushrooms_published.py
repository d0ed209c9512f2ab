"""The published score on M18K."""

from .published import Paper, Published

PUBLISHED = Published(
    papers={
        "test": Paper(
            "Károly et al. 2025, arXiv:2512.08747",
            ("f1",),
            {"Mask R-CNN, trained on synthetic data": (85.9,)},
            "The paper scores 20 images of M18K. Which ones, and at what thresholds, is not verified.",
        ),
    }
)
