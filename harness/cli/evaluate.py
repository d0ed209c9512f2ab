"""`segharness evaluate`."""

from collections.abc import Sequence

from .launch.entry import launch

_EXAMPLES = """\
  segharness evaluate dataset=coralscapes model=segformer
  segharness evaluate dataset=coralscapes dataset.root=DIR model=checkpoint model.weights=FILE trainer.devices=4
  segharness evaluate dataset=folder dataset.masks=DIR dataset.classes=[a,b,c] model=predictions model.path=DIR"""


def run(arguments: Sequence[str]) -> int:
    return launch("evaluate", arguments, _EXAMPLES)
