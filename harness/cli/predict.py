"""`segharness predict`."""

from collections.abc import Sequence

from ..errors import UserError
from .config.overrides import is_multirun
from .launch.entry import launch

_EXAMPLES = """\
  segharness predict input=PHOTOS model=checkpoint model.weights=FILE
  segharness predict input=transect.mp4 every=30 model=segformer model.weights=HUB_ID
  segharness predict input=PHOTOS labels=DIR model=checkpoint model.weights=FILE

`input` is an image, a folder, a video or a GeoTIFF. The task, the classes and the protocol are the model's.
`labels` holds labels for a random subset, such as the one in to_label.csv, and corrects the estimates."""


def run(arguments: Sequence[str]) -> int:
    if is_multirun(arguments):
        raise UserError("segharness predict has no scores to sweep over. Run it once for each setting, without -m.")
    if any(argument.startswith("dataset=") for argument in arguments):
        raise UserError("segharness predict takes input=PATH in place of a dataset. To score one, use evaluate.")
    return launch("predict", arguments, _EXAMPLES)
