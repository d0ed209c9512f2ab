"""`segharness predict`."""

from collections.abc import Sequence

from ..errors import UserError
from .config.overrides import is_multirun
from .help import Help
from .launch.entry import launch

HELP = Help(
    "predict",
    "Run a model on new photos, video or scenes. Writes masks, overlays, and each image's class shares or object "
    "counts. The task, the classes and the protocol are the model's.",
    (
        "input=PHOTOS model=checkpoint model.weights=FILE",
        "input=transect.mp4 every=30 model=segformer model.weights=HUB_ID",
    ),
    {
        "input=PATH": "an image, a folder, a video or a GeoTIFF",
        "model=NAME": "as in segharness evaluate --help; checkpoint for what train wrote",
        "model.weights=FILE": "a file, a folder or a Hub id",
        "every=30": "take one frame in this many",
        "dataset.window=2048": "read a large scene window by window",
        "subset=40": "how many random images to list in to_label.csv",
        "labels=DIR": "labels for that subset, which correct the estimate and give it an interval",
        "overlays=false": "draw no overlays",
        "trainer.devices=4": "how many GPUs",
        "output_dir=DIR": "the run folder; resume=true continues it, or adds labels to it",
    },
)


def run(arguments: Sequence[str]) -> int:
    if is_multirun(arguments):
        raise UserError("segharness predict has no scores to sweep over. Run it once for each setting, without -m.")
    if any(argument.startswith("dataset=") for argument in arguments):
        raise UserError(
            "segharness predict takes input=PATH in place of a dataset. To score a dataset, use segharness evaluate."
        )
    return launch(HELP, arguments)
