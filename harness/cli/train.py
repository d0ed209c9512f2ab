"""`segharness train`."""

from collections.abc import Sequence

from .launch.entry import launch

_EXAMPLES = """\
  segharness train dataset=coralscapes model=segformer trainer.devices=4
  segharness train dataset=folder dataset.images=DIR dataset.masks=DIR dataset.classes=[a,b,c] model=unet
  segharness train --multirun dataset=loveda model=unet,pspnet seed=1,2,3 output_dir=DIR"""


def run(arguments: Sequence[str]) -> int:
    return launch("train", arguments, _EXAMPLES)
