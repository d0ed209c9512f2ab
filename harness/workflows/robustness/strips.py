"""Pictures of a few images with their predictions, in every cell."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...engine.plan import Evaluation
from ...files import atomic_file
from ...metrics.base import SampleOutput
from ...results.examples import thumbnail
from ...results.folder import RunFolder
from ...results.robustness_file import Cell, strip_file

_LONGEST_SIDE = 320


class Strips:
    """The images are evenly spaced in the split, so that none is decoded again, and two models show the same."""

    def __init__(self, evaluation: Evaluation, folder: RunFolder) -> None:
        items, task, self._folder = evaluation.split.items, evaluation.task, folder
        # Until a threshold is chosen, the default stands in.
        options = {key: value for key, value in task.options.items() if key not in task.keys_to_tune()}
        self._tally = None if task.tally is None else task.tally(evaluation.data, options)
        shown = min(evaluation.options.examples, len(items))
        self.ids = [items[(2 * number + 1) * len(items) // (2 * shown)].id for number in range(shown)]

    def save(self, cell: Cell, outputs: Sequence[SampleOutput]) -> None:
        for output in outputs:
            if output.sample.id in self.ids:
                with atomic_file(strip_file(self._folder, self.ids.index(output.sample.id), cell)) as file:
                    self._picture(output).save(file, "JPEG", quality=90)

    def _picture(self, output: SampleOutput) -> Image.Image:
        photo = thumbnail(output.sample.picture().permute(1, 2, 0).cpu().numpy())
        photo.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        pixels = np.asarray(photo)
        if self._tally is None:
            return photo
        return Image.fromarray(np.vstack([pixels, self._tally.draw(pixels, output.prediction, None)]))
