"""The published scores of CamVid."""

from .published import Paper, Published

PUBLISHED = Published(
    papers={
        "test": Paper(
            "the README of github.com/sacmehta/ESPNet (Mehta et al. 2018)",
            ("miou", "mean_accuracy"),
            {"ESPNet": (55.64, 68.30), "SegNet": (55.6, 65.2), "ENet": (51.3, 68.3)},
            "It states no scoring rule. ESPNet's row is reproduced when unlabelled is a class in the confusion matrix "
            "but not in the mean; ignoring it gives the same outputs a higher mIoU.",
        )
    }
)
